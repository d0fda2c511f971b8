"""Where a sensor really clips, which can be below the white level that its files state."""

import numpy as np

_LOWEST = 0.75  # of the stated range, as in LibRaw. What piles up lower is taken for part of the scene.
_SPREAD = 0.002  # of the range, either way: the pixels of one sensor do not all clip at one level
_FEWEST = 8
_TINT = 1.05


def clipping_level(planes: np.ndarray, gains: np.ndarray) -> float:
    """The balanced value from which some colour is clipped, and so all must be. Infinite if none is.

    `planes` is `[4, h, w]`, from 0 at the black level to 1 at the stated white. `gains` balance them.
    """
    level = np.inf
    for plane, gain in zip(planes, gains, strict=True):
        if (plateau := _plateau(plane)) is None:
            continue
        # Where no other colour rises above it, it tints nothing, and may be an even, bright surface.
        brightest = (planes[:, plane >= plateau] * gains[:, None]).max(axis=0)
        if np.count_nonzero(brightest > _TINT * gain * plateau) >= _FEWEST:
            level = min(level, gain * plateau)
    return float(level)


def _plateau(plane: np.ndarray) -> float | None:
    """The level at which the brightest samples pile up. The maximum would be that of any hot pixel."""
    counts, edges = np.histogram(
        plane[plane > _LOWEST], bins=round((1 - _LOWEST) / _SPREAD), range=(_LOWEST, 1)
    )
    # Each pair of bins is set against the pair below it, and all that lie above it.
    padded = np.pad(counts, (2, 1))
    pairs = padded[:-1] + padded[1:]
    piled, below = pairs[2:], pairs[:-2]
    above = counts.sum() - padded.cumsum()[3:]
    found = np.flatnonzero((piled >= _FEWEST) & (piled > 4 * below) & (piled > 20 * above))
    # The lowest bins have nothing counted below them.
    found = found[found >= 2]
    return float(edges[found[piled[found].argmax()]]) if len(found) else None
