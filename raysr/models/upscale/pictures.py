"""Running a network on a picture whose channels need not be the network's."""

import itertools

import numpy as np
import torch
from torch import Tensor

from raysr.data.images.codec import Picture, to_float
from raysr.data.images.resize import resize_bicubic
from raysr.networks.tiling import Enlargement, Network


def enlarging(
    picture: Picture, network: Network, *, scale: int, channels: int, device: torch.device
) -> Enlargement:
    """The picture through a network of `channels` channels. It keeps its own channels, depth and profile."""
    height, width, planes = picture.pixels.shape
    colours = 1 if planes < 3 else 3

    def render(rows: slice, columns: slice) -> Tensor:
        pixels = picture.pixels[rows, columns]
        if planes == colours:
            return _run_on_colours(network, channels, to_float(pixels).to(device))
        output = _run_on_colours(network, channels, to_float(_fill_hidden(pixels)).to(device))
        # A network would leave opaque parts not quite opaque, and give a mask the texture of a photograph.
        plain = resize_bicubic(to_float(pixels).to(device), scale)
        invisible = plain[colours:] * np.iinfo(pixels.dtype).max < 0.5  # which keeps the colour that it had
        return torch.cat((torch.where(invisible, plain[:colours], output), plain[colours:]))

    return Enlargement((height, width), scale, planes, picture.pixels.dtype, render, picture.profile)


def _fill_hidden(pixels: np.ndarray) -> np.ndarray:
    """The colours, with the nearest visible one wherever alpha is 0. The hidden one would leave a rim."""
    from scipy.ndimage import distance_transform_edt

    hidden = pixels[..., -1] == 0
    if hidden.any() and not hidden.all():
        pixels = pixels[*distance_transform_edt(hidden, return_distances=False, return_indices=True)]
    return pixels[..., :-1]


def _run_on_colours(network: Network, channels: int, image: Tensor) -> Tensor:
    if len(image) == channels:
        return network(image[None])[0]
    if channels == 3:
        return network(image.repeat(3, 1, 1)[None])[0].mean(dim=0, keepdim=True)
    return torch.cat([network(plane[None, None])[0] for plane in image])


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
