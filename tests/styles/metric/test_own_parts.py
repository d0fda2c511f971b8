"""Samplers, a batch's extra keys, logging from a part, and the library's objects by name."""

from dataclasses import replace

import pytest
import torch
from pytorch_metric_learning import distances, losses, miners, reducers, regularizers

from raysr.errors import InputError
from raysr.losses.comparison import Comparison
from raysr.styles.metric.parts import LossConfig, SelectorConfig
from tests.harness import assert_same_weights, experiment_from, train
from tests.styles.metric.parts import HERE, SPLITTABLE, TINY, built, write_classes

UNBALANCED = "data.train.per_class=null"
M_PER_CLASS = "{type: 'pytorch_metric_learning.samplers:MPerClassSampler', m: 4, length_before_new_iter: 24}"
CAMERAS = (
    f"data.train={{type: '{HERE}:Pictures'}}",
    f"collectors.mine={HERE}:LoggingCollector",
    f"losses.main={{type: '{HERE}:OtherCameras', collector: mine}}",
)


def test_the_librarys_sampler_makes_the_batches_and_resumes_exactly(tmp_path):
    keys = (UNBALANCED, f"data.sampler={M_PER_CLASS}")
    _, batches = built(experiment_from(tmp_path, TINY, *keys))
    labels = [next(batches)[0]["label"] for _ in range(6)]
    assert all(each.unique(return_counts=True)[1].tolist() == [4, 4] for each in labels)
    assert not torch.equal(torch.cat(labels[:3]), torch.cat(labels[3:]))
    unbroken = train(experiment_from(tmp_path / "unbroken", TINY, *keys))
    train(experiment_from(tmp_path, TINY, *keys), interrupt_at=4)
    assert_same_weights(train(experiment_from(tmp_path, TINY, *keys)).weights(), unbroken.weights())


def test_a_sampler_and_a_loss_read_a_lists_further_column(tmp_path):
    files = sorted(write_classes(tmp_path / "images", "abcdefgh", images=3).glob("*/*.png"))
    rows = [f"{file},{file.parent.name},{file.stem}" for file in files]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,camera", *rows]))
    keys = f"data.train={{images: {tmp_path}/list.csv}}", f"data.sampler={HERE}:one_camera_a_batch"
    outcome = train(experiment_from(tmp_path, TINY, *CAMERAS, *keys, "train.steps=3"))
    assert sorted(outcome.logged("own/camera").values()) == [0, 1, 2]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("listed_batches', batches: 3", "must give indices to iterate over"),
        ("listed_batches', batches: [0.5]", "must give indices or lists of them"),
        ("listed_batches', batches: [0, 1]", "less than a batch of 8"),
        ("listed_batches', batches: [[0, 1], [2, 3]]", "a batch of 2, but `train.batch_size` is 8"),
        ("listed_batches', batches: [0, 1, 2, 3, 4, 5, 6, 24]", "from 0 to 24, but there are 24 images"),
        ("unseeded_order'", "another order each time for one seed"),
    ],
)
def test_a_wrong_sampler_is_refused_before_training(tmp_path, keys, message):
    with pytest.raises(InputError, match=f"data.sampler: .*{message}"):
        built(experiment_from(tmp_path, TINY, UNBALANCED, f"data.sampler={{type: '{HERE}:{keys}}}"))


def test_parts_read_an_items_extra_keys_and_log(tmp_path, caplog):
    # Two classes, with the cameras 0 1 2 0 and 1 2 0 1: each has 12 ordered pairs, 2 of them of one camera.
    order = f"data.sampler={{type: '{HERE}:listed_batches', batches: {list(range(8))}}}"
    outcome = train(experiment_from(tmp_path, TINY, *CAMERAS, order, "train.steps=1"))
    assert (outcome.logged("own/cameras/pairs"), outcome.logged("own/camera")) == ({1: 20}, {1: 7 / 8})
    assert "the same order in every epoch" in caplog.text


