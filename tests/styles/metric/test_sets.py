"""Published layouts, queries and a gallery, PIL datasets, and images that are not square."""

import shutil
import tarfile

import numpy as np
import pytest
import torch
from pytorch_metric_learning.distances import LpDistance
from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator
from pytorch_metric_learning.utils.inference import CustomKNN

import raysr
from raysr.errors import InputError
from raysr.models.embed import write_embeddings
from raysr.models.load import load_model
from raysr.records.reports import Pictured, Started, Validated
from raysr.storage.paths import StoredPath
from raysr.styles.metric import validator
from tests.harness import assert_same_weights, experiment_from, train
from tests.styles.metric.layouts import as_csv, as_cub, as_sop
from tests.styles.metric.parts import HERE, TINY, built, folder_data, write_classes

FOLDERS = {**TINY, "data": {"size": 8, "channels": 1}}


def each_layout(source, folder, trained_classes):
    """The keys of the training set and of the validation set."""
    cub, sop, listed = as_cub(source, folder / "cub"), as_sop(source, folder / "sop"), as_csv(source)
    count = len(list((cub / "images").iterdir()))
    halves = f"classes: 1-{trained_classes}", f"classes: {trained_classes + 1}-{count}"
    splits = "split: train", "split: test"
    return {
        "folders": [f"images: {source}/{split}" for split in ("train", "test")],
        "sub-folders": [f"images: {source}, {split}" for split in splits],
        "cub": [f"images: {cub}, {half}" for half in (splits if 2 * trained_classes == count else halves)],
        "cub's images": [f"images: {cub}/images, {half}" for half in halves],
        "sop": [f"images: {sop}, {split}" for split in splits],
        "csv": [f"images: {listed}, {split}" for split in splits],
    }


def scores_of_each(layouts, folder, *overrides):
    found = {}
    for number, (name, (trained, scored)) in enumerate(layouts.items()):
        data = f"data.train={{{trained}, per_class: 2, shift: 0.1}}", f"data.val.test={{{scored}}}"
        outcome = train(experiment_from(folder / str(number), FOLDERS, *data, *overrides))
        found[name] = (
            outcome.of(Started)[0].baseline,
            outcome.of(Validated)[-1].scores,
            outcome.logged("loss/main"),
        )
    return found


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    write_classes(folder / "train", "abcd")
    write_classes(folder / "test", "wxyz", seed=1)
    return folder


def test_every_layout_gives_the_same_run(source, tmp_path, caplog):
    found = scores_of_each(each_layout(source, tmp_path, 4), tmp_path, "train.steps=2")
    assert found == dict.fromkeys(found, found["folders"])
    assert "training class" not in caplog.text


