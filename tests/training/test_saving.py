"""Checkpoints by the clock, outages of the storage, and damaged files."""

import gc
import json
import shutil
import threading
import time
from pathlib import Path
from unittest import mock

import pytest
import torch

from raysr.errors import RunError
from raysr.records.folder import TrialFolder
from raysr.records.history import read_history
from raysr.records.reports import Logged, Saved, Started
from raysr.storage import paths, patience
from raysr.storage.paths import StoredPath
from raysr.styles.sr.style import SuperResolution
from raysr.training import loop
from raysr.training.checkpoint.checkpointer import Checkpointer
from raysr.training.checkpoint.files import weights_are_whole
from raysr.weights.files import read_card
from tests import harness
from tests.harness import Outcome, assert_same_weights, experiment_from, on_ranks, train, write_experiment
from tests.parts import ADVERSARIAL, TINY
from tests.released.scenarios import command, copy_project, inside

RANDOM = (*ADVERSARIAL, "generator={type: 'tests.parts:Upscaler', dropout: 0.2, norm: true}")


def history(outcome):
    return [
        (
            report.step,
            {key: value for key, value in report.values.items() if not key.startswith(("speed/", "system/"))},
        )
        if isinstance(report, Logged)
        else report
        for report in read_history(outcome.folder)
    ]


def saved_steps(outcome):
    return sorted({report.step for report in outcome.of(Saved)})


def with_a_clock(document, folder, outcome, minutes_a_step):
    """One rank's trial, on a clock that only steps move. It also gives the count of its all-reduces."""
    rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
    clock = staticmethod(lambda: 60 * minutes_a_step[rank] * outcome.step)
    counting = mock.patch.object(torch.distributed, "all_reduce", wraps=torch.distributed.all_reduce)
    with mock.patch.object(Checkpointer, "clock", clock), counting as all_reduce:
        return harness._train(document, folder, outcome, None, "cpu"), all_reduce.call_count


def clocked(tmp_path, *minutes_a_step):
    settings = ("train.steps=12", "train.validate_every=7", "train.log_every=5", "train.accumulate=2")
    workers = len(minutes_a_step)
    experiment = experiment_from(tmp_path, TINY, *RANDOM, *settings, f"resources.workers={workers}")
    job = (experiment.document, experiment.folder, Outcome(experiment.run_folder / "t001"), minutes_a_step)
    return with_a_clock(*job) if workers == 1 else on_ranks(workers, with_a_clock, *job)[0]


@pytest.mark.parametrize("minutes_a_step", [[5], pytest.param([0, 5], marks=pytest.mark.slow)])
def test_a_checkpoint_follows_the_last_after_15_minutes_and_changes_nothing(tmp_path, minutes_a_step):
    timed, collectives = clocked(tmp_path / "timed", *minutes_a_step)
    plain, usual = clocked(tmp_path / "plain", *[0] * len(minutes_a_step))
    assert (saved_steps(timed), saved_steps(plain)) == ([3, 6, 7, 10, 12], [7, 12])
    assert_same_weights(timed.weights(), plain.weights())
    assert history(timed) == history(plain) and collectives == usual


def test_a_run_of_the_release_continues_with_a_clock_and_needs_no_flag(tmp_path):
    with inside(copy_project(tmp_path / "project")):
        command("train burst.yml --local train.checkpoint_after=1e-9")
        assert TrialFolder(StoredPath("runs/burst/t001")).checkpoint_steps() == [7, 8]


class Storage:
    """Away while the trial's step is in `away`. Meanwhile the clock stands still, unless `hurry` is set."""

    def __init__(self, monkeypatch, away, hurry=False):
        self.step, self.now, self.after_step = 0, 0.0, lambda step: None
        write, take_step = paths._write_local, loop.take_step

        def failing_write(path, content):
            if self.step in away:
                raise OSError(5, "Input/output error")
            write(path, content)

        def watched_step(style, step, batches):
            take_step(style, step, batches)
            if style.components.folder.names():  # or this is the rehearsal
                self.step = step
                self.after_step(step)

        def sleep(seconds):
            time.sleep(0 if hurry else 0.002)
            self.now += seconds if hurry or self.step not in away else 0

        monkeypatch.setattr(paths, "_write_local", failing_write)
        monkeypatch.setattr(loop, "take_step", watched_step)
        monkeypatch.setattr(patience, "time", mock.Mock(monotonic=lambda: self.now, sleep=sleep))


