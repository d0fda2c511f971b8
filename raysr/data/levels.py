"""The levels of 8- and 16-bit images: which tensors of a batch hold them, and what they mean."""

import torch

WHITE = {torch.uint8: 255, torch.uint16: 65535}
LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601

IMAGE_KEYS = ("lr", "hr", "ref", "image", "second_view", "burst")


def holds_levels(key: str, batch: torch.Tensor, to_float: str = "images") -> bool:
    """One channel alone could be a mask, so there only the key tells. `to_float` is `train.to_float`."""
    in_colour = batch.dim() > 3 and batch.shape[-3] == 3
    return batch.dtype in WHITE and (in_colour or key in IMAGE_KEYS or to_float == "all")


def as_float(image: torch.Tensor) -> torch.Tensor:
    """Integer levels become [0, 1]."""
    return image.float() if image.is_floating_point() else image.float() / torch.iinfo(image.dtype).max