@pytest.mark.slow
def test_omniglot_scores_alike_in_every_layout(shared, tmp_path):
    with tarfile.open(shared / "data/omniglot.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    layouts = each_layout(tmp_path / "omniglot", tmp_path, 136)
    layouts = {name: layouts[name] for name in ("folders", "cub", "sop", "csv")}
    found = scores_of_each(layouts, tmp_path, "data.size=28", "train={steps: 4, batch_size: 64}")
    assert found == dict.fromkeys(found, found["folders"])
    assert found["sop"][0]["test/recall_at_1"] == pytest.approx(0.366, abs=0.002)


def test_a_published_set_or_a_list_without_its_split_says_what_to_add(source, tmp_path):
    cub = as_cub(source, tmp_path / "archive/CUB")
    for keys, message in [
        (f"images: {cub}", f"data.train: .*`split: train`.*{cub}/images"),
        (f"images: {cub}, split: val", "data.train.split: .*train, test"),
        (f"images: {cub.parent}", f"only one class. Did you mean {cub}"),
        (f"images: {as_csv(source)}", "has the splits test, train. Add one"),
        (f"images: {source}, split: val", "data.train.split: .*has no folder 'val'"),
        (f"images: {source}/CUB, split: train", "data.train.images: .*is missing or empty"),
        ("images: 'builtin:digits', split: test", "'builtin:digits/test' is not a built-in set"),
        (f"images: {source}/train, root: {source}", "data.train.root: is for a list"),
        (f"images: {as_sop(source, tmp_path / 'sop')}", "whose folders are kinds of product"),
    ]:
        with pytest.raises(InputError, match=message):
            built(experiment_from(tmp_path, FOLDERS, f"data.train={{{keys}}}"))


@pytest.fixture
def searched(tmp_path):
    """The gallery lacks the queries' class `a`, so the two number their classes differently."""
    write_classes(tmp_path / "set/gallery", "abcdefg", images=6, seed=5)
    for file in sorted(tmp_path.glob("set/gallery/[a-e]/[01].png")):
        (tmp_path / "set/query" / file.parent.name).mkdir(parents=True, exist_ok=True)
        file.rename(tmp_path / "set/query" / file.parent.name / file.name)
    shutil.rmtree(tmp_path / "set/gallery/a")
    return tmp_path / "set"


def test_a_runs_query_and_gallery_scores_are_pytorch_metric_learnings(searched, tmp_path, caplog):
    names = {"recall_at_1": "precision_at_1", "map_at_r": "mean_average_precision_at_r"}
    names |= {"r_precision": "r_precision", "map": "mean_average_precision"}
    two = f"{{query: {searched}/query, gallery: {searched}/gallery}}"
    sets = f"data.val={{two: {two}, one: {{images: {searched}}}}}"
    keys = (sets, f"scoring.metrics=[{', '.join(names)}]", "train.steps=1", "embedder.dim=3")
    outcome = train(experiment_from(tmp_path, TINY, *keys))
    assert "2 of 10 queries have no image of their class in the gallery" in caplog.text
    sides = []
    for role in ("query", "gallery"):
        file = StoredPath(f"{tmp_path}/{role}.npz")
        model = load_model(outcome.folder.local)
        write_embeddings(model, str(searched / role), file, batch_size=8, skip_bad=False)
        written = np.load(file.local)
        sides += [written["embeddings"], np.array([ord(name) for name in written["classes"]])]
    calculator = AccuracyCalculator(
        include=tuple(names.values()), knn_func=CustomKNN(LpDistance()), device=torch.device("cpu")
    )
    theirs = calculator.get_accuracy(*sides)
    expected = {f"{name}/{ours}": theirs[key] for name in ("two", "one") for ours, key in names.items()}
    assert {key: outcome.scores(key)[1] for key in expected} == pytest.approx(expected, abs=1e-6)
    assert expected["two/map"] < 0.95


def test_a_query_never_finds_its_own_file_but_a_copy_is_refused(searched, tmp_path):
    gallery = searched / "gallery"
    sets = f"data.val={{same: {{query: {gallery}, gallery: {gallery}}}, whole: {{images: {gallery}}}}}"
    (validated,) = train(experiment_from(tmp_path, TINY, sets, "train.steps=1")).of(Validated)
    assert validated.scores["same/map_at_r"] == validated.scores["whole/map_at_r"] < 1
    shutil.copy(searched / "query/b/0.png", gallery / "b/copy.png")
    copied = f"data.val.own={{images: {searched}}}"
    with pytest.raises(InputError, match=r"data.val.own: the gallery has a copy of 1 .*\(b/0.png\)"):
        built(experiment_from(tmp_path, TINY, copied))
    built(experiment_from(tmp_path, TINY, copied, "data.allow_overlap=true"))
    other = write_classes(tmp_path / "other", "xy")
    with pytest.raises(InputError, match=r"data.val.new: no query has another image of its class"):
        built(experiment_from(tmp_path, TINY, f"data.val.new={{query: {other}, gallery: {gallery}}}"))


def test_a_large_sets_baseline_is_estimated_without_clustering(tmp_path, monkeypatch):
    experiment = experiment_from(tmp_path, TINY, "data.val.own.count=400")
    whole = built(experiment)[0].baseline()
    monkeypatch.setattr(validator, "_WHOLE_BASELINE_IMAGES", 399)
    monkeypatch.setattr(validator, "_BASELINE_QUERIES", 200)
    estimated = built(experiment)[0].baseline()
    del whole["own/nmi"]
    assert estimated == pytest.approx(whole, abs=0.05)
    assert estimated != whole


def test_sets_that_each_count_from_0_do_not_overlap(tmp_path, caplog):
    built(experiment_from(tmp_path, TINY, "data.val.own.first_class=0"))
    assert not caplog.text
    built(experiment_from(tmp_path, TINY, "data.val.own.first_class=5"))
    assert "1 class(es) with the name of a training class (5)" in caplog.text


def test_torchvisions_image_folder_gives_the_run_of_its_folder(tmp_path):
    keys = (*folder_data(tmp_path), "train.steps=4")
    folder = "type: 'torchvision.datasets:ImageFolder', root"
    datasets = (
        f"data.train={{{folder}: {tmp_path}/train, per_class: 2, crop: 0.5, flip: true, rotate: 10}}",
        f"data.val.own={{{folder}: {tmp_path}/val}}",
    )
    plain = train(experiment_from(tmp_path / "plain", TINY, *keys))
    theirs = train(experiment_from(tmp_path / "theirs", TINY, *keys, *datasets))
    assert_same_weights(theirs.weights(), plain.weights())
    assert theirs.of(Validated)[-1].scores == plain.of(Validated)[-1].scores


@pytest.mark.parametrize("dataset", ["Pictures", "Blots"])
def test_a_dataset_gets_the_augmentation(tmp_path, dataset):
    def first_batch(flip):
        keys = f"data.train={{type: '{HERE}:{dataset}', per_class: 2, flip: {flip}}}"
        return next(built(experiment_from(tmp_path, TINY, keys))[1])[0]["image"]

    plain, flipped = first_batch(False), first_batch(True)
    kept, mirrored = ((flipped - each).abs().flatten(1).amax(1) < 1 / 255 for each in (plain, plain.flip(-1)))
    assert kept.any() and mirrored.any() and (kept ^ mirrored).all()


def test_images_that_are_not_square_are_trained_on_pictured_and_saved(tmp_path):
    keys = (*folder_data(tmp_path), "data.size=[12, 6]", "data.resize=[14, 7]", "train.steps=1")
    experiment = experiment_from(tmp_path, TINY, *keys)
    assert next(built(experiment)[1])[0]["image"].shape == (8, 1, 12, 6)
    outcome = train(experiment)
    assert outcome.of(Pictured)
    assert raysr.load_model(outcome.folder.local)(torch.rand(2, 1, 12, 6)).shape == (2, 6)
    report = raysr.evaluate(outcome.folder.local, images=tmp_path / "val")
    assert report["protocol"] == {"size": [12, 6], "resize": [14, 7], "channels": 1}
    assert report["map_at_r"] == outcome.scores("own/map_at_r")[1]
