"""What earlier formats meant, as pure functions that bring stored content to today's. Nothing here writes."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from raysr.errors import InputError

Content = dict[str, Any]

_TORCH_SCHEDULER = re.compile(r"torch\.optim\..*|\w*(lr|warmrestarts|chainedscheduler)", re.IGNORECASE)
_FEATURE_LOSS = re.compile(r'"(perceptual|style|dists)"(?!:)', re.IGNORECASE)  # as any value
_FORMER_EXTENSIONS = ["png", "jpg", "jpeg", "webp", "tif", "tiff", "bmp"]


def without_feature_distance(values: Any) -> Any:
    """A file's values without that top-level key, which the releases wrote as null in `experiment.yml`."""
    if not isinstance(values, dict):
        return values
    if values.get("feature_distance") is not None:
        raise InputError(
            "this key is gone. Move it under `metrics`, as `feature_distance: {type: feature_distance}` with "
            "its other keys. A `type` of your own stays, with `better: lower`. A run that has begun goes on.",
            key="feature_distance",
        )
    return _without(values, "feature_distance")


def forks_restart_schedules(version: int) -> bool:
    """Whether a fork's `lr` is that of its first step. Under the first defaults it scaled the schedule."""
    return version > 1


def former_translation(version: int, stored: Content | None) -> Content:
    """By dotted key, those of a run's values that another program's option file gave otherwise then."""
    names = ("ema_warmup", "precision", "deterministic")
    return {f"train.{name}": stored["train"][name] for name in names} if stored and version == 1 else {}


def former_stage_keys(version: int) -> Content:
    """The keys under which a stage that starts from another does so as it did in `version`."""
    return {} if version > 1 else {"from_winner": True}


def former_defaults(version: int, values: Content, stored: Content | None = None) -> Content:
    """By dotted key, the values under which this resolved file trains and scores as it did in `version`.

    `stored` are the values in the run's settings.
    """
    if version > 1:
        return {}
    former: Content = {"train.ship": "best", "train.judge_from": 0, "train.ema_warmup": False}
    if values.get("tune"):
        former |= {"tune.rank_by": "best", "tune.same_scoring": False}
        former["tune.search"] = "random"  # under which the default scheduler is the former one too
    if _FEATURE_LOSS.search(json.dumps(values, default=str)):
        former["train.feature_losses"] = "uncompiled"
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
    if values["style"] == "generative" and stored and stored.get("scoring", {}).get("stretch"):
        former["scoring.stretch"] = True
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
    content = _with_unclamped_cosine(content) if content.get("style") == "graph" else content
    return with_todays_facts(content) | {
        "rank_by": "best",
        "cpu_precision": "fp32" if fp32 or content.get("began_in_fp32") else None,
    }


def settings_from_1(content: Content) -> Content:
    """The keys that format 1 lacked get the values that it ran with."""
    content = _with_unclamped_cosine(content) if content["values"]["style"] == "graph" else content
    if content["values"]["style"] in ("sr", "graph"):
        content = content | {key: _with_distance_as_metric(content[key]) for key in ("values", "file")}
    values = content["values"]
    for key, value in former_defaults(1, values).items():
        values = _with_default(values, key, value)
    return content | {"values": values, "defaults": 1}


def with_stretch(values: Content, read_facts: Callable[[], Content]) -> Content:
    """`scoring.stretch` was missing, and later null for "as the run began", which only its facts say."""
    if values["style"] != "generative" or values["scoring"].get("stretch") is not None:
        return values
    stretch = read_facts().get("protocol", {}).get("stretch", False)
    return values | {"scoring": values["scoring"] | {"stretch": stretch}}


def with_todays_facts(content: Content) -> Content:
    """For any mapping that holds `facts`. Those of a user's style lack the keys that are looked for."""
    if not (facts := content.get("facts")):
        return content
    if "real_features" in facts and "stretch" not in facts["protocol"]:  # all images were stretched
        facts = facts | {"protocol": facts["protocol"] | {"stretch": True}}
    if "validation_sets" in facts and "feature_distance" in facts:
        # Its weights were not hashed, so its settings identify it.
        metric = {"settings": _distance_as_metric(facts["feature_distance"]), "fingerprint": None}
        facts = _without(facts, "feature_distance")
        facts["metrics"] = {"feature_distance": metric, **facts.get("metrics", {})}
    return content | {"facts": facts}


