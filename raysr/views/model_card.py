"""A bundle's `README.md`: a model card in Hugging Face's form, with the scores and their protocol."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from raysr.config.composition import flatten
from raysr.records.card import ModelCard
from raysr.records.exposure import Exposure
from raysr.records.provenance import Provenance
from raysr.records.result import RunRecord
from raysr.records.scores import ScoreKey, protocol_in
from raysr.records.trial import TrialRecord
from raysr.redaction import printable
from raysr.training.interface.saved_model import Embedding, FolderUpscaler, Sampling, SavedModel, Upscaling
from raysr.views.held_out_scores import baseline_of, over_seeds
from raysr.views.marks import MARKS, exposure_of, exposure_of_test, legend
from raysr.views.wording import format_score, format_value

_NAMED_PACKAGES = ("python", "raysr", "torch")


@dataclass(frozen=True)
class Repeating:
    """How a bundle is used."""

    command: str
    trial: str
    """Where that command leaves the weights, from the run's folder."""
    data: dict[str, list[str]]
    """Each path at which it expects data, with the keys that name it."""
    code: list[str]
    """Each `module:Name` that loading the model imports."""
    saved_code: bool
    """Whether any of those lies in the bundle."""
    caveats: list[str]
    weights: str
    """The SHA-256 of the weights file."""


class _Score(NamedTuple):
    key: ScoreKey
    split: str
    value: float
    baseline: float | None
    exposure: Exposure | None


