"""What a style or a callback may give as a picture."""

import re

import torch
from torch import Tensor

from raysr.data.images.sheets import grid
from raysr.errors import InputError

_SMALLEST_SIDE = 48


def as_picture(name: str, image: object) -> Tensor:
    """One CHW image, from that or from a batch of them. `name` becomes a folder."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w\-. ]*", name):
        raise InputError(f"{name!r} cannot name a picture. Use letters, digits, '_' and '-'.")
    if not (isinstance(image, Tensor) and is_image(image)):
        given = f"of shape {list(image.shape)}" if isinstance(image, Tensor) else f"a {type(image).__name__}"
        raise InputError(
            f"the picture '{name}' is {given}. Give a CHW or NCHW tensor in [0, 1], with 1 or 3 channels."
        )
    levels = image.detach() / 255 if image.dtype == torch.uint8 else image.detach()
    return levels if image.dim() == 3 else grid(levels, smallest=_SMALLEST_SIDE)


def is_image(tensor: Tensor) -> bool:
    """Whether it is one CHW image, or a batch of them."""
    return tensor.dim() in (3, 4) and tensor.shape[-3] in (1, 3) and tensor.numel() > 0