def test_training_goes_on_through_an_outage_with_few_copies_and_loses_nothing(tmp_path, monkeypatch):
    def evaluate(self, step, brief=False):
        return {"own/psnr": -abs(step - 6), "own/ssim": 0}

    def states():
        gc.collect()
        found = (each for each in gc.get_objects() if type(each) is dict)
        return {id(each): each for each in found if "progress" in each and "style_state" in each}

    def note_copies(step):
        if step == 11:
            copies.extend(state["progress"]["step"] for key, state in states().items() if key not in earlier)

    monkeypatch.setattr(SuperResolution, "evaluate", evaluate)
    settings = (*RANDOM, "train.steps=12", "train.validate_every=1", "train.keep_every=5")
    calm, copies = train(experiment_from(tmp_path / "calm", TINY, *settings)), []
    earlier = states()
    storage, save = Storage(monkeypatch, away=range(3, 13)), Checkpointer.save

    def save_and_end_the_outage(self, progress, send):
        save(self, progress, send)
        storage.step += progress.step == 12

    storage.after_step = note_copies
    monkeypatch.setattr(Checkpointer, "save", save_and_end_the_outage)
    outcome = train(experiment_from(tmp_path / "outage", TINY, *settings))

    assert outcome.status == "finished" and [step for step in saved_steps(outcome) if step > 3] == [6, 12]
    # The best, the latest, and at most the one whose write met the outage.
    assert sorted(step for step in copies if step > 3) == [6, 10] and len(copies) <= 3
    assert_same_weights(outcome.weights(), calm.weights())
    assert history(outcome) == history(calm) and TrialFolder(outcome.folder).checkpoint_steps() == [6, 12]
    for name in ("best.safetensors", "last.safetensors", "weights/step-000000005.safetensors"):
        assert (outcome.folder / name).read() == (calm.folder / name).read()
    assert (outcome.folder / "pictures/own").names() == (calm.folder / "pictures/own").names()


def test_saved_outputs_wait_for_the_storage(tmp_path, monkeypatch):
    storage = Storage(
        monkeypatch, mock.MagicMock(__contains__=lambda _, step: step and storage.now < 60), True
    )
    outcome = train(experiment_from(tmp_path, TINY, "train.save_outputs=true"))
    assert storage.now >= 60 and len((outcome.folder / "validation/step-000000004/own").names()) == 3


@pytest.mark.parametrize(("interrupt_at", "seconds"), [(None, 600), (6, 20)])
def test_storage_that_stays_away_fails_the_trial_which_then_continues(tmp_path, interrupt_at, seconds):
    experiment = experiment_from(tmp_path, TINY)
    train(experiment, interrupt_at=5)
    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(RunError, match=f"in {seconds} s .* Input/output"),
    ):
        Storage(patch, away=range(6, 9), hurry=True)
        train(experiment, interrupt_at=interrupt_at)
    assert train(experiment).of(Started)[0].step == 5


def test_a_second_ctrl_c_does_not_wait_for_the_storage(tmp_path, monkeypatch):
    def ctrl_c(step):
        if step == 6:
            raise KeyboardInterrupt

    Storage(monkeypatch, away=range(1, 9)).after_step = ctrl_c
    with pytest.raises(KeyboardInterrupt):
        train(experiment_from(tmp_path, TINY))
    for thread in (thread for thread in threading.enumerate() if thread.name == "raysr-writer"):
        thread.join(30)
        assert not thread.is_alive()


