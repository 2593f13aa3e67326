"""How nbval checks the notebooks."""

import re

import pytest
from nbformat.v4 import new_code_cell
from nbval.plugin import IPyNbCell


def pytest_collectstart(collector):
    """Trained results are shown as Markdown or HTML alone. Tables are compared by their text."""
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/markdown", "text/html")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """The exercises' folded solutions run after a notebook's last cell, in the same kernel."""
    report = yield
    if hasattr(collector, "nb"):
        text = "\n".join(cell.source for cell in collector.nb.cells)
        for number, code in enumerate(re.findall(r"```python\n(.*?)```", text, re.DOTALL), 1):
            cell = {"cell_num": len(report.result), "cell": new_code_cell(code)}
            options = {"check": False, "check_exception": False, "skip": False}
            name = f"Solution {number}"
            report.result.append(
                IPyNbCell.from_parent(collector, name=name, options=options, **cell)
            )
    return report
