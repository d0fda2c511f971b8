"""A tiny experiment, and parts that stand for a user's own."""

import numpy as np
import torch
from PIL import Image
from torch import nn

from raysr.styles.metric.collectors import Collector, OwnBatch
from raysr.training.device.world import World
from raysr.training.setup import TrialSetup

HERE = "tests.styles.metric.parts"

# Three steps are an epoch.
TINY = {
    "style": "metric",
    "data": {
        "train": {"type": f"{HERE}:Blots", "per_class": 2},
        "val": {"own": {"type": f"{HERE}:Blots", "first_class": 6, "count": 12}},
        "size": 8,
        "channels": 1,
    },
    "trunk": {"type": "conv", "num_feat": 4, "num_block": 1},
    "embedder": {"dim": 6},
    "losses": {"main": {"type": "multi_similarity"}},
    "train": {"steps": 8, "batch_size": 8, "validate_every": 4, "log_every": 1},
}

COLLECTORS = {
    name: (f"collectors.columns={collector}", f"losses.main={{collector: columns, {loss}}}", *more)
    for name, (collector, loss, *more) in {
        "batch": ("{type: batch}", "type: margin, selector: pick", "selectors.pick=distance_weighted"),
        "proxy": ("{type: proxy, centers: 2, regularize: 0.2}", "type: proxy_anchor, weight: 0.1"),
        "memory_bank": (
            "{type: memory_bank, size: 18}",
            "type: triplet, selector: pick",
            "selectors.pick=hard",
        ),
        "moco": ("{type: moco, size: 18, momentum: 0.8}", "type: cross_entropy, temperature: 0.5"),
        "global_proxy": ("{type: global_proxy, centers: 2}", "type: proxy, gamma: 2"),
    }.items()
}
# One experiment whose losses use them all.
EVERY_COLLECTOR = (
    "collectors={proxies: proxy, bank: {type: memory_bank, size: 18}, fitted: global_proxy}",
    "collectors.queue={type: moco, size: 18, momentum: 0.8}",
    "losses.a={type: proxy_anchor, collector: proxies, weight: 0.1}",
    "losses.b={type: contrastive, collector: bank}",
    "losses.c={type: proxy, collector: fitted, gamma: 2}",
    "losses.d={type: cross_entropy, collector: queue, temperature: 0.5}",
    "train.ema=0.9",
    "train.accumulate=2",
)
# Batch statistics depend on the split, and unlike Adam, plain SGD shows a gradient of the wrong size.
SPLITTABLE = (
    "trunk.freeze=batchnorm",
    "optimizers.trunk={type: sgd, lr: 0.05}",
    "optimizers.embedder={type: sgd, lr: 0.05}",
)


class Blots:
    """A pattern for each class, under noise from the global generator."""

    def __init__(self, first_class: int = 0, count: int = 24, white: float = 1.0):
        self.first_class, self.count, self.white = first_class, count, white

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        label = self.first_class + index // 4
        pattern = torch.rand(1, 8, 8, generator=torch.Generator().manual_seed(label))
        return self.white * (pattern + torch.rand(1, 8, 8)) / 2, label


class DropoutTrunk(nn.Sequential):
    def __init__(self, num_in_ch, flatten: bool = True):
        super().__init__(nn.Conv2d(num_in_ch, 3, 3), nn.BatchNorm2d(3), nn.Dropout(0.2))
        self.append(nn.Flatten() if flatten else nn.Identity())


class ScaledPull(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, comparison):
        return self.scale * comparison.distances[comparison.positive].mean()


class FirstPairs:
    def __call__(self, comparison):
        return tuple(indices[:3] for indices in comparison.pairs())


class OwnCollector(Collector):
    def forward(self, batch):
        return OwnBatch()(batch)

    def penalty(self):
        return torch.tensor(0.25)


class Pictures:
    """PIL images of several sizes and modes, each with the number of its camera."""

    def __init__(self, count: int = 24):
        self.targets = [index // 4 for index in range(count)]

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, index):
        pixels = np.random.default_rng(index).integers(0, 256, (12 + index % 3, 15, 3), dtype=np.uint8)
        image = Image.fromarray(pixels).convert(("RGB", "L", "P")[index % 3])
        return {"image": image, "label": self.targets[index], "camera": index % 3, "file": f"{index}.png"}


class OtherCameras:
    """Pulls together only the positive pairs that two cameras took."""

    def __init__(self, key: str = "camera", name: str = "cameras/pairs"):
        self.key, self.name = key, name

    def __call__(self, comparison):
        cameras = comparison.extras[self.key]
        pairs = comparison.positive & (cameras[:, None] != cameras)
        comparison.log(self.name, pairs.sum())
        return (comparison.distances * pairs).sum()


class LoggingCollector(Collector):
    def forward(self, batch):
        batch.log("camera", batch.extras["camera"].float())
        assert batch.extras.get("weather") is None
        return OwnBatch()(batch)


def rows(embeddings, labels):
    return len(embeddings)


def listed_batches(batches):
    return batches


def unseeded_order(labels):
    return np.random.default_rng().permutation(len(labels))


def one_camera_a_batch(extras, batch_size):
    for camera in np.random.permutation(3):
        yield np.random.permutation(np.flatnonzero(extras["camera"] == camera))[:batch_size]


def write_classes(folder, classes, images=4, seed=0):
    random = np.random.default_rng(seed)
    for name in classes:
        (folder / name).mkdir(parents=True)
        pattern = random.integers(0, 128, (12, 15))
        for number in range(images):
            pixels = pattern + random.integers(0, 128, pattern.shape)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.png")
    return folder


def folder_data(folder):
    """Overrides that put augmented folders in place of the datasets."""
    train, val = write_classes(folder / "train", "abcdef"), write_classes(folder / "val", "xyz", seed=1)
    return (
        f"data.train={{images: {train}, per_class: 2, crop: 0.5, flip: true, rotate: 10}}",
        f"data.val.own={{images: {val}}}",
        "data.resize=10",
    )


def built(experiment):
    """The style and its batches, without the loop."""
    setup = TrialSetup.load(experiment, World(torch.device("cpu")), experiment.run_folder)
    return setup.build(), setup.stream(0, 0)
