import re
from pathlib import Path

import pytest

import nbhelpers as nh
from nbhelpers.methods import method_class

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "data" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BUILT_IN = nh.method_names()


@pytest.mark.parametrize(
    "page", ["README.md", "docs/api.md", "docs/methods.md", "docs/your-own-data.md"]
)
def test_the_python_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    names = {"__name__": "__main__"}
    exec("\n".join(samples), names)
    assert isinstance(names["run"], nh.Run)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_every_option_is_documented():
    text = (ROOT / "docs" / "methods.md").read_text("utf-8")
    options = {option for name in BUILT_IN for option in method_class(name)().settings}
    assert [option for option in options if f"{option}`" not in text] == []
