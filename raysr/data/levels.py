"""Which tensors of a batch are images, whose 8- or 16-bit levels become floats in [0, 1]."""

import torch

WHITE = {torch.uint8: 255, torch.uint16: 65535}

IMAGE_KEYS = ("lr", "hr", "ref", "image", "second_view", "burst")


def holds_levels(key: str, batch: torch.Tensor, to_float: str = "images") -> bool:
    """One channel alone could be a mask, so there only the key tells. `to_float` is `train.to_float`."""
    in_colour = batch.dim() > 3 and batch.shape[-3] == 3
    return batch.dtype in WHITE and (in_colour or key in IMAGE_KEYS or to_float == "all")


def as_float(image: torch.Tensor) -> torch.Tensor:
    """Integer levels become [0, 1]."""
    return image.float() if image.is_floating_point() else image.float() / torch.iinfo(image.dtype).max
