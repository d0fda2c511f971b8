"""Footage, and networks of a user's own, for the tests of clips."""

from fractions import Fraction

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F

from raysr.data.stream import BatchStream


def panning(seed, count, height=48, width=56):
    """The frames of one smooth random picture, which moves by a pixel a frame."""
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 6, (width + count) // 6, 3), np.uint8)
    scene = np.asarray(Image.fromarray(coarse).resize((width + count, height), Image.Resampling.BICUBIC))
    return [scene[:, shift : shift + width].copy() for shift in range(count)]


def write_frames(folder, frames, name="{:08d}.png", first=0):
    folder.mkdir(parents=True, exist_ok=True)
    for number, pixels in enumerate(frames, first):
        Image.fromarray(pixels).save(folder / name.format(number))
    return folder


def write_video(path, frames, codec="ffv1", pixel_format="bgr0", **options):
    """By default without loss."""
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, Fraction(25), options=options)
        stream.height, stream.width, stream.pix_fmt = *frames[0].shape[:2], pixel_format
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


def levels_of(source, count):
    """A batch as training gets it, as NTHWC levels of 8 bits."""
    (batch,) = next(BatchStream(source, batch_size=count))
    return {key: batch[key].mul(255).round().long().movedim(2, -1).numpy() for key in ("lr", "hr")}


def grainy(image):
    """Two choices, with noise between them."""
    noisy = image + (0.02 + 0.05 * torch.rand(())) * torch.randn_like(image)
    return noisy + 0.2 * torch.rand(1)


class Middle(nn.Module):
    def __init__(self, num_frame, scale):
        super().__init__()
        self.scale, self.conv = scale, nn.Conv2d(3 * num_frame, 3 * scale**2, 3, padding=1)

    def forward(self, clips):
        middle = F.interpolate(clips[:, clips.shape[1] // 2], scale_factor=self.scale, mode="bilinear")
        return middle + 0.1 * F.pixel_shuffle(self.conv(clips.flatten(1, 2)), self.scale)


class AllOfAWindow(Middle):
    def forward(self, clips):
        return torch.stack([Middle.forward(self, clips.roll(1 - frame, 1)) for frame in range(3)], dim=1)


class Recurrent(Middle):
    def __init__(self, scale):
        super().__init__(2, scale)

    def forward(self, clips):
        state, outputs = torch.zeros_like(clips[:, 0]), []
        for frame in clips.unbind(1):
            outputs.append(super().forward(torch.stack((state, frame), dim=1)))
            state = (state + frame) / 2
        return torch.stack(outputs, dim=1)
