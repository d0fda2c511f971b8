"""Every style on shards: it resumes exactly, and keeps validation images out."""

import re
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from raysr.data.pairs.kinds import TrainSetConfig
from raysr.data.shards.writing import Sample
from raysr.errors import InputError
from raysr.styles.generative.data import TrainingImages
from raysr.styles.metric.data import ClassBatches
from tests import parts as sr
from tests.harness import assert_same_weights, experiment_from, train, write_experiment
from tests.shards.sets import encoded, numbered, picture, write_set
from tests.styles.burst import parts as burst
from tests.styles.generative import parts as generative
from tests.styles.graph import parts as graph
from tests.styles.metric import parts as metric

HR = "data.train.hr=set"
GENERATIVE = generative.TINY | {"data": generative.TINY["data"] | {"train": {"images": "set"}}}
METRIC = metric.TINY | {"data": metric.TINY["data"] | {"train": {"images": "set", "per_class": 2}}}
CASES = {
    "sr": (sr.TINY, HR, "data.train.detail=2", "data.augment={mixup: {prob: 0.5}}"),
    "degraded": (sr.TINY, HR, "data.train.degradation=[{type: jpeg, quality: [20, 60]}]"),
    "graph": (graph.GRAPH, HR),
    "burst": (burst.TINY, HR),
    "generative": (GENERATIVE, "data.crop=random", "data.resize=10"),
    "balanced": (METRIC, "data.train.crop=0.5"),
    "shuffled": (
        METRIC,
        "data.train.per_class=false",
        "collectors.fitted={type: global_proxy}",
        "losses.c={type: proxy_anchor, collector: fitted}",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_run_goes_on_exactly_with_another_cache(tmp_path, monkeypatch, empty_the_cache, case):
    numbered(tmp_path / "set", 36, side=24, classes=6)
    whole = train(experiment_from(tmp_path, *CASES[case], "name=whole"))
    empty_the_cache()
    monkeypatch.setenv("RAYSR_CACHE_GB", "0.00001")
    broken = experiment_from(tmp_path, *CASES[case], "name=broken")
    assert train(broken, interrupt_at=3).status == "interrupted"
    assert_same_weights(train(broken).weights(), whole.weights())


def test_a_run_that_goes_on_with_two_workers_learns_the_same(tmp_path):
    numbered(tmp_path / "set", 36, side=24)
    whole = train(experiment_from(tmp_path, sr.TINY, HR, sr.SGD[0], "name=whole"))
    train(experiment_from(tmp_path, sr.TINY, HR, sr.SGD[0]), interrupt_at=3)
    wider = train(experiment_from(tmp_path, sr.TINY, HR, sr.SGD[0], "resources.workers=2"))
    assert_same_weights(wider.weights(), whole.weights(), atol=1e-6)


def test_a_continued_run_names_the_shard_that_changed(tmp_path):
    numbered(tmp_path / "set", 20)
    train(experiment_from(tmp_path, sr.TINY, HR), interrupt_at=3)
    numbered(tmp_path / "set", 19)
    with pytest.raises(InputError, match=r"data\.train: altered 00010\.tar"):
        train(experiment_from(tmp_path, sr.TINY, HR))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("key", ["val", "test"])
def test_a_scored_image_is_found_among_the_tiles(tmp_path, raysr_command, channels, key):
    write_set(tmp_path / "set", [Sample(f"p{n}", encoded(picture(9 * n, 64))) for n in range(9)], 3, tile=32)
    (tmp_path / "scored").mkdir()
    for number in (45, 46):
        Image.fromarray(picture(number * 5 - 180, 64)).save(tmp_path / f"scored/{number}.bmp")
    data = {"train": {"hr": "set", "patch": 16}, "channels": channels, key: {"mine": {"hr": "scored"}}}
    said = raysr_command("check", write_experiment(tmp_path, sr.TINY | {"data": data}), status=2).err
    assert re.search(r"shares 1 image.*45\.bmp is the same as .*set/00003\.tar:p5_t", said, re.DOTALL)


@pytest.mark.parametrize(
    ("values", "section"),
    [(sr.TINY, "hr"), (burst.TINY, "hr"), (GENERATIVE, "images"), (METRIC, "images")],
)
def test_shards_are_no_validation_set(tmp_path, values, section):
    numbered(tmp_path / "set", 12, classes=3)
    with pytest.raises(InputError, match=r"holds shards, which are only for `data\.train`"):
        train(experiment_from(tmp_path, values, f"data.val.mine={{{section}: set}}"))


@pytest.mark.parametrize("values", [GENERATIVE, METRIC])
def test_styles_of_whole_images_refuse_tiles(tmp_path, values):
    write_set(tmp_path / "set", [Sample("a", encoded(picture(0, 64)))], tile=32)
    with pytest.raises(InputError, match=r"holds 4 tiles.*--tile 0"):
        train(experiment_from(tmp_path, values))


def test_unpaired_sets_draw_each_side_from_its_own_place(tmp_path):
    samples = [Sample(f"{n}", encoded(picture(n)), encoded(picture(100 + n, 8))) for n in range(8)]
    write_set(tmp_path / "set", samples)
    section = TrainSetConfig(hr="set", lr="set", patch=16, unpaired=True)
    batch = section.open_training(scale=2, channels=3, seed=0, batch_size=4, held_out=()).batch(range(8))
    lr, hr = (batch[key][:, 0, 0, 0].tolist() for key in ("lr", "hr"))
    assert sorted(hr) == list(range(8)) == sorted(each - 100 for each in lr) and lr != [100 + n for n in hr]


def test_real_images_have_their_classes_and_are_scored_against_whatever_the_batch(tmp_path):
    numbered(tmp_path / "set", 100, side=8, classes=4)
    narrow, wide = (
        TrainingImages(
            experiment_from(tmp_path, GENERATIVE, "data.channels=3", f"train.batch_size={size}").config
        )
        for size in (4, 32)
    )
    batch = wide.batch(range(96))
    number = batch["image"][:, 0, 0, 0].mul(255).round().long()
    assert len(number.unique()) == 96 and torch.equal(number % 4, batch["label"])
    assert torch.equal(narrow.reference.images(range(60)), wide.reference.images(range(60)))
    assert len(narrow.reference.images(range(60)).unique(dim=0)) == 60


def test_balanced_batches_have_whole_groups_and_give_small_classes_their_share(tmp_path):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(7), [2, 4, 4, 6, 12, 20, 36])).tolist()
    write_set(
        tmp_path / "set", (Sample(f"{n}", encoded(picture(n, 8)), label=f"{c}") for n, c in enumerate(labels))
    )
    source = ClassBatches(experiment_from(tmp_path, METRIC, "data.channels=3").config)
    shares, groups = Counter(), set()
    for start in range(0, 1400, 8):
        batch = source.batch(range(start, start + 8))
        number, classes = batch["image"][:, 0, 0, 0].tolist(), batch["label"].tolist()
        assert classes == [labels[each] for each in number] and len(set(number)) == 8
        assert classes[::2] == classes[1::2] and len(set(classes)) == 4
        shares.update(classes)
        groups |= set(zip(number[::2], number[1::2], strict=True))
    assert all(160 < share < 240 for share in shares.values())
    assert len({each for group in groups for each in group}) == 84 and len(groups) > 150


def test_a_users_sampler_gets_the_label_of_every_image(tmp_path):
    numbered(tmp_path / "set", 24, side=8, classes=3)
    keys = (
        "data.channels=3",
        "data.train.per_class=null",
        f"data.sampler={{type: '{__name__}:second_class'}}",
    )
    batch = ClassBatches(experiment_from(tmp_path, METRIC, *keys).config).batch(range(8))
    assert sorted(batch["image"][:, 0, 0, 0].tolist()) == list(range(1, 24, 3))


def second_class(labels):
    return np.random.permutation(np.flatnonzero(labels == 1)).tolist()