@pytest.mark.parametrize(
    ("key", "message"),
    [("key=camara", r"extras\['camara'\].*Did you mean 'camera'"), ("name=a b", "a part logs 'a b'")],
)
def test_a_missing_extra_and_a_wrong_name_are_explained(tmp_path, key, message):
    with pytest.raises(InputError, match=message):
        train(experiment_from(tmp_path, TINY, *CAMERAS, f"losses.main.{key}"))


@pytest.mark.slow
def test_a_sampler_and_extras_on_two_workers_equal_one(tmp_path):
    keys = (*CAMERAS, *SPLITTABLE, f"data.sampler={M_PER_CLASS}", "data.train.crop=0.5", "train.steps=4")
    one, two = (
        train(experiment_from(tmp_path / str(count), TINY, *keys, f"resources.workers={count}"))
        for count in (1, 2)
    )
    assert two.logged("own/cameras/pairs") == one.logged("own/cameras/pairs")
    assert_same_weights(two.weights(), one.weights(), atol=1e-4)


ROWS = torch.randn(12, 5, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(12) % 3


@pytest.mark.parametrize(
    ("keys", "theirs"),
    [
        (
            {"type": "TripletMarginLoss", "distance": "CosineSimilarity", "reducer": "MeanReducer"},
            lambda: losses.TripletMarginLoss(
                distance=distances.CosineSimilarity(), reducer=reducers.MeanReducer()
            ),
        ),
        (
            {
                "type": "ContrastiveLoss",
                "distance": {"type": "LpDistance", "p": 1, "normalize_embeddings": False},
            },
            lambda: losses.ContrastiveLoss(distance=distances.LpDistance(p=1, normalize_embeddings=False)),
        ),
        (
            {
                "type": "ContrastiveLoss",
                "reducer": {
                    "type": "MultipleReducers",
                    "reducers": {"pos_loss": {"type": "ThresholdReducer", "high": 1.2}},
                },
            },
            lambda: losses.ContrastiveLoss(
                reducer=reducers.MultipleReducers({"pos_loss": reducers.ThresholdReducer(high=1.2)})
            ),
        ),
        (
            {"type": "SupConLoss", "reducer": {"type": "ClassWeightedReducer", "weights": [1, 0, 3]}},
            lambda: losses.SupConLoss(reducer=reducers.ClassWeightedReducer(torch.tensor([1.0, 0, 3]))),
        ),
        (
            {"type": "ArcFaceLoss", "weight_regularizer": "RegularFaceRegularizer"},
            lambda: losses.ArcFaceLoss(3, 5, weight_regularizer=regularizers.RegularFaceRegularizer()),
        ),
    ],
)
def test_the_librarys_distances_reducers_and_regularizers_go_by_name(keys, theirs):
    def value(keys):
        section = LossConfig.model_validate(keys)
        torch.manual_seed(0)
        return section.create(num_classes=3, embedding_size=5)(Comparison.within(ROWS, LABELS))

    torch.manual_seed(0)
    assert theirs()(ROWS, LABELS) == value(keys) != value({"type": keys["type"]})


@pytest.mark.parametrize("name", ["ContrastiveLoss", "TripletMarginLoss", "SupConLoss"])
def test_the_librarys_losses_keep_to_a_collectors_masks_within_the_batch(name):
    cameras, whole = torch.arange(12) % 2, Comparison.within(ROWS, LABELS)
    masked = replace(whole, positive=whole.positive & (cameras[:, None] != cameras))
    loss = LossConfig.model_validate({"type": name}).create(num_classes=3, embedding_size=5)
    torch.testing.assert_close(loss(masked), getattr(losses, name)()(ROWS, LABELS, masked.pairs()))
    assert loss(masked) != loss(whole)


def test_a_miner_takes_a_distance():
    section = SelectorConfig.model_validate({"type": "BatchHardMiner", "distance": "SNRDistance"})
    picks = section.create(num_classes=3, embedding_size=5)(Comparison.within(ROWS, LABELS))
    expected = miners.BatchHardMiner(distance=distances.SNRDistance())(ROWS, LABELS)
    assert torch.equal(torch.stack(picks), torch.stack(expected))
    assert not torch.equal(torch.stack(picks), torch.stack(miners.BatchHardMiner()(ROWS, LABELS)))
