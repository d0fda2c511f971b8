"""Continuing a run, and refusing to."""

import json
import shutil
from types import SimpleNamespace

import pytest
from PIL import Image
from skimage import data

import raysr
from raysr.errors import InputError
from raysr.launch.opening.folder import open_record
from raysr.records.history import read_history
from raysr.records.result import RunRecord
from raysr.records.trial import TrialRecord
from raysr.storage.paths import StoredPath
from raysr.styles.sr.style import SuperResolution
from raysr.sweep.plan import plan_trials
from raysr.training.checkpoint.files import read_newest_checkpoint
from tests.harness import experiment_from, write_experiment
from tests.parts import TINY
from tests.styles.graph.parts import GRAPH


def run(folder, *overrides, **options):
    return raysr.run(experiment_from(folder, TINY, *overrides), local=True, **options)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_result_json_has_the_promised_form(tmp_path):
    result = run(tmp_path)
    stored = json.loads((tmp_path / "runs/tiny/result.json").read_text())
    [trial] = stored["trials"]
    assert (stored["format"], stored["status"], stored["metric"], stored["best_trial"]) == (
        2,
        "finished",
        "psnr",
        "t001",
    )
    assert (trial["status"], trial["steps"], trial["last"]["step"], trial["params"]) == ("finished", 8, 8, {})
    assert trial["best"]["psnr"] == trial["best"]["own/psnr"] == trial["best_by_score"]["own/psnr"]["value"]
    assert stored["baseline"]["psnr"] > 30 and stored["facts"]["protocol"] == {
        "channel": "y",
        "border": 2,
        "bits": 8,
        "lr": {"own": "dataset"},
    }
    assert str(tmp_path / "runs/tiny" / trial["weights"]["best"]) == result.best_weights


def test_running_a_finished_run_again_changes_nothing(tmp_path):
    run(tmp_path)
    before = files(tmp_path / "runs")
    assert run(tmp_path).status == "finished"
    assert files(tmp_path / "runs") == before


def test_a_changed_file_is_refused_with_the_difference_and_nothing_is_touched(tmp_path):
    run(tmp_path)
    before = files(tmp_path / "runs")
    with pytest.raises(
        InputError, match=r"(?s)optimizers.generator.lr: 0.001 -> 0.5.*name=tiny-2.*--accept-changes"
    ):
        run(tmp_path, "optimizers.generator.lr=0.5")
    assert files(tmp_path / "runs") == before
    assert run(tmp_path, "train.log_every=2", "resources.max_restarts=9").status == "finished"


def test_another_order_of_named_sections_is_a_change(tmp_path):
    run(tmp_path, "losses={a: l1, b: mse}")
    with pytest.raises(InputError, match=r'losses: \["a", "b"\] -> \["b", "a"\]'):
        run(tmp_path, "losses={b: mse, a: l1}")


def test_accepted_changes_take_effect(tmp_path):
    run(tmp_path)
    trial = StoredPath(str(tmp_path / "runs/tiny/t001"))
    changes = ("train.steps=9", "optimizers.generator.lr=0.25", "optimizers.generator.betas=[0, 0]")
    before = read_newest_checkpoint(trial)["components"]["networks"]["generator"]["body.4.bias"]
    assert run(tmp_path, *changes, accept_changes=True).trials[0].steps == 9
    after = read_newest_checkpoint(trial)["components"]["networks"]["generator"]["body.4.bias"]
    # Adam without its averages moves every weight by exactly the rate.
    assert (after - before).abs().tolist() == pytest.approx([0.25] * 12, abs=1e-3)
    assert run(tmp_path, *changes).status == "finished"


def test_a_run_that_learned_nothing_can_be_mended_freely(tmp_path):
    assert run(tmp_path, "generator={type: 'tests.parts:Faulty', fault: raise, at: 1}").status == "failed"
    assert "the network's own complaint" in (tmp_path / "runs/tiny/t001/error.txt").read_text()
    assert run(tmp_path).status == "finished"


def test_a_sweep_cannot_take_over_a_single_run(tmp_path):
    run(tmp_path)
    sweep = experiment_from(tmp_path, TINY, "tune={space: {seed: {grid: [1, 2]}}}")
    with pytest.raises(InputError, match=r"holds a single sr run.*new `name`"):
        open_record(sweep, "sweep", plan_trials(sweep, sweep=True), accept_changes=True, resume_from=None)


