"""The package can be read in one direction."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parent.parent
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("nbhelpers/**/*.py")
}


def imports_of(path):
    """Those inside functions too, which are how a cycle usually hides."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module in MODULES:
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES else node.module


def test_no_two_modules_need_each_other():
    graph = {name: set(imports_of(path)) for name, path in MODULES.items()}
    order = list(TopologicalSorter(graph).static_order())  # raises on a cycle, and names it
    assert order.index("nbhelpers.training") < order.index("nbhelpers.fitting")
