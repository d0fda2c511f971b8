"""Translates `val.metrics` into `scoring` and `metrics`."""

import importlib.util
from typing import Any

from raysr.config.fields import Natural
from raysr.experiment.importers.options import Options, as_name

_SCORED = ("calculate_psnr", "calculate_ssim")
_LEARNED: dict[str, dict[str, str]] = {
    "calculate_lpips": {"type": "lpips"},
    "calculate_dists": {"type": "dists"},
    "calculate_niqe": {"type": "niqe"},
    "calculate_topiq": {"type": "pyiqa", "name": "topiq_fr"},
    "calculate_topiq_nr": {"type": "pyiqa", "name": "topiq_nr"},
}


def translate_scoring(metrics: Options, *, learned: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """The protocol of PSNR and SSIM, which the first of them sets, and the other scores if `learned`."""
    protocols: dict[str, tuple[str, dict[str, Any]]] = {}
    added = {}
    for name in metrics:
        options = metrics.section(name)
        kind = options.get("type", str).removesuffix("_pt")  # the same score, computed in torch
        if kind in _SCORED:
            protocols[name] = kind, _protocol(options)
        elif section := _learned(metrics, name, kind, wanted=learned):
            options.ignore("better")
            added[as_name(name) or kind] = options.located(section | _arguments(options, section["type"]))
    if not protocols:
        return {"channel": "rgb"}, added
    _, chosen = next(iter(protocols.values()))
    for name, (kind, protocol) in protocols.items():
        if protocol != chosen:
            # A second PSNR is only missing. A lone SSIM would be shown with another value than the file's.
            tell = metrics.note if (kind, chosen) in protocols.values() else metrics.refuse
            tell(
                name,
                f"all scores share the first one's protocol, which is {chosen['channel']} with a border of "
                f"{chosen['border']}. `raysr eval --channel --border` gives any other.",
            )
    return chosen, added


def _protocol(options: Options) -> dict[str, Any]:
    if options.get("better", str, "higher") != "higher":
        options.note("better", "is left out: a higher PSNR or SSIM is always better")
    options.ignore("input_order")
    return {
        "channel": "y" if options.get("test_y_channel", bool, False) else "rgb",
        "border": options.get("crop_border", Natural),
    }


def _arguments(options: Options, kind: str) -> dict[str, Any]:
    if kind == "lpips":
        return {"net": options.copy("net", str)}
    if kind == "niqe":
        options.ignore("test_y_channel")  # it is always on Y
        return {"border": options.copy("crop_border", Natural)}
    return {}


def _learned(metrics: Options, name: str, kind: str, *, wanted: bool) -> dict[str, str] | None:
    section = _LEARNED.get(kind)
    if section is None:
        advice = "See `metrics`."
    elif section["type"] == "pyiqa" and not importlib.util.find_spec("pyiqa"):
        advice = "It needs `pip install pyiqa`, whose licence excludes commercial use."
    elif not wanted:
        advice = f"`metrics: {{{name}: {section['type'] if len(section) == 1 else section}}}` adds it."
    else:
        return section
    metrics.note(name, f"{kind} is left out, and PSNR and SSIM are scored. {advice}")
    return None