def start_from_1(content: Content) -> Content:
    return content | {"report": with_todays_facts(content["report"])}


def checkpoint_from_1(content: Content) -> Content:
    """The first release stored no card and no callbacks."""
    card = content.get("description")
    return {"callbacks": {}, **_without(content, "workbench", "yardstick", "description")} | {
        "components": content["workbench"],
        "scoring": with_todays_facts(content["yardstick"]),
        "card": card and json.dumps(json.loads(card) | {"format": 1}),
    }


def card_of_checkpoint(checkpoint: Content, like: Callable[[], str]) -> str:
    """A checkpoint of the first release has none. Its card is made from another of the same trial."""
    if checkpoint["card"]:
        return str(checkpoint["card"])
    other, step = json.loads(like()), checkpoint["progress"]["step"]
    own = {"step": step, "scores": other["scores"] if other["step"] == step else {}, "probe_outputs": {}}
    return json.dumps(other | own | checkpoint["scoring"])


def card_from_1(card: Content) -> Content:
    """Only a user's style said which networks the file holds, and it named its unsaved sections alone."""
    style = card.get("style")
    if style is None:
        return card | {"holds": {name: name for name in card.get("discriminators", ())}}
    card = with_todays_facts(card) | {"unsaved": dict.fromkeys(card.get("unsaved", ()))}
    if style == "metric" and "scoring" not in card:
        scored = dict.fromkeys(key.rpartition("/")[2] for key in card.get("scores", ()))
        card["scoring"] = {
            "metrics": [name for name in scored if name not in card.get("facts", {}).get("metrics", ())]
        }
    return {"holds": _former_holds(style, card)} | card


def _former_holds(style: str, card: Content) -> dict[str, str]:
    if style == "metric":
        return {"trunk": "trunk", "embedder": "embedder"}
    if style != "graph":
        return {"": "generator"}
    holds = {f"networks.{name}": name for name in card["networks"]}
    for index, entry in enumerate(card["graph"]["injectors"]):
        if ":" in json.dumps(
            entry["section"], separators=(",", "=")
        ):  # it names a class, which can have state
            holds[f"injectors.{index}"] = f"steps.{entry['step']}.injectors.{entry['name']}"
    return holds


def _with_distance_as_metric(values: Content) -> Content:
    if (section := values.get("feature_distance")) is None:
        return values
    metrics = {"feature_distance": _distance_as_metric(section), **(values.get("metrics") or {})}
    return _without(values, "feature_distance") | {"metrics": metrics}


def _distance_as_metric(section: Content) -> Content:
    if section.get("type", "perceptual") == "perceptual":
        return section | {"type": "feature_distance"}
    return section | {"better": "lower"}


def _with_unclamped_cosine(value: Any) -> Any:
    """In `graph`, the loss `cosine` did not clamp. Only its losses have `fake`; a schedule does not."""
    if isinstance(value, list):
        return [_with_unclamped_cosine(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "cosine" and "fake" in value:
        return {"clamp": False} | value
    reruns = value.get("type") in ("geometric", "translational")
    if reruns and value.get("criterion") in ("cosine", {"type": "cosine"}):
        return value | {"criterion": {"type": "cosine", "clamp": False}}
    return {key: _with_unclamped_cosine(item) for key, item in value.items()}


def _without(content: Content, *keys: str) -> Content:
    return {key: value for key, value in content.items() if key not in keys}


def stages_from_1(content: Content) -> Content:
    return content | {"defaults": dict.fromkeys(content["stages"], 1)}


def _with_default(section: Content, key: str, value: Any) -> Content:
    if "." not in key:
        return section | {key: value} if section.get(key) is None else section
    # The name of a set can hold dots itself.
    name = max((name for name in section if key.startswith(f"{name}.")), key=len)
    return section | {name: _with_default(section[name], key.removeprefix(f"{name}."), value)}
