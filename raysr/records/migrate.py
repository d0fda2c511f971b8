"""What earlier formats meant, as pure functions that bring stored content to today's. Nothing here writes."""

import re
from collections.abc import Iterator
from typing import Any

Content = dict[str, Any]

DEFAULTS = 2
"""The version of today's defaults. A run records the version that it began with."""

TRANSLATED_OTHERWISE = ("ema_warmup", "precision", "deterministic")
"""The keys of `train` that another program's option file gave other values under earlier defaults."""

_TORCH_SCHEDULER = re.compile(r"torch\.optim\..*|\w*(lr|warmrestarts|chainedscheduler)", re.IGNORECASE)
_FORMER_EXTENSIONS = ["png", "jpg", "jpeg", "webp", "tif", "tiff", "bmp"]


def former_defaults(version: int, values: Content) -> Content:
    """By dotted key, the values under which this resolved file trains and scores as it did in `version`."""
    if version >= DEFAULTS:
        return {}
    former: Content = {"train.ship": "best", "train.judge_from": 0, "train.ema_warmup": False}
    if values.get("tune"):
        former |= {"tune.rank_by": "best", "tune.same_scoring": False}
    for key, section in _sections(values):
        loads_partly = section.get("strict") is False and section.get("weights")
        frozen = section.get("trainable") is False or section.get("freeze") == "all"
        if "weights_key" in section and (loads_partly or frozen):
            former[f"{key}.min_loaded"] = 0
        if key.endswith(".schedule") and _TORCH_SCHEDULER.fullmatch(str(section.get("type"))):
            former[f"{key}.every"] = 1
    if ":" in values["style"]:
        return former | {"train.to_float": "all", "train.placed_mode": "unchanged"}
    if values["style"] == "graph":
        former["evaluate.sees_hr"] = True
    former["data.allow_overlap"] = True
    for key, section in _sets(values["data"]):
        if ":" in section.get("type", ""):
            former["train.to_float"] = "all"
        kept = _former_set_defaults(values["style"], section, training=key == "data.train")
        former |= {f"{key}.{name}": value for name, value in kept.items()}
    return former


def _sections(values: Content, prefix: str = "") -> Iterator[tuple[str, Content]]:
    for name, section in values.items():
        if isinstance(section, dict) and prefix + name != "tune":
            yield prefix + name, section
            yield from _sections(section, f"{prefix}{name}.")


def _sets(data: Content) -> Iterator[tuple[str, Content]]:
    yield "data.train", data["train"]
    for name, section in (data.get("val") or {}).items():
        if "gallery" in section and "type" not in section:
            yield from ((f"data.val.{name}.{side}", section[side]) for side in ("query", "gallery"))
        else:
            yield f"data.val.{name}", section


def _former_set_defaults(style: str, section: Content, *, training: bool) -> Content:
    folders: Content = {"extensions": _FORMER_EXTENSIONS}
    if style == "generative":
        return folders | {"split": "all", "depth": 1} if section["type"] == "folder" else {}
    if style == "metric" and "type" in section:
        return {"raw_targets": True} | (
            {"per_class": False, "forward_augmentation": True} if training else {}
        )
    if style == "metric":
        return folders | {"depth": 1} | ({"per_class": False} if training else {})
    if "type" in section or section.get("bursts"):
        return {}
    return folders | {"find_lr": False} if section.get("hr") else folders


def result_from_1(content: Content) -> Content:
    """Its trials were ranked by their best score, whichever weights they gave."""
    # A trial that has trained and names no precision is from before `auto` took bf16 on a CPU.
    fp32 = any(trial.get("steps") and trial.get("precision") is None for trial in content.get("trials", ()))
    return content | {"rank_by": "best", "began_in_fp32": fp32 or content.get("began_in_fp32", False)}


def settings_from_1(content: Content) -> Content:
    """The keys that format 1 lacked get the values that it ran with."""
    values = content["values"]
    for key, value in former_defaults(1, values).items():
        values = _with_default(values, key, value)
    return content | {"values": values, "defaults": 1}


def stages_from_1(content: Content) -> Content:
    return content | {"defaults": dict.fromkeys(content["stages"], 1)}


def _with_default(section: Content, key: str, value: Any) -> Content:
    if "." not in key:
        return section | {key: value} if section.get(key) is None else section
    # The name of a set can hold dots itself.
    name = max((name for name in section if key.startswith(f"{name}.")), key=len)
    return section | {name: _with_default(section[name], key.removeprefix(f"{name}."), value)}
