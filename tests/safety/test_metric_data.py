"""`metric` learns from the labels that a dataset gives, augments it, and finds its losses their pairs."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import ImageFolder

import raysr
from raysr.errors import InputError
from tests.harness import write_experiment
from tests.styles.metric.parts import TINY, write_classes

HERE = "tests.safety.test_metric_data"


def halved(root):
    return ImageFolder(root, target_transform=lambda label: label // 2)


class Halving(ImageFolder):
    def __init__(self, root):
        super().__init__(root)

    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return image, label // 2


class Ramps:
    """Each image is brighter on the right. It takes any argument, as wrappers do."""

    def __init__(self, classes=40, **kwargs):
        self.targets = [index // 4 for index in range(4 * classes)]

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, index):
        return Image.fromarray(np.tile(np.arange(8, dtype=np.uint8) * 30, (8, 1))), self.targets[index]


class Cropping(Ramps):
    def __init__(self, crop=0, **kwargs):
        super().__init__()


class Watching(torch.nn.Linear):
    images = []  # noqa: RUF012

    def __init__(self):
        super().__init__(64, 4)

    def forward(self, images):
        Watching.images += list(images)
        return super().forward(images.flatten(1))


class Counting:
    """Notes how many images of its class each image of a batch finds."""

    found = []  # noqa: RUF012

    def __call__(self, comparison):
        Counting.found += comparison.positive.sum(1).tolist()
        return comparison.distances.mean()


@pytest.fixture
def file(tmp_path):
    return lambda **train: write_experiment(tmp_path, TINY | {"data": TINY["data"] | {"train": train}})


def run(raysr_command, file, *overrides):
    raysr_command("train", file, "--local", "tracking=false", "train.steps=3", *overrides)


@pytest.mark.parametrize("dataset", ["halved", "Halving"])
def test_classes_are_those_of_a_datasets_items(raysr_command, tmp_path, file, dataset):
    root = str(write_classes(tmp_path / "images", "abcdef"))
    named = file(type=f"{HERE}:{dataset}", root=root)
    assert "data.train: 24 images of 3 classes" in raysr_command("check", named).out
    assert "24 images of 6 classes" in raysr_command("check", named, "data.train.raw_targets=true").out


@pytest.mark.parametrize("forwarded", [False, True])
def test_a_dataset_with_kwargs_is_augmented(raysr_command, file, forwarded):
    Watching.images.clear()
    named = file(type=f"{HERE}:Ramps", flip=True, forward_augmentation=forwarded)
    run(
        raysr_command,
        named,
        f"trunk={{type: '{HERE}:Watching', num_feat: null, num_block: null}}",
        "data.val=null",
    )
    mirrored = [bool(image[0, 0, 0] > image[0, 0, -1]) for image in Watching.images if image.any()]
    assert np.mean(mirrored) == pytest.approx(0 if forwarded else 0.5, abs=0.3 * (not forwarded))


def test_an_augmentation_never_vanishes_in_kwargs(file):
    with pytest.raises(InputError, match=r"data\.train\.flip: .*would vanish"):
        raysr.load(file(type=f"{HERE}:Cropping", crop=64, flip=True))


@pytest.mark.parametrize(
    ("overrides", "others"),
    [([], 3), (["train.batch_size=9"], 2), (["train.batch_size=12", "train.accumulate=2"], 2)],
)
def test_each_image_finds_others_of_its_class_by_default(raysr_command, file, overrides, others):
    Counting.found.clear()
    run(raysr_command, file(type=f"{HERE}:Ramps"), f"losses.own={HERE}:Counting", *overrides)
    assert set(Counting.found) == {others}


@pytest.mark.parametrize(
    ("overrides", "grouped"),
    [
        ([], True),
        (["collectors.bank=memory_bank", "losses.main.collector=bank"], True),
        (["losses.main.type=SupConLoss"], True),
        (["data.train.per_class=false"], False),
        (["data.train.classes=2", "train.batch_size=16"], False),
        (["collectors.proxies=proxy", "losses.main={type: proxy, collector: proxies}"], False),
    ],
)
def test_batches_are_grouped_only_where_pairs_would_lack(raysr_command, file, overrides, grouped):
    printed = raysr_command("check", file(type=f"{HERE}:Ramps"), *overrides).out
    assert ("groups of 4 images" in printed) == grouped


def test_a_batch_that_cannot_be_grouped_is_refused(raysr_command, file):
    refusal = raysr_command("check", file(type=f"{HERE}:Ramps"), "train.batch_size=7", status=2).err
    assert "train.batch_size: losses.main needs positive pairs" in refusal
