import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.llm.test_judge import give_marks

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
FIGURE_TYPES = {"application/vnd.plotly.v1+json", "image/svg+xml"}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_has_no_outputs_and_no_shell_commands(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells)
    assert not any(line.startswith("!") for cell in cells for line in cell.source.splitlines())


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_and_draws_a_figure(path, tmp_path, llm_server, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    directory = shutil.copytree(path.parent, tmp_path / "notebooks")
    notebook = nbformat.read(path, 4)
    llm_server.respond = give_marks(4)
    judge_cells = [cell for cell in notebook.cells if cell.source == "JUDGE = None"]
    for cell in judge_cells:
        cell.source = f"JUDGE = {{'base_url': {llm_server.url!r}, 'model': 'mock'}}"
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": directory}}).execute()
    nbformat.write(notebook, directory / path.name)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any(FIGURE_TYPES & set(output.get("data", {})) for output in outputs)
    assert bool(judge_cells) == ("balanced accuracy 0.5" in str(outputs))
