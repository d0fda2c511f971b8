"""Reads a random choice, which option files give as a list of names and a list of chances."""

from collections.abc import Collection, Mapping

from raysr.config.fields import NonNegative
from raysr.errors import suggest
from raysr.experiment.importers.options import Options

KERNEL_CHANCES = {
    "iso": 0.45,
    "aniso": 0.25,
    "generalized_iso": 0.12,
    "generalized_aniso": 0.03,
    "plateau_iso": 0.12,
    "plateau_aniso": 0.03,
}
"""Real-ESRGAN's shapes of the blur kernel."""


def read_chances(
    options: Options, listed: str, weighed: str, usual: Mapping[str, float], kind: str, known: Collection[str]
) -> dict[str, float]:
    """Each name that can be drawn, with its chance. Names that are not `known` are refused."""
    names = options.get(listed, list[str], list(usual))
    chances = options.get(weighed, list[NonNegative], list(usual.values()))
    if len(names) != len(chances):
        raise options.error(weighed, f"needs {len(names)} chances, one for each entry of `{listed}`")
    totals: dict[str, float] = {}
    for name, chance in zip(names, chances, strict=True):
        if chance and name in known:
            totals[name] = totals.get(name, 0) + chance
        elif chance:
            options.refuse(listed, f"unknown {kind} '{name}'. {suggest(name, known)}")
    return totals


def kernel_chances(dataset: Options, suffix: str) -> dict[str, float]:
    keys = f"kernel_list{suffix}", f"kernel_prob{suffix}"
    return read_chances(dataset, *keys, KERNEL_CHANCES, "kernel", KERNEL_CHANCES) or KERNEL_CHANCES
