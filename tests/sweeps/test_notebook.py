"""raysr in a real Jupyter kernel."""

import json
import threading

import nbformat
import pytest
from nbclient import NotebookClient

from tests.commands.processes import ROOT, result_of, statuses, wait_until
from tests.harness import write_experiment
from tests.sweeps.parts import CLIMB, LR

NOTEBOOK = ROOT / "experiments/sweep.ipynb"


def shown(cell):
    return json.dumps(cell.outputs)


def test_the_notebook_is_committed_without_outputs():
    cells = [cell for cell in nbformat.read(NOTEBOOK, 4).cells if cell.cell_type == "code"]
    assert cells and not any(cell.outputs or cell.execution_count for cell in cells)


@pytest.mark.services
def test_the_notebook_runs(tmp_path, mlflow_store):
    mlflow_store(tmp_path / "runs")
    notebook = nbformat.read(NOTEBOOK, 4)
    # Shorter, and on one group of workers, whose start would otherwise be paid twice.
    file = next(cell for cell in notebook.cells if cell.source.startswith("%%writefile"))
    file.source = file.source.replace("batch_size: 8", "batch_size: 1").replace("steps: 200", "steps: 100")
    file.source += "\nresources: {cpus_per_worker: 2}\n"
    NotebookClient(notebook, timeout=500, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    warnings = "".join(output.text for output in outputs if output.get("name") == "stderr")
    assert not warnings, warnings
    assert sum("image/svg+xml" in output.get("data", ()) for output in outputs) >= 2
    for name in ("notebook", "notebook-own"):
        result = result_of(tmp_path, name)
        assert result["status"] == "finished" and all(trial["mlflow_run_id"] for trial in result["trials"])


SET_UP = """
import os, time, torch, raysr
from ray import tune

class Offset(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.level = torch.nn.Parameter(torch.zeros(()))

    def forward(self, image):
        if self.training and 0.03 < self.level and os.path.exists("hold"):
            time.sleep(0.5)
        return torch.nn.functional.interpolate(image, scale_factor=2) + self.level

class Counter(tune.Callback):
    completed = []
    def on_trial_complete(self, iteration, trials, trial, **info):
        self.completed.append(str(trial))

experiment = raysr.load("experiment.yml", {"generator": {"type": Offset}})
"""
FIT = f"""
grid = raysr.build_tuner(
    experiment,
    param_space={{"optimizers": {{"generator": {{"lr": tune.grid_search([1e-3, 1e-5, 1.5e-3])}}}}}},
    scheduler=tune.schedulers.ASHAScheduler(max_t=10, reduction_factor=2),
    callbacks=[Counter()],
).fit()
rate = grid.get_best_result().config["{LR}"] if len(grid) > 1 else None
print(type(grid).__name__, [each.metrics.get("step") for each in grid], rate)
"""
AFTERWARDS = """
import ray
print(ray.is_initialized(), sorted(set(Counter.completed)), len(grid[0].metrics_dataframe))
print(round(raysr.open_run("runs/tiny").best_model()(torch.zeros(1, 3, 2, 2)).mean().item(), 3))
"""


@pytest.mark.services
def test_a_cells_own_network_an_interrupt_and_running_the_cell_again(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    longer = CLIMB["train"] | {"steps": 400, "validate_every": 100}
    write_experiment(tmp_path, CLIMB | {"tune": {"max_concurrent": 1}, "train": longer})
    (tmp_path / "hold").touch()
    notebook = nbformat.v4.new_notebook(
        cells=list(map(nbformat.v4.new_code_cell, (SET_UP, FIT, FIT, FIT, AFTERWARDS)))
    )
    client = NotebookClient(notebook, timeout=500, resources={"metadata": {"path": tmp_path}})

    def interrupt():
        wait_until(lambda: any(trial["planned_steps"] for trial in result_of(tmp_path)["trials"]))
        client.km.provisioner.process.send_signal(2)
        wait_until(lambda: statuses(tmp_path) == ["interrupted"])
        (tmp_path / "hold").unlink()

    threading.Thread(target=interrupt, daemon=True).start()
    client.execute()
    _, interrupted, continued, repeated, afterwards = notebook.cells
    assert "Run the cell again" in shown(interrupted)
    for cell in (continued, repeated):
        assert "RankedGrid [400, 100, 400] 0.0015" in shown(cell)
        (table,) = (output for output in cell.outputs if output.output_type == "display_data")
        assert "3 of 3 trial(s) done" in table.data["text/html"]
    assert afterwards.outputs[0].text.startswith("False ['t001', 't002', 't003'] 4") and "0.6" in shown(
        afterwards
    )
