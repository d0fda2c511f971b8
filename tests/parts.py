"""A tiny experiment, and classes of a user's own for files to name."""

import multiprocessing
import os
import signal
import time
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

TINY = {
    "name": "tiny",
    "scale": 2,
    "data": {
        "train": {"hr": "builtin:photos/train", "patch": 16},
        "val": {"own": {"type": "tests.parts:Gradients"}},
    },
    "generator": {"type": "compact", "num_feat": 4, "num_conv": 1},
    "losses": {"pixel": {"type": "mse"}},
    "optimizers": {"generator": {"type": "adam", "lr": 1e-3}},
    "train": {"steps": 8, "batch_size": 4, "ema": 0.5, "validate_every": 4, "log_every": 1},
}
ADVERSARIAL = (
    "discriminator={type: unet, num_feat: 2}",
    "losses.adversarial={type: vanilla, weight: 0.1, after: 3}",
)
# Unlike Adam, plain SGD shows a gradient of the wrong size.
SGD = ("optimizers.generator={type: sgd, lr: 0.5}", "optimizers.discriminator={type: sgd, lr: 0.1}")


class Gradients:
    """Three smooth images, each of another size."""

    def __init__(self, count: int = 3):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        coarse = torch.rand(1, 3, 4, 4, generator=torch.Generator().manual_seed(index))
        hr = functional.interpolate(coarse, size=(24 + 2 * index, 32), mode="bilinear")
        return {"lr": functional.avg_pool2d(hr, 2)[0], "hr": hr[0]}


class Upscaler(nn.Module):
    """With a layer that is never used, and optionally dropout and batch norm."""

    def __init__(self, upscale: int, dropout: float = 0.0, norm: bool = False):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 3 * upscale**2, 3, padding=1),
            nn.BatchNorm2d(3 * upscale**2) if norm else nn.Identity(),
            nn.Dropout(dropout),
            nn.PixelShuffle(upscale),
        )
        self.unused = nn.Linear(2, 2)

    def forward(self, image):
        return self.body(image)


class Held(Upscaler):
    """Crawls from its `at`-th training pass on for as long as the file `hold` exists, so a test can act."""

    def __init__(self, upscale: int, hold: str, at: int = 6, dropout: float = 0.1):
        super().__init__(upscale, dropout)
        self.hold, self.at, self.passes = Path(hold), at, 0

    def forward(self, image):
        self.passes += self.training
        if self.training and self.passes >= self.at and self.hold.exists():
            rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
            if not (named := self.hold.with_suffix(f".rank{rank}")).exists():
                named.write_text(str(os.getpid()))
            else:
                self.hold.with_suffix(".reached").touch()
            time.sleep(0.5)
        return self.body(image)


class Faulty(Upscaler):
    """Misbehaves at its `at`-th training pass; with a `once` file, only until that file exists."""

    def __init__(self, upscale: int, fault: str = "none", at: int = 5, rank: int = 0, once: str = ""):
        super().__init__(upscale, norm=True)
        self.fault, self.at, self.rank, self.once = fault, at, rank, once
        self.passes = 0

    def forward(self, image):
        self.passes += self.training
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        due = self.training and self.passes == self.at and rank == self.rank
        if self.fault == "nan_forever" and self.passes >= self.at:
            image = image * torch.nan
        if not due or (self.once and Path(self.once).exists()):
            return self.body(image)
        if self.once:
            Path(self.once).touch()
        if self.fault == "raise":
            raise ArithmeticError("the network's own complaint")
        if self.fault == "memory":
            torch.empty(2**60, dtype=torch.uint8)
        if self.fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "accelerator":
            raise torch.AcceleratorError("CUDA error: unspecified launch failure")
        if self.fault == "loader":
            os.kill(multiprocessing.active_children()[-1].pid, signal.SIGKILL)
        if self.fault == "inf":
            return self.body(image) + torch.inf
        return self.body(image * torch.nan if self.fault == "nan" else image)
