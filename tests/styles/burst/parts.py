"""A tiny burst experiment, folders in the benchmarks' layouts, and classes of a user's own."""

import pickle

import cv2
import numpy as np
import torch
from skimage import data
from torch import nn
from torch.nn import functional

from raysr.styles.burst.data.synthesis import Synthesis, SynthesisConfig

TINY = {
    "name": "tiny",
    "style": "burst",
    "scale": 2,
    "data": {
        "frames": 3,
        "synthesis": {"max_shift": 4},
        "train": {"hr": "builtin:photos/train", "patch": 32},
        "val": {"photos": {"hr": "builtin:photos/val", "patch": 32}},
    },
    "generator": {"type": "burstnet", "num_feat": 4, "num_group": 1, "num_block": 1},
    "losses": {"pixel": {"type": "mse"}},
    "optimizers": {"generator": {"type": "adam", "lr": 1e-3}},
    "scoring": {"boundary_ignore": 4},
    "train": {"steps": 6, "batch_size": 4, "ema": 0.5, "validate_every": 3, "log_every": 1},
}
# Unlike Adam, plain SGD shows a gradient of the wrong size.
SGD = "optimizers.generator={type: sgd, lr: 20}"
ASTRONAUT = torch.from_numpy(data.astronaut()).permute(2, 0, 1) / 255


def make_burst(photo, *, frames=3, scale=4, seed=0, position=0, **settings):
    """The draws and the result for a CHW photograph that includes its border."""
    synthesis = Synthesis(SynthesisConfig(**settings), frames, scale)
    height, width = (side - 2 * synthesis.border for side in photo.shape[-2:])
    draws = synthesis.draw(seed, position, height, width)
    made = synthesis.render(photo[None], {key: value[None] for key, value in draws.items()})
    return draws | {key: value[0] for key, value in made.items()}


def write_planes(path, levels):
    """As the benchmarks' authors did: straight to OpenCV, with no colour conversion."""
    path.parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), levels.round().permute(1, 2, 0).numpy().astype(np.uint16, order="C"))


def _astronaut_burst(index, frames):
    photo = ASTRONAUT[:, 60:196, 140 + 20 * index : 276 + 20 * index]
    return make_burst(photo, frames=frames, position=index, max_shift=4, noise=False)


def write_synthetic_burst(root, count=2, frames=4):
    bursts = [_astronaut_burst(index, frames) for index in range(count)]
    for index, made in enumerate(bursts):
        for frame, planes in enumerate(made["burst"]):
            write_planes(root / f"bursts/{index:04d}/im_raw_{frame:02d}.png", planes * 2**14)
        write_planes(root / f"gt/{index:04d}/im_rgb.png", made["hr"] * 2**14)
        red, green, blue = made["gains"].tolist()
        about = {"rgb2cam": made["rgb2cam"], "rgb_gain": green, "red_gain": red / green}
        (root / f"gt/{index:04d}/meta_info.pkl").write_bytes(
            pickle.dumps(about | {"blue_gain": blue / green})
        )
    return bursts


class Ratio:
    """As ExifRead 2 pickles a fraction."""

    def __init__(self, num, den):
        self.num, self.den = num, den


class IfdTag:
    def __init__(self, value):
        self.printable, self.values = "?", [value]


def _exif(section, seconds, iso, f_number):
    values = {"ExposureTime": Ratio(*seconds), "ISOSpeedRatings": iso, "FNumber": Ratio(*f_number)}
    return {f"{section} {name}": IfdTag(value) for name, value in values.items()}


def write_burstsr(root, count=2, frames=4, shift=0, tint=(1.0, 1.0, 1.0)):
    """The phone gets 1/100 x 400 / 2^2 = 1 of light, and the DSLR 1/25 x 200 / 4^2 = 0.5."""
    bursts = [_astronaut_burst(index, frames) for index in range(count)]
    phone = {"black_level": [60, 62, 64, 66], "exif_data": _exif("Image", (1, 100), 400, (20, 10))}
    dslr = {
        "black_level": np.array([2000, 2040, 2041, 2080]),
        "cam_wb": [2150.0, 1024.0, 1024.0, 1740.0],
        "exif_data": _exif("EXIF", (1, 25), 200, (4, 1)),
    }
    for index, made in enumerate(bursts):
        folder = root / f"{index:04d}_0000"
        for frame, planes in enumerate(made["burst"]):
            black = torch.tensor(phone["black_level"]).view(4, 1, 1)
            write_planes(folder / f"samsung_{frame:02d}/im_raw.png", planes * 1023 + black)
            (folder / f"samsung_{frame:02d}/meta_info.pkl").write_bytes(pickle.dumps(phone))
        seen = made["hr"].roll(shift, dims=-1) * torch.tensor(tint).view(3, 1, 1)
        write_planes(
            folder / "canon/im_raw.png", seen * 16383 / 2 + torch.tensor([[[2000]], [[2040]], [[2080]]])
        )
        (folder / "canon/meta_info.pkl").write_bytes(pickle.dumps(dslr))
    return bursts


class RedBursts:
    """Noisy bursts of a flat red scene, drawn from the global generator."""

    def __init__(self, count: int = 3, frames: int = 3, planes: int = 4, width: int = 8, factor: int = 4):
        self.count, self.shape, self.size = count, (frames, planes, 8, width), (8 * factor, width * factor)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        burst, hr = torch.rand(self.shape) / 50, torch.zeros(3, *self.size)
        burst[:, 0] += 0.5
        hr[0] = 0.5
        return {"burst": burst, "hr": hr}


class Stacker(nn.Module):
    """Takes a fixed number of frames and gives a second output. Runs out of memory above `widest`."""

    def __init__(self, scale: int, frames: int, widest: int = 1000, factor: int = 2):
        super().__init__()
        self.conv = nn.Conv2d(4 * frames, 3 * (factor * scale) ** 2, 3, padding=1)
        self.factor, self.widest = factor * scale, widest

    def forward(self, burst):
        if burst.shape[-1] > self.widest:
            raise torch.OutOfMemoryError("out of memory")
        return functional.pixel_shuffle(self.conv(burst.flatten(1, 2)), self.factor), "something else"


def constant_loss():
    return lambda output, target: output.sum() * 0 + 3
