"""A tiny GAN experiment, and classes of a user's own for it to name."""

import torch
from torch import nn

from raysr.training.device.world import World
from raysr.training.setup import TrialSetup
from tests.harness import experiment_from

HERE = "tests.styles.generative.parts"
TINY = {
    "name": "tiny",
    "style": "generative",
    "data": {"train": {"type": f"{HERE}:Blots"}, "size": 8, "channels": 1},
    "conditional": True,
    "noise_size": 4,
    "n_dis": 2,
    "generator": {"type": "sngan", "num_feat": 3},
    "discriminator": {"type": "sngan", "num_feat": 8},  # with 3 its last ReLU is dead, and nothing learns
    "losses": {"adversarial": {"type": "hinge"}},
    "optimizers": {"generator": {"lr": 1e-2}, "discriminator": {"lr": 1e-2}},
    "train": {"steps": 4, "batch_size": 4, "ema": 0.5, "validate_every": 2, "log_every": 1},
    "scoring": {"extractor": {"type": "pixels", "size": 2}, "samples": 60},
}
PENALTY = "losses.penalty={type: gradient_penalty, weight: 10}"
SMALL_DATA = (
    "data.crop=random",
    "data.resize=10",
    "data.train.flip=true",
    "augment={prob: 0.5, adaptive: {images: 80}}",  # it moves by 0.2 after every second step
    "losses.r1={type: r1, weight: 0.1, every: 2}",
)
WITHOUT_BATCH_NORM = f"generator={{type: '{HERE}:Painter', num_feat: null}}"
# Unlike Adam, plain SGD shows a gradient of the wrong size.
SGD = ("optimizers.generator={type: sgd, lr: 0.2}", "optimizers.discriminator={type: sgd, lr: 0.02}")


def build(folder, *overrides):
    """The style and its batches, before step 1."""
    experiment = experiment_from(folder, TINY, *overrides)
    setup = TrialSetup.load(experiment, World(torch.device("cpu")), experiment.run_folder)
    return setup.build(), setup.stream(0, 0)


class Blots:
    classes = ("dark", "grey", "light")

    def __init__(self, count: int = 70, seed: int = 0):
        noise = torch.rand(count, 1, 8, 8, generator=torch.Generator().manual_seed(seed))
        self.labels = torch.arange(count) % 3
        self.images = (noise + self.labels[:, None, None, None]) / 3

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.images[index], self.labels[index]


class Painter(nn.Module):
    def __init__(self, noise_size, num_classes, side: int = 8):
        super().__init__()
        self.side = side
        self.linear = nn.Linear(noise_size, side * side)
        self.shift = nn.Embedding(num_classes, side * side)

    def forward(self, noise, labels):
        return (self.linear(noise) + self.shift(labels)).tanh().view(-1, 1, self.side, self.side)


class Classless(nn.Linear):
    def __init__(self, noise_size):
        super().__init__(noise_size, 64)


class RowMeans(nn.Module):
    """An extractor that counts the images it sees."""

    seen = 0
    gain = 1

    def forward(self, images):
        RowMeans.seen += len(images)
        return images.mean(3).flatten(1) * RowMeans.gain


class Brightness:
    def __call__(self, generated, real):
        return (generated.mean() - real.mean()).abs()
