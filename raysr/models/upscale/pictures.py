"""Running a network on a picture whose channels need not be the network's."""

import itertools

import numpy as np
import torch
from torch import Tensor

from raysr.data.images.codec import Picture, to_float
from raysr.data.images.resize import resize_bicubic
from raysr.networks.clips import ClipForm, run_on_frames
from raysr.networks.tiling import Enlargement, Network, require_scale


class PictureNetwork:
    """A network of `channels` channels. A picture keeps its own channels, depth and appearance."""

    def __init__(self, network: Network, *, scale: int, channels: int, device: torch.device) -> None:
        self._network, self._scale, self._channels, self._device = network, scale, channels, device

    def enlargement(self, picture: Picture) -> Enlargement:
        pixels = picture.pixels
        height, width, planes = pixels.shape
        form = (height, width), self._scale, planes, pixels.dtype
        if planes in (2, 4):
            return Enlargement(*form, lambda *part: self._with_alpha(pixels[part]), None, picture.appearance)
        return Enlargement(*form, lambda *part: _tensor(pixels[part]), self._on_levels, picture.appearance)

    def _on_levels(self, levels: Tensor) -> Tensor:
        """NHWC levels become floats on the device, since they are a quarter of the bytes to send there."""
        images = levels.to(self._device).permute(0, 3, 1, 2).float().div_(torch.iinfo(levels.dtype).max)
        if images.shape[1] == self._channels:
            return self._network(images)
        if self._channels == 3:
            return self._network(images.repeat(1, 3, 1, 1)).mean(dim=1, keepdim=True)
        return torch.cat([self._network(plane) for plane in images.split(1, dim=1)], dim=1)

    def _with_alpha(self, pixels: np.ndarray) -> Tensor:
        output = self._on_levels(_tensor(fill_hidden(pixels))[None])[0]
        # A network would leave opaque parts not quite opaque, and give a mask the texture of a photograph.
        plain = resize_bicubic(to_float(pixels).to(self._device), self._scale)
        require_scale(output, pixels.shape[:2], self._scale)
        invisible = plain[-1:] * np.iinfo(pixels.dtype).max < 0.5  # which keeps the colour that it had
        return torch.cat((torch.where(invisible, plain[:-1], output), plain[-1:]))


def _tensor(pixels: np.ndarray) -> Tensor:
    return torch.from_numpy(pixels.copy())  # torch takes no array that is flipped or read-only


def fill_hidden(pixels: np.ndarray) -> np.ndarray:
    """The colours, with the nearest visible one wherever alpha is 0. The hidden one would leave a rim."""
    from scipy.ndimage import distance_transform_edt

    hidden = pixels[..., -1] == 0
    if hidden.any() and not hidden.all():
        pixels = pixels[*distance_transform_edt(hidden, return_distances=False, return_indices=True)]
    return pixels[..., :-1]


def on_stills(network: Network, form: ClipForm) -> Network:
    """A network of clips as one of images, each of which is a clip in which nothing moves."""

    def run(frames: list[Tensor]) -> Tensor:
        output = network(torch.stack(frames, dim=1))
        return output if form.gives_middle else output.transpose(0, 1)

    return lambda images: next(run_on_frames(run, [images], form))


def self_ensemble(network: Network) -> Network:
    """The mean of the network's outputs for the image's eight flips and turns, each turned back."""

    def run(image: Tensor) -> Tensor:
        total = None
        for flips, transposed in itertools.product(([], [-1], [-2], [-2, -1]), (False, True)):
            flipped = image.flip(flips)
            output = network(flipped.mT.contiguous()).mT if transposed else network(flipped)
            total = output.flip(flips) if total is None else total.add_(output.flip(flips))
        assert total is not None
        return total / 8

    return run
