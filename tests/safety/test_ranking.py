"""Which weights a run gives, and that every score shown is theirs."""

import csv
import json
import signal
from pathlib import Path

import pytest
from safetensors import safe_open
from torch import nn

import raysr
from tests.harness import experiment_from, write_experiment
from tests.safety.levels import GAN, PLAIN, level_of, psnr, result
from tests.styles.generative.parts import TINY as GENERATIVE
from tests.styles.graph.parts import GRAPH
from tests.styles.toy import Line
from tests.sweeps.parts import LR, rates


def darkness(output):
    return -output.mean()


def gap(output, target):
    return (output - target).abs().mean()


class OwnGan(Line):
    def __init__(self, config, components, data):
        super().__init__(config, components, data)
        components.add_network("judge", nn.Linear(1, 1).requires_grad_(False), discriminator=True)


class Interrupt(raysr.Callback):
    def __init__(self, at: int):
        self.at = at

    def on_step(self, trial):
        if trial.step == self.at:
            signal.raise_signal(signal.SIGINT)


def step_of(file):
    with safe_open(file, "pt") as weights:
        (description,) = (json.loads(text) for text in weights.metadata().values() if '"step"' in text)
    return description["step"]


def test_a_gan_gives_its_last_weights_and_shows_their_score(raysr_command, tmp_path):
    file = write_experiment(tmp_path, GAN)
    printed = raysr_command("train", file, "--local").out
    run, (trial,) = raysr.open_run("runs/tiny"), result()["trials"]
    assert level_of(run.best_model(trust=["tests.sweeps.parts:Level"])) == pytest.approx(0.64)
    assert (result()["ship"], trial["ship"], trial["score"]) == ("last", "last", psnr(0.64))
    assert trial["best"]["psnr"] > trial["score"] + 10
    shown = f"{trial['score']:.4f}"
    assert f"Best: t001, psnr {shown}" in printed and "weights of step 16." in printed
    for text in (repr(run), run._repr_html_(), raysr_command("status", "runs/tiny").out):
        assert shown in text and f"{trial['best']['psnr']:.2f}" not in text
    raysr_command("report", "runs/tiny")
    assert f"<b>{shown}</b>" in Path("runs/tiny/report.html").read_text()
    assert json.loads(raysr_command("status", "runs/tiny", "--json").out)["best_score"] == psnr(0.64)
    (row,) = csv.DictReader(Path("runs/tiny/trials.csv").read_text().splitlines())
    assert (float(row["psnr"]), row["weights"]) == (psnr(0.64), "t001/last.safetensors")
    of_trial = raysr.load_model("runs/tiny/t001", trust=["tests.sweeps.parts:Level"])
    assert level_of(of_trial) == pytest.approx(0.64)

    assert "weights of step 6." in raysr_command("train", file, "--local", "train.ship=best").out
    assert result()["trials"][0]["score"] == psnr(0.24)
    assert "weights of step 16." in raysr_command("train", file, "--local").out


@pytest.mark.parametrize(
    ("values", "overrides", "role"),
    [
        (PLAIN, [], "best"),
        (GAN, ["train.metric=ssim"], "last"),
        (GAN, [f"metrics.gap={{type: '{__name__}:gap', better: lower}}", "train.metric=gap"], "last"),
        (GAN, [f"metrics.lpips={{type: '{__name__}:gap', better: lower}}", "train.metric=lpips"], "best"),
        (GAN, [f"metrics.d={{type: '{__name__}:darkness', better: higher}}", "train.metric=d"], "best"),
        (GRAPH, [], "last"),
        (GENERATIVE, [], "best"),
        ({"style": f"{__name__}:OwnGan", "train": {"batch_size": 8}}, [], "last"),
    ],
    ids=["no GAN", "ssim", "own fidelity", "perceptual", "no reference", "graph", "generative", "own style"],
)
def test_only_a_gan_that_a_fidelity_score_decides_gives_its_last(tmp_path, values, overrides, role):
    run = raysr.run(experiment_from(tmp_path, values, "train.steps=4", *overrides), local=True)
    assert run.best_weights.endswith(f"t001/{role}.safetensors")


def test_a_later_stage_starts_from_a_gans_last_weights(raysr_command, tmp_path):
    stages = {"gan": {}, "more": {"train": {"steps": 2}}}
    printed = raysr_command("train", write_experiment(tmp_path, GAN | {"stages": stages}), "--local").out
    assert result("runs/tiny/more")["trials"][0]["initial"]["psnr"] == psnr(0.64)
    assert (
        f"psnr {result('runs/tiny/gan')['trials'][0]['last']['psnr']:.4f}"
        in printed.rpartition("starts from")[2]
    )


