"""A stand-in for the runner: it keeps a run folder and its record as the real one does."""

import io
import time
from pathlib import Path

from PIL import Image

from raysr.runs.record import RunRecord, TrialRecord
from raysr.storage.paths import StoredPath
from raysr.tracking.connection import connect
from raysr.tracking.tracker import Tracker
from raysr.training.checkpoint.history import write_history
from raysr.training.reports import Ended, Logged, Pictured, Saved, Started, Validated

VALUES = {"scale": 4, "generator": {"num_feat": 32}, "resources": {"workers": 1}}
PATIENCE = 60


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


class Command:
    """One `raysr tune` or `raysr train`. A second one on the same folder continues the first."""

    def __init__(self, uri, path, kind="sweep", values=VALUES):
        self.uri, self.folder, self.values = uri, StoredPath(str(path)), values
        self.warnings, self.ids, self.asked_for_values = [], {}, []
        if (self.folder / "result.json").is_file():
            self.run = RunRecord.read(self.folder)
            self.run.status = "running"
        else:
            self.run = RunRecord(name=path.name, kind=kind, style="sr", metric="psnr", mode="max")
        self.tracker = Tracker(
            uri=uri,
            folder=self.folder,
            values=values,
            source_folder=path,
            trial_values=self._trial_values,
            on_run_id=self.ids.__setitem__,
            warn=self.warnings.append,
        )
        self.tracker.run_began(self.run)

    def _trial_values(self, trial):
        self.asked_for_values.append(trial.id)
        return self.values

    def begin(self, trial_id, **params):
        trial = next((trial for trial in self.run.trials if trial.id == trial_id), None)
        if trial is None:
            trial = TrialRecord(id=trial_id, params=params)
            self.run.trials.append(trial)
        trial.status, trial.error = "running", None
        self.run.baseline = {"psnr": 20.0, "photos/psnr": 20.0}
        self.tracker.trial_began(trial, self.values)
        facts = {"protocol": {"channel": "y"}}
        started = Started(
            trial.steps,
            30,
            2.5,
            {"generator": 99},
            "cpu",
            "fp32",
            "contiguous",
            1,
            {"photos/psnr": 20.0},
            facts,
        )
        self.tracker.trial_reported(trial, started)
        return trial

    def train(self, trial, step, psnr=25.0, heard=True):
        """Log, validate and save at `step`. Unless `heard`, only the folder learns of it."""
        folder = self.folder / trial.id
        picture = io.BytesIO()
        Image.new("RGB", (8, 8), (step, 0, 0)).save(picture, "PNG")
        (folder / f"pictures/{step}.png").write(picture.getvalue())
        scored = Validated(step, {"photos/psnr": psnr})
        reports = [
            Logged(step, {"loss/pixel": 1 / step}),
            scored,
            Pictured(step, {"photos/cat": f"pictures/{step}.png"}),
        ]
        write_history(folder, step, reports)
        trial.steps = step
        trial.last = {"step": step, "psnr": psnr, "photos/psnr": psnr}
        roles = [("latest", "last")]
        if trial.best is None or psnr > trial.best["psnr"]:
            trial.best = trial.last
            trial.best_by_score = {"photos/psnr": {"step": step, "value": psnr}}
            roles.append(("best", "best"))
        for checkpoint, weights in roles:
            trial.checkpoints[checkpoint] = f"{trial.id}/checkpoints/{step}.pt"
            trial.weights[weights] = f"{trial.id}/{weights}.safetensors"
            (self.folder / trial.checkpoints[checkpoint]).write(f"checkpoint {step}".encode())
            (self.folder / trial.weights[weights]).write(f"weights {step}".encode())
        self.run.write(self.folder)
        if heard:
            for report in reports:
                self.tracker.trial_reported(trial, report)
            self.report_saved(trial)

    def report_saved(self, trial):
        self.tracker.trial_reported(trial, Saved(trial.steps, {}, {}, None, None, {}, 0))

    def end(self, trial, status="finished", failure=None):
        trial.status, trial.error = status, failure and failure.message
        self.tracker.trial_reported(trial, Ended(status, failure))

    def whole_trial(self, trial_id, psnr=25.0, status="finished", **params):
        trial = self.begin(trial_id, **params)
        self.train(trial, 10, psnr)
        self.end(trial, status)

    def finish(self, status="finished", timeout=PATIENCE):
        self.run.status = status
        self.run.choose_best()
        self.run.write(self.folder)
        self.tracker.run_ended(self.run)
        return self.tracker.close(timeout)

    @property
    def client(self):
        return connect(self.uri)

    def runs(self):
        """The runs that are not deleted, by trial id; None is the sweep's."""
        experiments = [experiment.experiment_id for experiment in self.client.search_experiments()]
        found = self.client.search_runs(experiments, f"tags.`raysr.run_id` = '{self.run.id}'")
        runs = {run.data.tags.get("raysr.trial_id"): run for run in found}
        assert len(runs) == len(found), "a trial has two runs"
        return runs

    def statuses(self):
        return {trial_id: run.info.status for trial_id, run in self.runs().items()}

    def steps(self, trial_id, key="loss/pixel"):
        if trial_id not in self.ids:
            return []
        return sorted(point.step for point in self.client.get_metric_history(self.ids[trial_id], key))

    def picture_steps(self, trial_id):
        files = [file.path for file in self.client.list_artifacts(self.ids[trial_id], "images")]
        return sorted(int(path.split("+")[2]) for path in files if path.endswith(".png"))

    def artifact(self, trial_id, name):
        target = self.folder.local / "downloads"
        target.mkdir(exist_ok=True)
        return Path(self.client.download_artifacts(self.ids[trial_id], name, str(target))).read_text()
