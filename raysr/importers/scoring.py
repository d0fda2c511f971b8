"""Translates `val.metrics` into `scoring` and `metrics`."""

import importlib.util
from typing import Any

from raysr.config.fields import Natural
from raysr.importers.options import Options, as_name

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
    chosen: dict[str, Any] = {}
    added = {}
    for name in metrics:
        options = metrics.section(name)
        if (kind := options.get("type", str)) not in _SCORED:
            if section := _learned(metrics, name, kind, wanted=learned):
                options.ignore("better")
                added[as_name(name) or kind] = options.located(section)
            continue
        protocol = {
            "channel": "y" if options.get("test_y_channel", bool, False) else "rgb",
            "border": options.get("crop_border", Natural),
        }
        if options.get("better", str, "higher") != "higher":
            options.note("better", "is left out: a higher PSNR or SSIM is always better")
        chosen = chosen or protocol
        if protocol != chosen:
            metrics.note(
                name,
                f"all scores share one protocol, so this one is on {chosen['channel']} with a border of "
                f"{chosen['border']} too. `raysr eval --channel --border` gives any other.",
            )
    return chosen or {"channel": "rgb"}, added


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
