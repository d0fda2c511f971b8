"""The style at work: what learns when, a user's own parts, trunks, and `raysr embed`."""

import csv
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import raysr
from raysr.cli import main
from raysr.errors import InputError
from raysr.metrics.retrieval import retrieval_scores
from raysr.models.load import load_model
from raysr.records.reports import Pictured, Started, Validated
from raysr.training.interface.scores import scoring
from raysr.training.loop import take_step
from tests.harness import assert_same_weights, experiment_from, train
from tests.styles.metric.parts import COLLECTORS, HERE, TINY, built, folder_data


def changed_in_each_step(experiment, steps):
    style, batches = built(experiment)

    def state():
        networks = style.components.networks.items()
        return {
            f"{name}/{k}": v.clone() for name, network in networks for k, v in network.state_dict().items()
        }

    for step in range(1, steps + 1):
        before = state()
        take_step(style, step, batches)
        yield {key for key, value in state().items() if not torch.equal(value, before[key])}


def test_a_warm_up_epoch_leaves_the_trunk_and_frozen_statistics_never_move(tmp_path):
    settings = (*COLLECTORS["proxy"], "optimizers.trunk.after=1 epoch", "trunk.freeze=batchnorm")
    head = {"embedder/0.weight", "embedder/0.bias", "collectors.columns/proxies"}
    trunk = {"trunk/0.weight", "trunk/2.weight", "trunk/2.bias"}
    changes = changed_in_each_step(experiment_from(tmp_path, TINY, *settings), 4)
    assert list(changes) == [head, head, head, head | trunk]


def test_frozen_statistics_stay_frozen_after_a_validation(tmp_path):
    weights = train(
        experiment_from(tmp_path, TINY, *COLLECTORS["global_proxy"], "trunk.freeze=batchnorm")
    ).weights()
    assert not weights["networks/trunk/2.running_mean"].any()


def test_a_gated_loss_leaves_its_collector_and_a_frozen_trunk_stays(tmp_path):
    settings = ("collectors.bank=memory_bank", "losses.late={type: circle, collector: bank, after: 2}")
    first, second = changed_in_each_step(
        experiment_from(tmp_path, TINY, *settings, "trunk.freeze=all", "trunk.min_loaded=0"), 2
    )
    assert first == {"embedder/0.weight", "embedder/0.bias"}
    assert {key.partition("/")[0] for key in second} == {"embedder", "collectors.bank"}


def test_a_batch_that_is_not_finite_does_not_stay_in_the_bank(tmp_path):
    style, batches = built(experiment_from(tmp_path, TINY, *COLLECTORS["memory_bank"]))
    take_step(style, 1, batches)
    before = {key: value.clone() for key, value in style.collectors["columns"].state_dict().items()}
    (batch,) = next(batches)
    take_step(style, 2, iter([[batch | {"image": batch["image"] * torch.nan}]]))
    assert style.components.skipped_updates() == 1
    assert_same_weights(style.collectors["columns"].state_dict(), before)


def test_own_and_library_parts_train_side_by_side(tmp_path):
    settings = (
        f"collectors.mine={HERE}:OwnCollector",
        f"selectors={{few: '{HERE}:FirstPairs', mined: MultiSimilarityMiner}}",
        f"losses.pull={{type: '{HERE}:ScaledPull', collector: mine, selector: few, weight: 0.5}}",
        "losses.main={type: ArcFaceLoss, selector: mined}",
        "optimizers={pull: {type: sgd, lr: 1}, main: {lr: 0.03}}",
        "train.steps=1",
    )
    outcome = train(experiment_from(tmp_path, TINY, *settings))
    weights = outcome.weights()
    assert weights["networks/losses.pull/scale"] == pytest.approx(1 - outcome.logged("loss/pull")[1])
    assert weights["networks/losses.main/loss.W"].shape == (6, 6)
    assert outcome.logged("gradient_norm/main")[1] > 0
    assert (outcome.logged("pairs/pull/positive"), outcome.logged("loss/mine/penalty")) == ({1: 3}, {1: 0.25})


def test_the_two_views_of_an_image_differ(tmp_path):
    _, batches = built(experiment_from(tmp_path, TINY, *folder_data(tmp_path), *COLLECTORS["moco"]))
    (batch,) = next(batches)
    assert (batch["image"] != batch["second_view"]).flatten(1).any(1).all()


