"""Translates `val.metrics` into `scoring`."""

from typing import Any

from raysr.config.fields import Natural
from raysr.importers.basicsr.options import Options

_SCORED = ("calculate_psnr", "calculate_ssim")


def translate_scoring(root: Options) -> dict[str, Any]:
    """PSNR and SSIM share one protocol here, which the file's first metric sets."""
    metrics = root.section("val", required=False).section("metrics", required=False)
    chosen: dict[str, Any] = {}
    for name in metrics:
        options = metrics.section(name)
        if (kind := options.get("type", str)) not in _SCORED:
            advice = "`metrics: {niqe: niqe}` adds it." if kind == "calculate_niqe" else "See `metrics`."
            metrics.note(name, f"{kind} is left out, and PSNR and SSIM are scored. {advice}")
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
    return chosen or {"channel": "rgb"}