def test_resume_from_never_overwrites_and_never_starts_afresh(tmp_path):
    run(tmp_path)
    early = tmp_path / "runs/tiny/t001/checkpoints/step-000000004.pt"
    with pytest.raises(InputError, match="would overwrite"):
        run(tmp_path, resume_from=early)
    with pytest.raises(InputError, match="there is no checkpoint"):
        run(tmp_path, "name=other", resume_from=tmp_path / "missing.pt")
    assert not (tmp_path / "runs/other").exists()
    for _ in range(2):
        assert run(tmp_path, "name=other", resume_from=early).status == "finished"


def sweep_here(folder, *overrides, **options):
    experiment = experiment_from(folder, TINY, "tune={space: {train.ema: {uniform: [0, 0.5]}}}", *overrides)
    return raysr.run(experiment, sweep=True, local=True, **options)


def test_a_sweep_remembers_the_checkpoint_that_it_began_from(tmp_path):
    run(tmp_path, "name=trunk")
    start = StoredPath(str(tmp_path / "runs/trunk/t001/checkpoints/step-000000004.pt"))
    sweep_here(tmp_path, "tune.trials=1", resume_from=str(start))
    sweep_here(tmp_path, "tune.trials=2")
    assert next(read_history(StoredPath(str(tmp_path / "runs/tiny/t002")))).step == 4


def test_a_run_with_its_own_checkpoints_no_longer_needs_the_one_it_began_from(tmp_path):
    run(tmp_path, "name=trunk")
    start = tmp_path / "runs/trunk/t001/checkpoints/step-000000004.pt"
    run(tmp_path, resume_from=str(start))
    start.unlink()
    assert run(tmp_path, "train.steps=9", resume_from=start, accept_changes=True).trials[0].steps == 9


def test_results_stay_guarded_when_their_checkpoints_are_deleted(tmp_path):
    run(tmp_path)
    shutil.rmtree(tmp_path / "runs/tiny/t001/checkpoints")
    before = files(tmp_path / "runs")
    assert run(tmp_path).status == "finished"
    with pytest.raises(InputError, match="holds a single sr run"):
        sweep_here(tmp_path)
    with pytest.raises(InputError, match="differs from"):
        run(tmp_path, "train.steps=9")
    with pytest.raises(InputError, match=r"checkpoints of .* are gone"):
        run(tmp_path, "train.steps=9", accept_changes=True)
    assert files(tmp_path / "runs") == before


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("generator.num_feat=8", "another network"),
        ("train.steps=2", "past the run's end"),
        ("generator.weights={folder}/runs/tiny/t001/best.safetensors", "cannot start from other weights"),
    ],
)
def test_a_change_that_cannot_be_applied_leaves_the_run_as_it_was(tmp_path, change, complaint):
    run(tmp_path)
    before = files(tmp_path / "runs")
    with pytest.raises(InputError, match=complaint):
        run(tmp_path, change.format(folder=tmp_path), accept_changes=True)
    assert files(tmp_path / "runs") == before


def test_an_optimizer_switch_that_needs_new_state_can_be_accepted(tmp_path):
    run(tmp_path)
    changes = ("optimizers.generator.amsgrad=true", "train.steps=9")
    assert run(tmp_path, *changes, accept_changes=True).status == "finished"


def photo(file, side):
    file.parent.mkdir(exist_ok=True)
    Image.fromarray(data.cat()[:64, :64]).resize((side, side)).save(file)


def test_a_sweep_is_not_continued_on_other_validation_inputs(tmp_path):
    photo(tmp_path / "hr/a.png", 64)
    photo(tmp_path / "lr/a.png", 32)
    val = f"data.val={{v: {{hr: {tmp_path}/hr, lr: {tmp_path}/lr}}}}"
    first = sweep_here(tmp_path, val, "tune.trials=1")
    Image.new("RGB", (32, 32)).save(tmp_path / "lr/a.png")
    with pytest.raises(InputError, match="could not be compared"):
        sweep_here(tmp_path, val, "tune.trials=2")
    assert run(tmp_path, val, "name=black").baseline["psnr"] < first.baseline["psnr"] - 10


def test_a_run_without_validation_ships_its_last_weights(tmp_path):
    assert run(tmp_path, "data.val=null").best_weights.endswith("t001/last.safetensors")


def test_credentials_reach_no_file(tmp_path):
    run(tmp_path, "tracking={enabled: false, uri: 'https://me:hunter/2@host/?token=hunter3'}")
    assert [path for path, content in files(tmp_path / "runs").items() if b"hunter" in content] == []
    assert b"https://***@host/?token=***" in (tmp_path / "runs/tiny/experiment.yml").read_bytes()