def model_card(
    name: str,
    task: str,
    run: RunRecord,
    trial: TrialRecord,
    card: ModelCard,
    provenance: Provenance,
    how: Repeating,
) -> str:
    scores = _scores(run, trial, card)
    network = card.section_of("generator")
    facts = [
        f"A `{run.style}` model, trained with raysr.",
        f"Its network is `{format_value(network['type'])}`." if network else "",
        f"It enlarges {card.values['scale']} times." if "scale" in card.values else "",
        f"The weights are those of step {card.step or 0:,}.",
    ]
    metadata = _metadata(name, task, run, card, scores)
    sections = [
        f"---\n{yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True)}---",
        f"# {_escaped(name)}",
        " ".join(filter(None, facts)),
        *_score_section(run, trial, card, scores),
        *_use_section(how),
        *_repeat_section(name, trial, provenance, how),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _scores(run: RunRecord, trial: TrialRecord, card: ModelCard) -> list[_Score]:
    """Only those of these very weights."""
    tested = trial.test if card.step == run.shipped_step(trial) else {}
    found = [
        (key, "test", value, baseline_of(run, key), exposure_of_test(run, key))
        for key, value in tested.items()
    ]
    found += [
        (key, "validation", value, run.baseline.get(key), exposure_of(run, key))
        for key, value in card.scores.items()
    ]
    return [
        _Score(ScoreKey.parse(key), split, value, baseline, exposure)
        for key, split, value, baseline, exposure in found
        if value is not None and math.isfinite(value)
    ]


def task_of(model: SavedModel) -> str:
    """Hugging Face's name for what the model can do."""
    if isinstance(model, Upscaling | FolderUpscaler):
        return "image-to-image"
    if isinstance(model, Sampling):
        return "unconditional-image-generation"
    return "image-feature-extraction" if isinstance(model, Embedding) else "other"


def _metadata(name: str, task: str, run: RunRecord, card: ModelCard, scores: list[_Score]) -> dict[str, Any]:
    results: dict[tuple[str, str], dict[str, Any]] = {}
    for score in scores:
        dataset = {"name": score.key.set, "type": score.key.set, "split": score.split}
        result = results.setdefault(
            (score.split, score.key.set), {"task": {"type": task}, "dataset": dataset, "metrics": []}
        )
        label = score.key.metric + (f" ({legend([score.exposure])[2:]})" if score.exposure else "")
        metric = {"type": score.key.metric, "name": label, "value": score.value}
        result["metrics"].append(metric | ({"args": _protocol(card)} if _protocol(card) else {}))
    metadata: dict[str, Any] = {"library_name": "raysr", "pipeline_tag": task}
    metadata["tags"] = ["raysr", "super-resolution"] if task == "image-to-image" else ["raysr"]
    if results:
        metadata["metrics"] = list(dict.fromkeys(score.key.metric for score in scores))
        metadata["model-index"] = [{"name": name, "results": list(results.values())}]
    return metadata


def _protocol(card: ModelCard) -> dict[str, Any]:
    return dict(json.loads(json.dumps(flatten(protocol_in(card.facts)))))


def _score_section(run: RunRecord, trial: TrialRecord, card: ModelCard, scores: list[_Score]) -> list[str]:
    if not scores:
        return ["## Scores", "These weights were not scored."]
    rows = [
        [
            each.key.set,
            each.split,
            each.key.metric,
            format_score(each.value) + MARKS[each.exposure],
            format_score(each.baseline),
        ]
        for each in scores
    ]
    parts = ["## Scores", _table(["Set", "Split", "Metric", "Score", run.baseline_name.capitalize()], rows)]
    parts.append(_escaped(legend(each.exposure for each in scores)))
    if len(run.included) > 1:
        place = "the best" if trial.id == run.best_trial else "one"
        values = ", ".join(f"`{key}={format_value(value)}`" for key, value in trial.params.items())
        parts.append(f"This is {place} of {len(run.included)} trials, with {values}.")
    for setting in (each for each in run.settings if trial.id in each.trials and len(each.trials) > 1):
        means = [f"{key} {over_seeds(run, setting, key)}" for key in trial.test]
        means.append(
            f"{run.metric} {format_score(setting.mean)} +/- {format_score(setting.deviation)} in validation"
        )
        parts.append(
            f"Mean and deviation over its {len(setting.trials)} seeds: {_escaped('; '.join(means))}."
        )
    settings = {f"metrics.{name}": each["settings"] for name, each in card.facts.get("metrics", {}).items()}
    if protocol := _protocol(card) | flatten(settings):
        rows = [
            [key, value if isinstance(value, str) else json.dumps(value)] for key, value in protocol.items()
        ]
        parts += ["### Protocol", _table(["Setting", "Value"], rows)]
    return parts


def _use_section(how: Repeating) -> list[str]:
    arguments = f", trust={json.dumps(how.code)}" if how.code else ""
    if how.saved_code:
        arguments += ', arguments={"code": "saved"}'
    return [
        "## Use",
        f'```python\nimport raysr\n\nmodel = raysr.load_model("model.safetensors"{arguments})\n```',
        "That runs the Python files in `code/`, so read them first." if how.saved_code else "",
        f"The file's SHA-256 is `{how.weights}`.",
    ]


def _repeat_section(name: str, trial: TrialRecord, provenance: Provenance, how: Repeating) -> list[str]:
    parts, group, start = ["## Training it again"], provenance.group_of(trial.id), provenance.latest
    if how.data:
        parts.append("Put the data at these paths, or give yours as `KEY=PATH` after the command.")
        parts.append(_table(["Path", "Key"], [[path, ", ".join(keys)] for path, keys in how.data.items()]))
    parts.append(f"```bash\n{how.command}\n```")
    parts.append(f"The weights are then in `runs/{name}/{how.trial}`.")
    parts.append("\n".join(f"- {caveat}" for caveat in how.caveats))
    if start is None:
        return [*parts, "The raysr that trained it recorded no packages and no hardware."]
    rows = [[package, start.packages.get(package, "")] for package in _NAMED_PACKAGES]
    if start.git:
        rows.append(["commit", start.git.commit + ("" if start.git.clean else ", with uncommitted changes")])
    if group:
        shown = ("device", "processor", "threads", "workers", "precision")
        rows += [[key, str(group.hardware[key])] for key in shown if key in group.hardware]
        rows += [[f"hash of {key}", digest] for key, digest in (group.data | group.weights).items()]
    parts.append("The last bits depend on these. `provenance.json` has every package, for each start.")
    return [*parts, _table(["Trained with", ""], rows)]


def _table(titles: list[str], rows: list[list[str]]) -> str:
    lines = [" | ".join(map(_escaped, row)) for row in (titles, ["---"] * len(titles), *rows)]
    return "\n".join(f"| {line} |" for line in lines)


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*|<\[]|(?<!\w)_|_(?!\w))", r"\\\1", printable(text).replace("\n", " "))
