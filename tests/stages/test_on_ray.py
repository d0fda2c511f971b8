"""Stages with a sweep among them, on real Ray and real MLflow."""

import time

import pytest
from mlflow import MlflowClient

import raysr
from raysr.tracking.ui import newest_charts
from tests.harness import assert_same_weights, experiment_from, train
from tests.parts import TINY, Upscaler
from tests.stages.files import GAN, staged, weights, written

# The file's own rate is ruinous, so the second trial wins, with another network than the file's.
POOR, GOOD = {"type": "adam", "lr": 1.0}, {"type": "adam", "lr": 1e-4}
SPACE = {"generator.num_feat": {"grid": [6]}, "optimizers.generator.lr": {"grid": [1.0, 1e-4]}}
STAGES = {
    "search": {"train": {"steps": 4}, "tune": {"space": SPACE, "scheduler": "none", "max_concurrent": 1}},
    "long": {"best_of": "search"},
    "gan": GAN,
}


def test_a_search_its_winner_at_full_length_and_a_gan(tmp_path, monkeypatch, shared_ray, mlflow_store):
    monkeypatch.chdir(tmp_path)
    uri = mlflow_store(tmp_path / "runs")
    common = {"optimizers": {"generator": POOR}, "resources": {"cpus_per_worker": 1}}
    experiment = raysr.load(staged(tmp_path, STAGES, tracking=True, **common))
    with pytest.raises(raysr.InputError, match="a Tuner is one sweep"):
        raysr.build_tuner(experiment)
    with pytest.raises(raysr.InputError, match=r"stage 'gan': .* resources: a trial needs 1 worker"):
        raysr.run(experiment.with_overrides(["stages.gan.resources.cpus_per_worker=9999"]))
    result, run = raysr.run(experiment), tmp_path / "runs/tiny"
    assert (result.status, result.stages["search"].best_trial) == ("finished", "t002")
    assert result.best_weights == str(run / "gan/t001/last.safetensors")

    winner = {"generator": TINY["generator"] | {"num_feat": 6}, "optimizers": {"generator": GOOD}}
    by_hand = train(experiment_from(tmp_path / "by-hand", TINY | winner))
    assert_same_weights(weights(run / "long/t001"), weights(by_hand.folder.local))
    assert result.trials[0].initial["psnr"] == result.stages["long"].trials[0].best["psnr"]

    def recorded():
        client = MlflowClient(uri)
        runs = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
        assert {(each.info.status, each.data.tags["raysr.stage_of"]) for each in runs} == {
            ("FINISHED", "tiny")
        }
        tags = [each.data.tags for each in runs]
        return sorted((each["raysr.stage_position"], each["mlflow.runName"].split()[0]) for each in tags)

    expected = [("1", "t001"), ("1", "t002"), ("1", "tiny/search"), ("2", "tiny/long"), ("3", "tiny/gan")]
    assert recorded() == expected and "tags.raysr.stage_of%3D%27tiny%27" in newest_charts(uri)

    with pytest.raises(raysr.InputError, match=r"tune.time_budget: null -> 60.0\n'long' has begun"):
        raysr.run(experiment.with_overrides(["stages.search.tune.time_budget=60"]))
    before = [written(run / name) for name in STAGES]
    assert raysr.run(experiment, local=True).status == "finished"
    assert [written(run / name) for name in STAGES] == before and recorded() == expected


class Hanging(Upscaler):
    def forward(self, image):
        time.sleep(600 if self.training else 0)
        return super().forward(image)


def test_a_rehearsal_that_hangs_on_its_worker_is_ended_and_named(tmp_path, monkeypatch, shared_ray):
    monkeypatch.chdir(tmp_path)
    keys = {"generator": {"type": f"{__name__}:Hanging"}, "resources": {"cpus_per_worker": 1, "max_stall": 8}}
    with pytest.raises(raysr.RunError, match=r"checks the run made no progress .* at .*test_on_ray\.py"):
        raysr.run(raysr.load(staged(tmp_path, {"first": {}, "second": {}}, **keys)))
    assert not (tmp_path / "runs").exists()