@pytest.mark.parametrize(("mode", "best"), [("max", "b"), ("min", "a")])
def test_a_failed_trial_is_never_the_best(mode, best):
    scores = {"a": 1, "b": 2, "high": 9, "low": -9}
    trials = [
        TrialRecord(
            id=name,
            status="failed" if abs(score) == 9 else "stopped",
            best={"m": score, "step": 1},
            weights={"last": "w"},
        )
        for name, score in scores.items()
    ]
    record = RunRecord(name="n", kind="sweep", style="sr", metric="m", mode=mode, trials=trials)
    record.choose_best()
    assert record.best_trial == best


@pytest.mark.parametrize(
    ("name", "change", "said"),
    [
        ("result.json", lambda c: c.update(trials=7), "trials: Input should be a valid list"),
        ("result.json", lambda c: c.pop("mode"), "mode: Field required"),
        ("result.json", lambda c: c["trials"][0].update(steps="many"), "trials.0.steps: Input should be"),
        ("result.json", lambda c: c["trials"][0].update(id="first"), "'first' is no trial's id"),
        ("result.json", lambda c: c["trials"][0]["weights"].pop("last"), "lack `last`"),
        ("result.json", lambda c: c["trials"].extend(c["trials"]), "listed twice"),
        ("result.json", lambda c: c.update(best_trial="t002"), "there is no trial 't002'"),
        ("settings.json", lambda c: c.pop("values"), "values: Field required"),
        ("settings.json", lambda c: c.update(file=[]), "file: Input should be a valid dict"),
    ],
)
def test_wrong_content_is_named_and_nothing_is_touched(tmp_path, name, change, said):
    run(tmp_path, "train.steps=1")
    file = tmp_path / "runs/tiny" / name
    change(content := json.loads(file.read_text()))
    file.write_text(json.dumps(content))
    before = files(tmp_path / "runs")
    with pytest.raises(InputError, match=rf"{name} is damaged \(.*{said}.*Restore it"):
        run(tmp_path, "train.steps=1")
    assert files(tmp_path / "runs") == before


def test_the_log_has_all_that_the_command_said(tmp_path, raysr_command):
    file = write_experiment(tmp_path, TINY, "tiny.yml")
    printed = raysr_command("train", file, "--local", "losses.late={type: l1, after: 99}").out
    (log,) = (tmp_path / "runs/tiny/logs").iterdir()
    said = [line.partition(";")[0] for line in printed.splitlines() if line.strip(" ─")]
    assert any(line.startswith("note: losses.late begins") for line in said)
    assert [line for line in said if line.rstrip() not in log.read_text()] == []


def test_an_address_for_a_local_run_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be given an `address`"):
        run(tmp_path, address="head:6379")


def test_the_record_waits_out_an_outage_and_holds_up_no_step(tmp_path, monkeypatch, capsys):
    """It is away from the first checkpoint on, for more tries than a short command would make."""
    write, refused, steps = StoredPath._write_once, [], []
    clock = SimpleNamespace(monotonic=lambda: len(steps) * 0.5, sleep=steps.append)
    monkeypatch.setattr("raysr.storage.patience.time", clock)

    def flaky(file, content):
        if file.name == "result.json" and b"checkpoints/" in content and len(refused) < 8:
            refused.append((json.loads(content)["trials"][0]["status"], len(steps)))
            raise OSError("the disk is away")
        write(file, content)

    monkeypatch.setattr(StoredPath, "_write_once", flaky)
    assert run(tmp_path).status == RunRecord.read(StoredPath(f"{tmp_path}/runs/tiny")).status == "finished"
    assert {waits for status, waits in refused if status == "running"} == {0} and clock.monotonic() > 10
    assert "result.json is behind for now" in capsys.readouterr().out


class Moved(SuperResolution):
    """The built-in style under another name."""


def test_a_style_under_another_name_goes_on_once_that_is_accepted(tmp_path):
    run(tmp_path)
    moved = (f"style={__name__}:Moved", "train.steps=9")
    with pytest.raises(InputError, match=r'style: "sr" -> '):
        run(tmp_path, *moved)
    assert run(tmp_path, *moved, accept_changes=True).trials[0].steps == 9


def test_another_style_never_takes_over_a_run(tmp_path):
    run(tmp_path)
    before = files(tmp_path / "runs")
    with pytest.raises(InputError, match="of the style sr, not graph"):
        raysr.run(experiment_from(tmp_path, GRAPH, "name=tiny"), local=True, accept_changes=True)
    assert files(tmp_path / "runs") == before
