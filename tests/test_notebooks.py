"""The notebooks run from top to bottom, and what they store is fit to read."""

import os
import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
MOST_BYTES = 600_000
every_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell.outputs]


def pictures_by_cell(notebook):
    return [
        sum("image/png" in each.get("data", {}) for each in cell.outputs) for cell in code_cells(notebook)
    ]


def test_the_readme_lists_every_notebook():
    listed = re.findall(r"\(notebooks/([\w-]+\.ipynb)\)", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert listed == [path.name for path in NOTEBOOKS] != []


@every_notebook
def test_it_is_stored_as_one_clean_run_with_its_pictures(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1))
    assert sum(pictures_by_cell(notebook)) >= 2
    assert path.stat().st_size <= MOST_BYTES
    for output in outputs(notebook):
        assert output.output_type != "error" and output.get("name") != "stderr"
        text = output.get("text") or output.data.get("text/plain", "")
        assert not re.search(r"/(home|Users|tmp|work)/|site-packages|[A-Z]:\\", text)


@every_notebook
def test_its_links_lead_to_files(path):
    prose = "\n".join(cell.source for cell in nbformat.read(path, as_version=4).cells)
    links = re.findall(r"\]\(([\w./-]+)[#)]", prose)
    assert [link for link in links if not (path.parent / link).is_file()] == []


@every_notebook
def test_it_runs_and_draws_the_same_number_of_pictures(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    stored = pictures_by_cell(notebook)
    # With no folders to search, "python3" can only be ipykernel under this interpreter.
    manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    NotebookClient(notebook, km=manager, timeout=600).execute(
        cwd=str(tmp_path), env=environment, cleanup_kc=True
    )

    assert pictures_by_cell(notebook) == stored
    assert [each.text for each in outputs(notebook) if "DataWarning" in each.get("text", "")] == []
    assert list(tmp_path.iterdir()) == []