@pytest.mark.slow
def test_a_timm_trunk_starts_from_a_local_file_and_is_rebuilt_without_it(tmp_path):
    import timm

    published = timm.create_model("test_resnet").eval()
    save_file(published.state_dict(), tmp_path / "timm.safetensors")
    trunk = f"trunk={{type: timm, model: test_resnet, weights: {tmp_path}/timm.safetensors, freeze: all}}"
    outcome = train(experiment_from(tmp_path, TINY, trunk, "train.steps=1"))
    (tmp_path / "timm.safetensors").unlink()
    images = torch.rand(2, 1, 8, 8)
    published.reset_classifier(0)
    expected = published((images.expand(-1, 3, -1, -1) - 0.5) / 0.5)
    torch.testing.assert_close(load_model(outcome.folder.local).module.cpu().features(images), expected)
    with pytest.raises(InputError, match=r"trunk\.model: .*Did you mean 'resnet18'"):
        built(experiment_from(tmp_path, TINY, "trunk={type: timm, model: resnet_18}"))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    settings = (*folder_data(folder), "train.ema=0.9", "optimizers.trunk.lr=0.05", "train.save_outputs=true")
    return folder, train(experiment_from(folder, TINY, *settings, "train.pictures_every=3"))


def embed(*arguments):
    with pytest.raises(SystemExit) as caught:
        main(["embed", *map(str, arguments)])
    return caught.value.code


def test_embed_gives_the_vectors_that_were_scored(trained, tmp_path):
    folder, outcome = trained
    model = outcome.folder.local / "last.safetensors"
    assert embed(model, folder / "val", tmp_path / "all.npz", "--batch-size=5") == 0
    written, scored = (
        np.load(tmp_path / "all.npz"),
        np.load(model.parent / "validation/step-000000008/own.npz"),
    )
    np.testing.assert_allclose(written["embeddings"], scored["embeddings"], atol=1e-6)
    labels = torch.tensor([ord(name) for name in written["classes"]])
    scores = retrieval_scores(torch.from_numpy(written["embeddings"]), labels)
    assert {f"own/{key}": value for key, value in scores.items()} == outcome.of(Validated)[-1].scores
    assert embed(model, folder / "val" / written["names"][5], tmp_path / "one.csv") == 0
    _, row = csv.reader((tmp_path / "one.csv").read_text().splitlines())
    assert row[:2] == ["1.png", ""]
    np.testing.assert_allclose(np.array(row[2:], float), written["embeddings"][5], atol=1e-6)


def test_embed_refuses_bad_input(trained, tmp_path, capsys):
    folder, outcome = trained
    (tmp_path / "good.png").write_bytes((folder / "val/x/0.png").read_bytes())
    (tmp_path / "torn.png").write_bytes(b"no image")
    (tmp_path / "folder.csv").mkdir()
    for images, out, message in [
        (".", "out.txt", "must end in .npz or .csv"),
        (".", "folder.csv", "is a folder"),
        (".", "good.png/out.npz", "is not a writable folder"),
        ("missing.png", "out.npz", "there is no image or folder"),
    ]:
        assert embed(outcome.folder, tmp_path / images, tmp_path / out) == 2
        assert message in capsys.readouterr().err
    assert embed(outcome.folder, tmp_path, tmp_path / "out.npz") == 2
    assert "add --skip-bad" in capsys.readouterr().err
    assert not (tmp_path / "out.npz").exists()
    assert embed(outcome.folder, tmp_path, tmp_path / "out.npz", "--skip-bad") == 0
    assert np.load(tmp_path / "out.npz")["names"].tolist() == ["good.png"]


def test_neighbours_are_pictured_also_between_validations(trained):
    assert [report.step for report in trained[1].of(Pictured)] == [3, 6, 8]


def test_a_trained_model_gives_its_halves_as_starting_weights(trained, tmp_path):
    file = trained[1].folder / "last.safetensors"
    style, _ = built(experiment_from(tmp_path, TINY, f"trunk.weights={file}", f"embedder.weights={file}"))
    assert_same_weights(style.encoder.state_dict(), load_model(file.local).module.cpu().state_dict())


@pytest.mark.slow
def test_the_example_beats_raw_pixels_on_two_workers(tmp_path):
    file = Path(__file__).parents[3] / "experiments/metric.yml"
    outcome = train(raysr.load(file, [f"output={tmp_path}", "resources.workers=2"]))
    score = "digits/map_at_r"
    assert outcome.of(Validated)[-1].scores[score] > outcome.of(Started)[0].baseline[score] + 0.02


@pytest.mark.slow
def test_a_few_steps_on_omniglot_beat_the_published_score_of_raw_pixels(shared, tmp_path, monkeypatch):
    with tarfile.open(shared / "data/omniglot.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    file = Path(__file__).parents[3] / "benchmarks/omniglot.yml"
    style, batches = built(raysr.load(file, ["trunk.num_feat=16", "scoring.metrics=[recall_at_1]"]))
    for step in range(1, 41):
        take_step(style, step, batches)
    with scoring(style):
        assert style.baseline()["unseen/recall_at_1"] == pytest.approx(0.366, abs=0.002)
        assert style.evaluate(40)["unseen/recall_at_1"] > 0.45
