"""The metrics that styles report by themselves. Those that a file can add are in `config.py`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from raysr.metrics.fidelity import psnr, ssim
from raysr.metrics.linear import linear_psnr, linear_ssim

Direction = Literal["max", "min"]
Scorer = Callable[..., float | dict[str, float]]
"""Scores one CHW output: `scorer(output, target)`, or `scorer(output)` if it needs no reference.

One that several metrics share gives all their scores by name.
"""

_PSNR_CEILING = 100.0  # an exact output has infinite PSNR, which would make the whole set's infinite


@dataclass(eq=False)
class Metric:
    """A style's own metric or an added one: its name, which way is better, and how it is computed."""

    name: str
    direction: Direction
    summary: str = ""
    """For `raysr list`."""
    settings_key: str | None = None
    """The key of the experiment file that holds its settings."""
    create: Callable[[Any], Scorer] | None = None
    """Makes the scorer from those settings. A metric of a whole set has none: its validator computes it."""
    needs_reference: bool = True
    ceiling: float = math.inf
    """The most that one image counts for in the mean."""


def _with_settings(score: Callable[..., float]) -> Callable[[Any], Scorer]:
    return lambda settings: lambda output, target, *mask: score(output, target, settings, *mask)


IMAGE_METRICS = (
    Metric(
        "psnr",
        "max",
        "Peak signal-to-noise ratio, at 8 bits.",
        "scoring",
        _with_settings(psnr),
        ceiling=_PSNR_CEILING,
    ),
    Metric("ssim", "max", "Structural similarity, at 8 bits.", "scoring", _with_settings(ssim)),
)
LINEAR_METRICS = (
    Metric(
        "psnr",
        "max",
        "Peak signal-to-noise ratio, on linear RGB.",
        "scoring",
        _with_settings(linear_psnr),
        ceiling=_PSNR_CEILING,
    ),
    Metric("ssim", "max", "Structural similarity, on linear RGB.", "scoring", _with_settings(linear_ssim)),
)
DISTRIBUTION_METRICS = (
    Metric(
        "fid", "min", "Fréchet distance; `frechet_NAME` with another extractor than Inception.", "scoring"
    ),
    Metric("kid", "min", "Kernel distance; `kernel_NAME` with another extractor than Inception.", "scoring"),
    Metric("inception_score", "max", "Only with the Inception extractor.", "scoring", needs_reference=False),
    Metric(
        "precision", "max", "The share of generated images near real ones; or `precision_NAME`.", "scoring"
    ),
    Metric("recall", "max", "The share of real images near generated ones; or `recall_NAME`.", "scoring"),
)
RETRIEVAL_METRICS = (
    Metric(
        "recall_at_K",
        "max",
        "Queries with one of their class among their K nearest. Name it in `scoring.metrics`.",
    ),
    Metric("precision_at_K", "max", "The share of the K nearest that are of the query's class."),
    Metric("r_precision", "max", "The same, with K the size of the rest of the class."),
    Metric("map_at_r", "max", "Mean average precision over that many neighbours."),
    Metric("map", "max", "Mean average precision over the whole gallery."),
    Metric("nmi", "max", "Normalised mutual information of k-means clusters and classes."),
    Metric("ami", "max", "The same, adjusted for chance."),
    Metric("f1", "max", "Pairwise F1 of those clusters."),
)
