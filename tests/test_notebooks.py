"""The notebooks as files, and the tools around them. nbval runs the series itself."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import nbformat
import papermill
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from nbhelpers import InputError, cli, folders
from nbhelpers.reproduce import NotebookError, reproduce

ROOT = Path(__file__).parent.parent
SERIES = sorted(folders.NOTEBOOKS.glob("*.ipynb"))
FIRST = SERIES[0]


@pytest.mark.parametrize("path", SERIES, ids=lambda path: path.stem)
def test_a_notebook_is_committed_executed_and_clean(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    # nbval compares nothing in a cell that has no execution count.
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert [tag for cell in code for tag in cell.metadata.get("tags", [])] == [
        "parameters",
        "result",
    ]
    assert not any(output.get("name") == "stderr" for cell in code for output in cell.outputs)
    assert set(notebook.metadata) == {"kernelspec", "language_info"}
    assert "NBVAL" not in path.read_text(encoding="utf-8")
    assert path.stat().st_size < 1.5e6
    parameters = list(papermill.inspect_notebook(path))
    assert parameters == ["profile", "seed"] + ([] if "alpha" in path.name else ["alpha"])
    assert f"check_parameters({', '.join(f'{p}={p}' for p in parameters)})" in code[1].source
    for link in re.findall(r"\]\((\w+\.ipynb)\)", "".join(c.source for c in notebook.cells)):
        assert (path.parent / link).exists()


def test_nbval_fails_on_a_changed_output_but_not_on_a_trained_one(tmp_path):
    notebook = nbformat.read(FIRST, 4)
    outputs = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    next(data for data in outputs if "airplane" in data.get("text/plain", ""))["text/plain"] = (
        "['cat']"
    )
    next(data for data in outputs if "text/markdown" in data)["text/markdown"] = "another score"
    nbformat.write(notebook, tmp_path / FIRST.name)
    shutil.copy(ROOT / "conftest.py", tmp_path)
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", FIRST.name]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert " 1 failed, " in done.stdout
    assert "['cat']" in done.stdout


@pytest.mark.parametrize(
    ("parameters", "tagged", "message"),
    [
        ({"aplha": 0.4}, True, "Unknown parameter 'aplha'. Did you mean 'alpha'"),
        ({"alpha": 0.4}, False, "Tag the cell that holds its defaults"),
    ],
)
def test_bare_papermill_fails_where_it_would_only_warn(tmp_path, parameters, tagged, message):
    notebook = nbformat.read(FIRST, 4)
    for cell in notebook.cells:
        cell.metadata.tags = cell.metadata.get("tags", []) if tagged else []
    nbformat.write(notebook, tmp_path / "in.ipynb")
    with pytest.raises(papermill.PapermillExecutionError, match=message):
        papermill.execute_notebook(tmp_path / "in.ipynb", tmp_path / "out.ipynb", parameters)


def test_reproduce_ends_with_the_result_and_an_index(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    before = FIRST.read_bytes()
    assert cli.main(["reproduce", "--only", "1", "-p", "alpha", "0.4"]) == 0
    *_, table_end, _, last_line = capsys.readouterr().out.splitlines()
    assert "always says airplane" in table_end
    index = Path(last_line.split(": ")[1])
    assert index == tmp_path / "out" / "quick" / "index.html"
    assert all(
        text in index.read_text() for text in ('"01_dataset.html"', "alpha = 0.4", "<table>")
    )
    assert "Did not finish" not in index.read_text()
    assert (index.parent / "01_dataset.html").exists()
    assert FIRST.read_bytes() == before


@pytest.mark.parametrize(
    ("code", "cause"), [("1 / 0", "ZeroDivisionError"), ("import os; os._exit(1)", "DeadKernel")]
)
def test_a_failure_names_its_notebook_and_cell(tmp_path, code, cause):
    cells = [new_code_cell("seed = 0", metadata={"tags": ["parameters"]}), new_code_cell(code)]
    metadata = nbformat.read(FIRST, 4).metadata
    nbformat.write(new_notebook(cells=cells, metadata=metadata), tmp_path / "04_broken.ipynb")
    with pytest.raises(
        NotebookError, match=f"(?s)04_broken.ipynb failed in cell.*{re.escape(code)}.*{cause}"
    ):
        reproduce({}, tmp_path / "out", source=tmp_path)
    assert "Did not finish" in (tmp_path / "out" / "index.html").read_text()


def test_a_failed_notebook_makes_the_command_fail(tmp_path, capsys):
    assert cli.main(["reproduce", "--profile", "full", "--out", str(tmp_path / "out")]) == 1
    assert re.search(
        r"(?s)01_dataset.ipynb failed in cell.*Could not download", capsys.readouterr().err
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-p", "aplha", "0.4"], "Did you mean 'alpha'"),
        (["-p", "alpha", "1.2"], "from 0 to 1"),
        (["-p", "seed", "[0,1]"], "seed must be a whole number"),
        (["--only", "42"], "Unknown notebook '42'"),
        (["--device", "tpu"], "no device 'tpu'"),
        (["--out", str(folders.NOTEBOOKS)], "folder of the source notebooks"),
    ],
)
def test_bad_arguments_stop_before_any_notebook(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert cli.main(["reproduce", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_users_copy_of_a_notebook_is_not_overwritten(tmp_path):
    shutil.copy(FIRST, tmp_path)
    with pytest.raises(InputError, match="would be lost"):
        reproduce({}, tmp_path)


def test_the_conda_environment_lists_the_packages_dependencies():
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    conda = (ROOT / "environment.yml").read_text().replace("pytorch", "torch").replace("-base", "")
    assert re.findall(r"- (\S+>=\S+)", conda) == wanted
