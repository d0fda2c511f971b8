"""What earlier formats meant, as pure functions that bring stored content to today's. Nothing here writes."""

from typing import Any

Content = dict[str, Any]

DEFAULTS = 2
"""The version of today's defaults. A run records the version that it began with."""


def former_defaults(version: int, values: Content) -> Content:
    """By dotted key, the values under which this resolved file trains and scores as it did in `version`."""
    if version >= DEFAULTS:
        return {}
    style, former = values["style"], dict[str, Any]()
    networks = (
        [*values.get("generators", {}).values(), *values.get("discriminators", {}).values()]
        if style == "graph"
        else []
    )
    if any(section.get("ema") for section in (values["train"], *networks)) or ":" in style:
        former["train.ema_warmup"] = False
    if ":" in style:
        return former | {"train.to_float": "all", "train.placed_mode": "unchanged"}
    return former | _former_data_defaults(style, values["data"])


def _former_data_defaults(style: str, data: Content) -> Content:
    sets = {"data.train": data["train"]} | {
        f"data.val.{name}": each for name, each in (data.get("val") or {}).items()
    }
    former: Content = {}
    if style in ("sr", "graph"):
        former["data.allow_overlap"] = True
    for key, section in sets.items():
        if section.get("type"):
            former["train.to_float"] = "all"
        elif style in ("sr", "graph"):
            former[f"{key}.extensions"] = ["png", "jpg", "jpeg", "webp", "tif", "tiff", "bmp"]
    return former


def result_from_1(content: Content) -> Content:
    return content


def settings_from_1(content: Content) -> Content:
    """The keys that format 1 lacked get the values that it ran with."""
    former = former_defaults(1, content["values"])
    values = content["values"]
    for key, value in former.items():
        values = _with_default(values, key.split("."), value)
    return content | {"values": values, "defaults": 1}


def stages_from_1(content: Content) -> Content:
    return content | {"defaults": dict.fromkeys(content["stages"], 1)}


def _with_default(section: Content, path: list[str], value: Any) -> Content:
    name, *rest = path
    if not rest:
        return section if name in section else section | {name: value}
    return section | {name: _with_default(section.get(name) or {}, rest, value)}
