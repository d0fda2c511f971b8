"""Only like runs are averaged and ranked, and a sweep that could not be trusted is refused."""

import statistics

import pytest

import raysr
from tests.harness import experiment_from, write_experiment
from tests.parts import TINY
from tests.safety.levels import PLAIN, result
from tests.styles.toy import LINE, Line
from tests.sweeps.parts import CLIMB, LR, rates


class Sloped(Line):
    def facts(self):
        return {"slope": self.config.slope}


@pytest.mark.usefixtures("shared_ray")
class TestMeans:
    def test_a_pruned_trial_that_was_left_shorter_is_in_no_mean(self, raysr_command, tmp_path):
        tune = {"seeds": 2, "keep_checkpoints": 1, "max_concurrent": 1, "space": rates(0.01, 0.02)}
        file = write_experiment(tmp_path, CLIMB | {"tune": tune})
        raysr_command("tune", file, "train.steps=4")
        assert [len(each["trials"]) for each in result()["settings"]] == [2, 2]
        printed = raysr_command("tune", file, "--accept-changes").out
        (longer,) = (trial for trial in result()["trials"] if trial["steps"] == 16)
        (setting,) = result()["settings"]
        assert (setting["trials"], setting["mean"]) == ([longer["id"]], longer["best"]["psnr"])
        assert "4/16" in printed and "are in no mean and cannot win" in printed

    def test_a_seed_that_a_scheduler_stopped_is_in_no_mean(self, tmp_path):
        tune = {"seeds": 2, "scheduler": "halving", "max_concurrent": 1, "space": rates(0.03, 0.01)}
        raysr.run(experiment_from(tmp_path, CLIMB | {"tune": tune}, "generator.noise=0.05"))
        record = result(tmp_path / "runs/tiny")
        (full,) = (trial for trial in record["trials"] if trial["status"] == "finished")
        assert [(each["trials"], each["mean"]) for each in record["settings"]] == [
            ([full["id"]], full["score"])
        ]

    def test_a_seed_that_ran_out_of_patience_has_run_in_full(self, tmp_path):
        tune = {"seeds": 2, "max_concurrent": 1, "space": rates(0.04, 0.01)}
        values = PLAIN | {"tune": tune}
        run = raysr.run(experiment_from(tmp_path, values, "train.patience=4", "generator.noise=0.01"))
        assert [trial.status for trial in run.trials] == ["stopped"] * 2 + ["finished"] * 2
        means = {each["params"][LR]: each["mean"] for each in result(tmp_path / "runs/tiny")["settings"]}
        assert means[0.04] == statistics.fmean(trial.best["psnr"] for trial in run.trials[:2])


@pytest.mark.parametrize(
    ("space", "override"),
    [
        (rates(0.1, 0.2), f"{LR}=0.3"),
        (rates(0.1, 0.2), "optimizers.generator={type: sgd, lr: 0.3}"),
        ({"generator": {"grid": [{"type": "compact", "num_conv": 0}]}}, "generator.num_feat=8"),
    ],
    ids=["the key", "around it", "inside it"],
)
def test_an_override_that_the_sweep_would_replace_is_refused(raysr_command, tmp_path, space, override):
    file, (key,) = write_experiment(tmp_path, TINY | {"tune": {"space": space}}), space
    refusal = raysr_command("tune", file, override, status=2).err
    assert f"`{key}` is swept" in refusal and f"tune.space.{key}=null" in refusal
    assert not (tmp_path / "runs").exists()
    raysr_command("check", file, override, f"tune.space.{key}=null")


def test_an_override_beside_a_swept_key_is_taken(raysr_command, tmp_path):
    file = write_experiment(tmp_path, TINY | {"tune": {"space": rates(0.1, 0.2)}})
    assert "2 trials" in raysr_command("check", file, "optimizers.generator.weight_decay=0.1").out


@pytest.mark.parametrize(
    ("key", "options"),
    [
        ("scoring.border", [0, 4]),
        ("scoring", [{"channel": "y"}, {"channel": "rgb"}]),
        ("data.val.own.count", [1, 2]),
        ("train.metric", ["psnr", "ssim"]),
        ("data", [TINY["data"], TINY["data"] | {"val": {"own": {"hr": "builtin:photos/val"}}}]),
    ],
)
def test_a_sweep_of_the_scoring_is_refused(raysr_command, tmp_path, key, options):
    file = write_experiment(tmp_path, TINY | {"tune": {"space": {key: {"grid": options}}}})
    refusal = raysr_command("tune", file, status=2).err
    assert f"tune.space.{key}: this changes how trials are scored" in refusal


def test_trials_whose_facts_differ_are_refused_before_step_1(raysr_command, tmp_path):
    values = LINE | {"style": f"{__name__}:Sloped", "tune": {"space": {"slope": {"grid": [1, 2]}}}}
    file = write_experiment(tmp_path, values)
    for command in ("check", "tune"):
        refusal = raysr_command(command, file, status=2).err
        assert "t002 is scored on other data or by other rules than the trials before it (slope)" in refusal
    assert not (tmp_path / "runs").exists()
    raysr_command("check", file, "tune.same_scoring=false")
