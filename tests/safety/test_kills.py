"""What a kill must not lose. A copy of the run folder from mid-run is what a kill would have left."""

import shutil
from pathlib import Path

import raysr
from tests.harness import experiment_from
from tests.safety.levels import GAN, PLAIN, psnr


class Witness(raysr.Callback):
    """Notes what it hears, and copies the run folder at step 5."""

    def __init__(self, copy=None):
        self.copy, self.checkpoints, self.validations = copy, [], []

    def on_start(self, trial):
        self.first_record = Path(trial.folder).with_name("result.json").read_bytes()

    def on_step(self, trial):
        if self.copy and trial.step == 5:
            shutil.copytree(Path(trial.folder).parent, self.copy)

    def on_validation(self, trial, scores):
        self.validations.append(trial.step)

    def on_checkpoint(self, trial, path):
        self.checkpoints.append(trial.step)

    def state_dict(self):
        return {"checkpoints": self.checkpoints, "validations": self.validations}

    def load_state_dict(self, saved):
        self.checkpoints, self.validations = saved["checkpoints"], saved["validations"]


def killed_at_step_5(experiment, tmp_path):
    witness, folder = Witness(tmp_path / "copy"), Path(str(experiment.run_folder))
    raysr.run(experiment, local=True, callbacks=[witness])
    shutil.rmtree(folder)
    witness.copy.rename(folder)
    return witness


def test_a_callbacks_change_in_on_checkpoint_survives(tmp_path):
    # Before the late loss there is no best, which must not make step 4 be validated again.
    experiment = experiment_from(tmp_path, GAN, "train.steps=8", "losses.adversarial.after=7")
    killed_at_step_5(experiment, tmp_path)
    raysr.run(experiment, local=True, callbacks=[again := Witness()])
    assert again.checkpoints == again.validations == [2, 4, 6, 8]

    longer = experiment.with_overrides(["train.steps=10"])
    raysr.run(longer, local=True, accept_changes=True, callbacks=[again := Witness()])
    assert again.checkpoints == [2, 4, 6, 8, 10]


def test_the_score_of_step_0_survives(tmp_path):
    start = raysr.run(experiment_from(tmp_path, PLAIN, "name=start", "train.steps=2"), local=True)
    experiment = experiment_from(tmp_path, PLAIN, f"generator.weights={start.best_weights}", "train.steps=8")
    witness = killed_at_step_5(experiment, tmp_path)
    (tmp_path / "runs/tiny/result.json").write_bytes(witness.first_record)  # the driver died first
    assert raysr.run(experiment, local=True).trials[0].initial["psnr"] == psnr(0.08)