def test_no_validation_counts_before_the_last_loss_has_begun(tmp_path):
    late = ("losses.adversarial.after=11", "train.ship=best", "train.patience=4")
    (trial,) = raysr.run(experiment_from(tmp_path, GAN, *late), local=True).trials
    assert (trial.status, trial.best["step"], trial.best["psnr"]) == ("finished", 12, psnr(0.48))
    assert trial.best_by_score["dark/psnr"]["step"] == step_of(tmp_path / "runs/tiny/t001/best.safetensors")

    early = experiment_from(tmp_path, GAN, *late, "train.judge_from=0", "name=early")
    (trial,) = raysr.run(early, local=True).trials
    assert (trial.status, trial.steps, trial.best["step"]) == ("stopped", 10, 6)
    with pytest.raises(raysr.InputError, match="judge_from: lies after the last step"):
        experiment_from(tmp_path, GAN, "train.judge_from=17")


def test_a_best_from_before_a_loss_is_dropped_when_the_run_grows_to_reach_it(tmp_path):
    late = ("losses.adversarial.after=11", "train.ship=best")
    assert raysr.run(experiment_from(tmp_path, GAN, *late, "train.steps=8"), local=True).trials[0].best
    longer = raysr.run(experiment_from(tmp_path, GAN, *late), local=True, accept_changes=True)
    assert step_of(longer.best_weights) == 12
    assert step_of(tmp_path / "runs/tiny/t001/weights/step-000000006.safetensors") == 6


def test_weights_that_were_saved_between_validations_are_given_no_score(raysr_command, tmp_path):
    file = write_experiment(tmp_path, GAN)
    stop = f"callbacks.stop={{type: '{__name__}:Interrupt', at: 7}}"
    printed = raysr_command("train", file, "--local", stop, status=130).out
    assert " at step 6" in printed and "weights of step 7. That step was not validated" in printed
    assert result()["trials"][0]["score"] is None
    assert raysr.open_run("runs/tiny").dataframe()["psnr"].isna().all()


@pytest.mark.usefixtures("shared_ray")
class TestSweeps:
    def test_the_winner_is_the_trial_whose_given_weights_score_best(self, tmp_path):
        values = GAN | {"tune": {"scheduler": "none", "space": rates(0.035, 0.015)}}
        grid = raysr.build_tuner(experiment_from(tmp_path, values)).fit()
        run = raysr.open_run(tmp_path / "runs/tiny")
        assert run.best_trial == "t002" and list(run.dataframe()["psnr"]) == [psnr(0.24), psnr(0.56)]
        assert "lr: 0.015" in (tmp_path / "runs/tiny/best.yml").read_text()
        assert grid.get_best_result().config[LR] == 0.015

        grid = raysr.build_tuner(experiment_from(tmp_path, values, "train.ship=best")).fit()
        assert [each.metrics["step"] for each in grid] == [6, 14]
        assert list(grid.get_dataframe()["step"]) == [6, 14]

    @pytest.mark.parametrize("scheduler", ["asha", "halving"])
    def test_a_trial_that_was_stopped_young_does_not_win(self, tmp_path, scheduler):
        tune = {"scheduler": {"type": scheduler, "grace": 4}, "max_concurrent": 1, "space": rates(0.05, 0.03)}
        grid = raysr.build_tuner(experiment_from(tmp_path, GAN | {"tune": tune})).fit()
        full, young = (record := result(tmp_path / "runs/tiny"))["trials"]
        assert (young["status"], young["steps"], young["score"]) == ("stopped", 4, psnr(0.12))
        assert young["score"] > full["score"] and record["best_trial"] == "t001"
        assert grid.get_best_result().config[LR] == 0.05
        assert "rank after those that did: t002." in (tmp_path / "runs/tiny/report.html").read_text()

    def test_a_target_and_a_scheduler_wait_for_the_last_loss(self, tmp_path):
        tune = {"scheduler": {"grace": 2}, "target": 20, "max_concurrent": 1, "space": rates(0.04, 0.02)}
        run = raysr.run(experiment_from(tmp_path, GAN | {"tune": tune}, "losses.adversarial.after=11"))
        assert [(trial.status, trial.steps) for trial in run.trials] == [("finished", 16), ("stopped", 12)]
        assert run.best_trial == "t002" and run.trials[1].score == psnr(0.24)


@pytest.mark.services
def test_mlflow_has_the_score_of_the_given_weights(raysr_command, tmp_path, mlflow_store):
    from mlflow import MlflowClient

    client = MlflowClient(mlflow_store(tmp_path / "runs"))
    file = write_experiment(tmp_path, GAN | {"tracking": {}})
    for ship, step in (("auto", 16), ("best", 6)):
        raysr_command("train", file, "--local", f"train.ship={ship}")
        logged = client.get_run(result()["trials"][0]["mlflow_run_id"]).data
        assert logged.metrics["shipped/dark/psnr"] == psnr(0.04 * step)
        assert logged.tags["raysr.shipped_step"] == str(step)
