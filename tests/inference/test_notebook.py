from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tests.helpers import TINY

NOTEBOOK = Path(__file__).parents[2] / "docs/tour.ipynb"


def test_the_tour_runs_in_a_kernel_with_pictures_and_progress_bars(scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(NOTEBOOK.parents[1] / "projects/MultiScaleDet"), prepend=":")
    notebook = nbformat.read(NOTEBOOK, 4)
    settings = next(cell for cell in notebook.cells if cell.cell_type == "code")
    settings.source += f"\nFOLDER, OVERRIDES = {str(scenes)!r}, {[*TINY['hybrid'][1], 'train.max_iter=2']!r}"
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.get("text", "") for output in outputs)
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 2
    assert "Training" in printed and "Detecting: 100%" in printed
    assert (tmp_path / "output/tour/report.html").exists()