def test_a_checkpoint_that_cannot_be_deleted_is_a_warning(tmp_path, monkeypatch, caplog):
    unlink = Path.unlink

    def refusing(path, missing_ok=False):
        if path.name == "step-000000002.pt":
            raise PermissionError(13, "Permission denied")
        unlink(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", refusing)
    outcome = train(experiment_from(tmp_path, TINY, "train.checkpoint_every=1", "train.validate_every=8"))
    assert (outcome.status, TrialFolder(outcome.folder).checkpoint_steps()) == ("finished", [2, 7, 8])
    assert "could not delete an old checkpoint" in caplog.text


@pytest.mark.parametrize(
    "content",
    [b"", b'{"format": 1, "repo', b'{"format": 1}', b'{"format": 1, "reports": [{"kind": "logged"}]}'],
)
def test_a_damaged_history_file_is_named_and_the_others_are_read(tmp_path, caplog, content):
    outcome = train(experiment_from(tmp_path, TINY))
    (outcome.folder / "history/until-000000004.json").write(content)
    assert {report.step for report in read_history(outcome.folder)} == {5, 6, 7, 8}
    assert "until-000000004.json" in caplog.text


@pytest.fixture
def project(tmp_path):
    with inside(copy_project(tmp_path / "project")):
        yield tmp_path / "project"


def held_in(content):
    """The tensors' bytes and the card, but for the settings of scoring, which the first release left out."""
    tensors = content[8 + int.from_bytes(content[:8], "little") :]
    return tensors, read_card(content).model_dump(exclude={"data", "scoring"})


def cut(file):
    """Truncate a file, and give what it held."""
    content = Path(file).read_bytes()
    Path(file).write_bytes(content[:-1])
    return content


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_weights_are_not_whole_when_cut_anywhere(project, scheme):
    file = StoredPath(f"{scheme}{project}") / "runs/module/t001/best.safetensors"
    content = file.read()
    assert weights_are_whole(file)
    for length in (0, 5, 8, 40, len(content) - 1):
        file.write(content[:length])
        assert not weights_are_whole(file)


@pytest.mark.parametrize("style", ["sr", "graph", "generative", "burst", "metric"])
def test_truncated_weights_are_written_again_before_and_after_the_run_has_finished(project, capsys, style):
    best, last = (project / f"runs/{style}/t001/{role}.safetensors" for role in ("best", "last"))
    again = f"train {style}.yml --local tracking=false"
    earlier = cut(best)
    with mock.patch.object(loop.Loop, "run", side_effect=ArithmeticError):
        command(again, status=1)
    assert held_in(best.read_bytes()) == held_in(earlier)
    command(again)
    held = [cut(best), cut(last)]
    capsys.readouterr()
    printed = command(again) + capsys.readouterr().err
    assert [held_in(file.read_bytes()) for file in (best, last)] == list(map(held_in, held))
    assert "best.safetensors was damaged" in printed


def test_the_weights_of_a_sweeps_ended_trials_are_written_again(project):
    files = [f"runs/halving/{name}.safetensors" for name in ("t001/best", "t002/last")]
    held = list(map(cut, files))
    command("tune halving.yml tune.step_budget=1")
    assert [held_in(Path(file).read_bytes()) for file in files] == list(map(held_in, held))


def test_damaged_weights_without_a_checkpoint_are_never_the_result(tmp_path, raysr_command):
    again = ("train", write_experiment(tmp_path, TINY), "--local")
    raysr_command(*again)
    best = (
        tmp_path
        / "runs/tiny"
        / json.loads(Path("runs/tiny/result.json").read_text())["trials"][0]["weights"]["best"]
    )
    shipped = best.rename("shipped.safetensors")
    raysr_command(*again)
    assert read_card(best) == read_card(shipped)
    cut(best)
    shutil.rmtree(best.parent / "checkpoints")
    printed = raysr_command(*again, status=1)
    assert "best.safetensors is damaged" in printed.err and "Weights:" not in printed.out
