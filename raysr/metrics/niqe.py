"""NIQE (Mittal et al. 2013): how far an image's local statistics are from those of pristine photographs."""

import hashlib
import io
import math
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from raysr.config.fields import Location, Natural
from raysr.data.images.codec import to_float
from raysr.data.images.resize import resize_bicubic
from raysr.data.imageset import ImageSet
from raysr.data.pairs.config import PairsConfig
from raysr.data.pairs.opening import open_hr
from raysr.errors import InputError, under_key
from raysr.metrics.fidelity import Protocol, digest_of, inside_border, scored_levels
from raysr.storage.paths import StoredPath
from raysr.system.heartbeat import beat

# The authors' model, as BasicSR publishes it.
URL = (
    "https://raw.githubusercontent.com/XPixelGroup/BasicSR/8d56e3a045f9fb3e1d8872f92ee4a4f07f886b0a/"
    "basicsr/metrics/niqe_pris_params.npz"
)
SHA256 = "2a7c182a68c9e7f1b2e2e5ec723279d6f65d912b6fcaf37eb2bf03d7367c4296"

_BLOCK = 96
_FEATURES = 36
_NEIGHBOURS = ((0, 1), (1, 0), (1, 1), (1, -1))
_TAPS = np.exp(-(np.arange(-3, 4) ** 2) / (2 * (7 / 6) ** 2))
_WINDOW = np.outer(_TAPS, _TAPS) / _TAPS.sum() ** 2


class NIQE:
    """Naturalness without a reference, as MATLAB and BasicSR compute it; lower is better."""

    better = "lower"

    def __init__(
        self, weights: Location | None = None, pristine: Location | None = None, border: Natural = 0
    ) -> None:
        if weights and pristine:
            raise InputError("fits the model, but `weights` names one too. Leave out one.", key="pristine")
        self.border = border
        if pristine:
            with under_key("pristine"):
                images = open_hr(PairsConfig(hr=pristine), scale=1, channels=3, min_size=1)
                self.mean, self.covariance = _fit_model(images)
            self.digest = "".join(images.digests)  # the last bits of a fit differ between processors
        else:
            self.mean, self.covariance = _read_model(StoredPath(weights or str(_downloaded())))
            self.digest = digest_of(map(torch.from_numpy, (self.mean, self.covariance)))

    def __call__(self, output: Tensor) -> float:
        image = inside_border(output[0], self.border)
        if math.prod(side // _BLOCK for side in image.shape[-2:]) < 2:
            raise InputError(
                f"a {output.shape[-1]}x{output.shape[-2]} image is too small for NIQE, which needs two "
                f"{_BLOCK}-pixel squares inside a border of {self.border}. Use larger images."
            )
        features = _features_of(image)
        if len(complete := _complete(features)) < 2:
            return math.nan
        difference = self.mean - np.nanmean(features, axis=0)
        pooled = (self.covariance + np.cov(complete, rowvar=False)) / 2
        return math.sqrt(difference @ np.linalg.pinv(pooled) @ difference)


def _features_of(image: Tensor) -> np.ndarray:
    """A row for each whole block of a CHW image, from its luma at full and at half size."""
    height, width = (side - side % _BLOCK for side in image.shape[-2:])
    # In float32, as in BasicSR: how flat areas round decides on which side of zero they fall.
    luma = scored_levels(image[:, :height, :width].cpu(), Protocol()).round().float()
    half = resize_bicubic(luma / 255, 0.5) * 255
    return np.hstack([_features(luma[0].numpy(), _BLOCK), _features(half[0].numpy(), _BLOCK // 2)])


def _complete(features: np.ndarray) -> np.ndarray:
    """Without the flat blocks, which have no statistics."""
    return features[~np.isnan(features).any(axis=1)]


def _features(luma: np.ndarray, side: int) -> np.ndarray:
    """Eighteen statistics for each square block, as rows."""
    from scipy.ndimage import convolve

    mean = convolve(luma, _WINDOW, mode="nearest")
    deviation = np.sqrt(np.abs(convolve(luma**2, _WINDOW, mode="nearest") - mean**2))
    normalised = (luma - mean) / (deviation + 1)
    found = []
    for strip in np.split(normalised, len(luma) // side):
        blocks = np.stack(np.hsplit(strip, strip.shape[1] // side)).astype(np.float64)
        shape, _, left, right = _fit(blocks)
        pairs = (_fit(blocks * np.roll(blocks, shift, axis=(1, 2))) for shift in _NEIGHBOURS)
        found.append(np.column_stack([shape, (left + right) / 2, *(part for fit in pairs for part in fit)]))
    return np.vstack(found)


def _fit(blocks: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each block's asymmetric generalised Gaussian, by moments: shape, mean, left scale and right scale."""
    shapes, first, second, third = _gamma_table()
    squares, axes = blocks**2, (1, 2)
    with np.errstate(invalid="ignore"):
        left, right = (np.sqrt((squares * on).sum(axes) / on.sum(axes)) for on in (blocks < 0, blocks > 0))
        ratio, skew = np.abs(blocks).mean(axes) ** 2 / squares.mean(axes), left / right
        ratio *= (skew**3 + 1) * (skew + 1) / (skew**2 + 1) ** 2
    nearest = np.abs(second**2 / (first * third) - ratio[:, None]).argmin(axis=1)
    left, right = (each * np.sqrt(first / third)[nearest] for each in (left, right))
    return shapes[nearest], (right - left) * (second / first)[nearest], left, right


@cache
def _gamma_table() -> tuple[np.ndarray, ...]:
    """The shapes that are tried, and the gamma function of 1, 2 and 3 over each."""
    shapes = np.linspace(0.2, 10, 9801)
    return shapes, *(np.array([math.gamma(power / shape) for shape in shapes]) for power in (1, 2, 3))


def _fit_model(images: ImageSet) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance over every block of these images."""
    blocks = []
    for index in np.flatnonzero(images.sizes.min(axis=1) >= _BLOCK).tolist():
        beat()
        blocks += list(_complete(_features_of(to_float(images[index]))))
    if len(blocks) <= _FEATURES:
        raise InputError(
            f"these images hold {len(blocks)} textured squares of {_BLOCK} pixels, and a model needs "
            f"more than {_FEATURES}. Add images."
        )
    return np.mean(blocks, axis=0), np.cov(blocks, rowvar=False)


def _read_model(file: StoredPath) -> tuple[np.ndarray, np.ndarray]:
    if not file.is_file():
        raise InputError(f"there is no file {file}", key="weights")
    content = io.BytesIO(file.read())
    try:
        model = np.load(content)
        mean, covariance = model["mu_pris_param"], model["cov_pris_param"]
        return mean.reshape(_FEATURES), covariance.reshape(_FEATURES, _FEATURES)
    except Exception as error:
        raise InputError(f"{file} does not hold NIQE's pristine model. Use {URL}", key="weights") from error


def _downloaded() -> Path:
    """Beside the other pretrained weights."""
    file = Path(torch.hub.get_dir(), "checkpoints", URL.rpartition("/")[2])
    if file.is_file() and hashlib.sha256(file.read_bytes()).hexdigest() == SHA256:
        return file
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(URL, str(file), hash_prefix=SHA256, progress=False)
    except Exception as error:
        raise InputError(
            f"cannot get NIQE's pristine model from {URL} ({type(error).__name__}: {error}). "
            "Fetch the file on a machine with access, and give its path as `weights`."
        ) from error
    return file
