"""Executed notebooks as HTML pages, with an index."""

import re
from pathlib import Path

import nbformat
from jinja2 import Template
from nbconvert import HTMLExporter
from nbconvert.filters import markdown2html_mistune

_INDEX = Template(
    """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Simplicity bias: executed notebooks</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse } td, th { padding: .2rem .7rem; border-bottom: 1px solid #ddd }
h2 { margin: 2rem 0 0; font-size: 1.2rem } small { color: #555 }
</style>
<h1>Simplicity bias: executed notebooks</h1>
{% for page in pages %}
<h2><a href="{{ page.stem }}.html">{{ page.title }}</a></h2>
<small>{% if not page.finished %}<strong>Did not finish.</strong>{% endif %}
{% for name, value in page.parameters.items() %}{{ name }} = {{ value }} · {% endfor %}
<a href="{{ page.stem }}.ipynb">notebook</a></small>
{{ page.result | safe }}
{% endfor %}
</html>""",
    autoescape=True,
)


def result_of(notebook: nbformat.NotebookNode) -> str:
    """What the cell tagged `result` showed, as Markdown."""
    cells = [cell for cell in notebook.cells if "result" in cell.metadata.get("tags", [])]
    shown = [output.get("data", {}).get("text/markdown") for c in cells for output in c.outputs]
    return "\n\n".join(filter(None, shown))


def write_site(folder: Path, names: list[str]) -> Path:
    """Export those of the notebooks `names` that papermill left in `folder`; returns the index."""
    exporter, pages = HTMLExporter(), []
    for path in filter(Path.exists, (folder / name for name in names)):
        notebook = nbformat.read(path, 4)
        if "papermill" not in notebook.metadata:
            continue
        page, _ = exporter.from_notebook_node(notebook, {"metadata": {"name": path.stem}})
        page = re.sub(r'(href="\d\w+)\.ipynb"', r'\1.html"', page)
        path.with_suffix(".html").write_text(page, encoding="utf-8")
        heading = re.search(r"^# (.*)", notebook.cells[0].source)
        pages.append(
            {
                "stem": path.stem,
                "title": heading[1] if heading else path.stem,
                "finished": notebook.metadata.get("finished"),
                "parameters": notebook.metadata.papermill.parameters,
                "result": markdown2html_mistune(result_of(notebook)),
            }
        )
    index = folder / "index.html"
    index.write_text(_INDEX.render(pages=pages), encoding="utf-8")
    return index
