"""A tiny graph, and classes of a user's own for it to name."""

import torch
from torch import nn
from torch.nn import functional

from raysr.styles.graph.context import Context
from raysr.training.device.world import World
from raysr.training.loop import take_step
from raysr.training.setup import TrialSetup
from tests.parts import TINY

OWN = "tests.styles.graph.parts"
GRAPH = {
    "name": "tiny",
    "style": "graph",
    "scale": 2,
    "data": TINY["data"],
    "generators": {
        "denoiser": {"type": "compact", "upscale": 1, "num_feat": 4, "num_conv": 0},
        "upscaler": {"type": "compact", "num_feat": 4, "num_conv": 0},
    },
    "discriminators": {"critic": {"type": f"{OWN}:Critic"}},
    "steps": {
        "restore": {
            "trains": ["denoiser", "upscaler"],
            "injectors": {
                "noisy": {"type": "add_noise", "in": "lq", "scale": 0.1},
                "clean": {"type": "generator", "generator": "denoiser", "in": "noisy"},
                "sr": {"type": "generator", "generator": "upscaler", "in": "clean"},
            },
            "losses": {
                "pixel": {"type": "mse", "fake": "sr"},
                "gan": {"type": "generator_gan", "discriminator": "critic", "fake": "sr", "after": 3},
            },
        },
        "judge": {
            "trains": "critic",
            "after": 2,
            "losses": {"gan": {"type": "discriminator_gan", "discriminator": "critic", "fake": "sr"}},
        },
    },
    # Unlike Adam, plain SGD shows a gradient of the wrong size.
    "optimizers": {name: {"type": "sgd", "lr": 0.1} for name in ("denoiser", "upscaler", "critic")},
    "evaluate": {"key": "sr"},
    "train": {"steps": 8, "batch_size": 4, "ema": 0.5, "validate_every": 4, "log_every": 1},
}
# Everything that draws random numbers or keeps state, and one network that two steps train.
EVERYTHING = (
    "steps.restore.losses.gan.noise=0.05",
    "steps.restore.losses.turned={type: geometric, generator: upscaler, in: clean, real: sr, every: 2}",
    "steps.judge.losses.gan.gradient_penalty=0.01",
    "steps.judge.losses.gan.min_loss=0.3",
    "steps.polish={trains: [upscaler, denoiser], every: 3}",
    "steps.polish.injectors={again: {type: generator, generator: upscaler, in: lq}}",
    "steps.polish.losses={pixel: {type: mse, fake: again}}",
    # At step 3 this step leaves the denoiser without a gradient, just after the first step gave it one.
    "steps.polish.injectors.kept={type: generator, generator: denoiser, in: lq}",
    "steps.polish.losses.faithful={type: mse, fake: kept, real: lq, after: 4}",
    "optimizers.denoiser.weight_decay=0.1",
    "pictures=[noisy]",
)


def context_of(state=None, networks=None, *, step=1, positions=(0, 1), training=True):
    return Context(state or {}, networks or {}, step, 0, positions, training)


def style_and_stepper(experiment):
    setup = TrialSetup.load(experiment, World(torch.device("cpu")), experiment.run_folder)
    style, batches = setup.build(), setup.stream(0, 0)
    return style, lambda step: take_step(style, step, batches)


class Critic(nn.Sequential):
    def __init__(self, num_in_ch: int):
        super().__init__(nn.Conv2d(num_in_ch, 4, 3, stride=2), nn.Tanh(), nn.Conv2d(4, 1, 3))


class Hooked(nn.Module):
    """Brightens with the step, has parameters that must not be trained, and spoils its input."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))
        self.fixed = nn.Parameter(torch.ones(()))
        self.fixed.DO_NOT_TRAIN = True
        self.count = nn.Parameter(torch.tensor(3), requires_grad=False)
        self.offset = 0.0

    def update_for_step(self, step, folder):
        self.offset = step / 100

    def get_debug_values(self, step):
        return {"offset": self.offset, "gain": self.gain}

    def forward(self, image):
        return image.add_(self.offset) * self.gain * self.fixed


class Split:
    def __init__(self, share: float = 0.25):
        self.share = share

    def __call__(self, image, step):
        return image * self.share, image * (1 - self.share) + step


class Roughness:
    def __call__(self, image):
        return image.diff(dim=-1).abs().mean()


class Masked:
    """Items with a `ref` and a `mask` of their own."""

    def __len__(self):
        return 8

    def __getitem__(self, index):
        hr = torch.rand(3, 16, 16)
        extras = {"ref": torch.full((3, 16, 16), 0.25), "mask": torch.full((1, 8, 8), 0.75)}
        return {"lr": functional.avg_pool2d(hr, 2), "hr": hr, **extras}
