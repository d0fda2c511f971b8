"""A stand-in for the driver and its workers. It keeps a run folder and its record as the real ones do."""

import io
import tempfile
import time
from pathlib import Path

from mlflow import MlflowClient
from PIL import Image

from raysr.launch.opening.folder import open_record
from raysr.records.folder import checkpoint_name
from raysr.records.history import write_history
from raysr.records.reports import Ended, Logged, Pictured, Saved, Started, Validated
from raysr.records.started import write_started
from raysr.records.trial import TrialRecord
from raysr.storage.patience import QUICK
from raysr.tracking.store import default_uri, tracking_uri
from raysr.tracking.tracker import Tracker
from tests.harness import experiment_from
from tests.parts import TINY

PATIENCE = 60
PLAN = {f"t00{number}": {} for number in range(1, 5)}
LACKS_RECORDS = "MLflow lacks some records. They wait on disk: run the same command to send them."


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


class Command:
    """One `raysr tune` or `raysr train`. A second one of the same name continues the first.

    Nothing reaches MLflow until `sync` or `finish`, unless the test starts the tracker's thread.
    """

    def __init__(self, output, name="tiny", kind="sweep", **values):
        values = TINY | {"name": name, "output": str(output), "tracking": True} | values
        self.experiment = experiment_from(output.parent, values)
        self.folder = self.experiment.run_folder
        self.uri = tracking_uri(self.experiment.config)
        opening = open_record(
            self.experiment,
            kind,
            PLAN,
            accept_changes=False,
            resume_from=None,
            shared_store=self.uri != default_uri(str(output)),
        )
        opening.write(self.experiment)
        self.run, self.ids, self.started = opening.record, {}, False
        for trial in self.run.trials:
            trial.status = "interrupted" if trial.status == "running" else trial.status
        if not self.run.trials or not all(trial.done for trial in self.run.trials):
            self.run.status = "running"
        self.run.write(self.folder)
        self.tracker = Tracker(self.experiment, self.uri, self._note_id, interval=0.02)
        self.tracker.run_began(self.run)

    def _note_id(self, trial_id, run_id):
        self.ids[trial_id] = run_id
        next((trial for trial in self.run.trials if trial.id == trial_id), self.run).mlflow_run_id = run_id

    def start_thread(self):
        self.started = True
        self.tracker.start()

    def sync(self):
        assert self.tracker.sync()

    def begin(self, trial_id="t001", values=None, **params):
        trial = next((trial for trial in self.run.trials if trial.id == trial_id), None)
        if trial is None:
            trial = TrialRecord(id=trial_id, params=params)
            self.run.trials.append(trial)
        trial.status, trial.error = "running", None
        self.tracker.trial_began(trial, values or self.experiment.values)
        baseline, facts = {"own/psnr": 20.0}, {"protocol": {"channel": "y"}}
        self.run.baseline, self.run.facts = {"psnr": 20.0, **baseline}, facts
        started = Started(
            trial.steps, 30, 2.5, {"generator": 99}, "cpu", "fp32", "contiguous", 1, baseline, facts
        )
        write_started(self.folder / trial_id, started)
        self.tracker.trial_reported(trial, started)
        return trial

    def train(self, trial, step, psnr=25.0, heard=True):
        """Log, validate and save at `step`. Unless `heard`, only the folder learns of it."""
        folder = self.folder / trial.id
        picture = io.BytesIO()
        Image.new("RGB", (8, 8), (step, 0, 0)).save(picture, "PNG")
        (folder / f"pictures/{step}.png").write(picture.getvalue())
        reports = [
            Logged(step, {"loss/pixel": 1 / step}),
            Validated(step, {"own/psnr": psnr}),
            Pictured(step, {"own/cat": f"pictures/{step}.png"}),
        ]
        write_history(folder, step, reports, QUICK)
        trial.steps = step
        trial.last = {"step": step, "psnr": psnr, "own/psnr": psnr}
        roles = [("latest", "last")]
        if trial.best is None or psnr > trial.best["psnr"]:
            trial.best = trial.last
            trial.best_by_score = {"own/psnr": {"step": step, "value": psnr}}
            roles.append(("best", "best"))
        (folder / checkpoint_name(step)).write(f"checkpoint {step}".encode())
        for checkpoint, weights in roles:
            trial.checkpoints[checkpoint] = f"{trial.id}/{checkpoint_name(step)}"
            trial.weights[weights] = f"{trial.id}/{weights}.safetensors"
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
        if failure and failure.traceback:
            (self.folder / trial.id / "error.txt").write(failure.traceback.encode())
        self.tracker.trial_reported(trial, Ended(status, failure))

    def whole_trial(self, trial_id="t001", psnr=25.0, status="finished", **params):
        trial = self.begin(trial_id, **params)
        self.train(trial, 10, psnr)
        self.end(trial, status)
        return trial

    def finish(self, status="interrupted", patience=PATIENCE, hanging=False):
        """`finished` logs a model, which needs real weights."""
        for trial in self.run.trials:
            if trial.status == "running":
                self.end(trial, "interrupted")
        self.run.status = status
        self.run.choose_best()
        self.tracker.run_ended(self.run)
        if not self.started:
            self.start_thread()
        self.tracker.close(patience)
        if not hanging:
            self.join()
        self.run.write(self.folder)

    def join(self):
        """A thread that was given up on must not leave its last warning in another test."""
        self.tracker._thread.join()

    @property
    def client(self):
        return MlflowClient(self.uri)

    def runs(self):
        """The runs that are not deleted, by trial id; None is the sweep's."""
        experiments = [experiment.experiment_id for experiment in self.client.search_experiments()]
        found = self.client.search_runs(experiments, f"tags.`raysr.run_id` = '{self.run.id}'")
        runs = {run.data.tags.get("raysr.trial_id"): run for run in found}
        assert len(runs) == len(found), "a trial has two runs"
        return runs

    def run_id(self, trial_id="t001"):
        return self.runs()[trial_id].info.run_id

    def tags(self, trial_id="t001"):
        return self.runs()[trial_id].data.tags

    def statuses(self):
        return {trial_id: run.info.status for trial_id, run in self.runs().items()}

    def steps(self, trial_id="t001", key="loss/pixel"):
        return sorted(point.step for point in self.client.get_metric_history(self.run_id(trial_id), key))

    def picture_steps(self, trial_id="t001"):
        files = [file.path for file in self.client.list_artifacts(self.run_id(trial_id), "images")]
        return sorted(int(path.split("+")[2]) for path in files if path.endswith(".png"))

    def artifact(self, trial_id, name):
        with tempfile.TemporaryDirectory() as target:
            return Path(self.client.download_artifacts(self.run_id(trial_id), name, target)).read_text()
