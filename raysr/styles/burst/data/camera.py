"""A random camera: from a photograph back to what its sensor saw (Brooks et al. 2019), and forward again."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_XYZ_TO_CAMERAS = np.array(
    [
        [[1.0234, -0.2969, -0.2266], [-0.5625, 1.6328, -0.0469], [-0.0703, 0.2188, 0.6406]],
        [[0.4913, -0.0541, -0.0202], [-0.613, 1.3513, 0.2906], [-0.1564, 0.2151, 0.7183]],
        [[0.838, -0.263, -0.0639], [-0.2887, 1.0725, 0.2496], [-0.0627, 0.1427, 0.5438]],
        [[0.6596, -0.2079, -0.0562], [-0.4782, 1.3016, 0.1933], [-0.097, 0.1581, 0.5181]],
    ]
)
_RGB_TO_XYZ = np.array(
    [[0.4124564, 0.3575761, 0.1804375], [0.2126729, 0.7151522, 0.0721750], [0.0193339, 0.1191920, 0.9503041]]
)
_GAMMA = 2.2
_DARKEST = 1e-8
_HIGHLIGHT = 0.9


class Camera(NamedTuple):
    """One camera's colours, or with a leading dimension a batch's."""

    rgb2cam: Tensor
    """The 3x3 map from linear sRGB to the sensor's colours."""
    gains: Tensor
    """What red, green and blue are multiplied by to balance and brighten them."""


def sensor_matrix(xyz2cam: np.ndarray) -> Tensor:
    """`rgb2cam` for a sensor with this map from XYZ. It keeps white."""
    rgb2cam = xyz2cam @ _RGB_TO_XYZ
    return torch.from_numpy(rgb2cam / rgb2cam.sum(axis=1, keepdims=True)).float()


def draw_camera(random: np.random.Generator) -> Camera:
    rgb2cam = sensor_matrix(np.tensordot(random.random(len(_XYZ_TO_CAMERAS)), _XYZ_TO_CAMERAS, 1))
    gains = np.array([random.uniform(1.9, 2.4), 1, random.uniform(1.5, 1.9)]) / random.normal(0.8, 0.1)
    return Camera(rgb2cam, torch.from_numpy(gains).float())


def draw_noise_levels(random: np.random.Generator) -> tuple[float, float]:
    """`shot` and `read`: a sample of value x gets noise of variance shot * x + read."""
    log_shot = random.uniform(math.log(1e-4), math.log(0.012))
    return math.exp(log_shot), math.exp(2.18 * log_shot + 1.2 + random.normal(0, 0.26))


def to_sensor(photo: Tensor, camera: Camera) -> Tensor:
    """An sRGB `[..., 3, H, W]` in [0, 1] as linear sensor values."""
    # Every training pixel passes through here: hence in place, and log and exp for the slower `pow`.
    untoned = photo.clamp(0, 1).mul_(-2).add_(1).asin_().div_(-3).sin_().add_(0.5)
    colours = _mix(camera.rgb2cam, untoned.clamp_(min=_DARKEST).log_().mul_(_GAMMA).exp_())
    dimming = camera.gains.reciprocal()[..., None, None]
    # Highlights are not dimmed, or no synthetic image would ever saturate.
    highlight = ((colours.mean(dim=-3, keepdim=True) - _HIGHLIGHT).clamp(min=0) / (1 - _HIGHLIGHT)) ** 2
    factors = (highlight * (1 - dimming).clamp(min=0)).add_(dimming)
    return colours.mul_(factors).clamp_(0, 1)


def to_srgb(linear: Tensor, camera: Camera) -> Tensor:
    """Linear sensor values `[..., 3, H, W]` as a picture."""
    balanced = (linear * camera.gains.to(linear)[..., None, None]).clamp(0, 1)
    colours = _mix(torch.linalg.inv(camera.rgb2cam).to(linear), balanced)
    encoded = colours.clamp(_DARKEST, 1) ** (1 / _GAMMA)
    return (3 * encoded**2 - 2 * encoded**3).clamp(0, 1)


def auto_exposure(linear: Tensor, white_balance: Tensor) -> Camera:
    """For a camera whose colours are unknown: one that shows this CHW image at a usual brightness."""
    mean = (linear.mean(dim=(-2, -1)) * white_balance).mean()
    return Camera(torch.eye(3), white_balance * 0.2 / mean.clamp(min=_DARKEST))


def _mix(matrix: Tensor, image: Tensor) -> Tensor:
    # Unlike a matrix product, this rounds alike at any batch size and is not subject to TF32.
    red, green, blue = (matrix[..., c, None, None] * image[..., c : c + 1, :, :] for c in range(3))
    return red.add_(green).add_(blue)
