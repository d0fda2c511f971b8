"""The fingerprint of the data that a trial learns from and is scored on."""

import hashlib
import json
from collections.abc import Sized
from typing import Any

from pydantic import BaseModel

from raysr.config.composition import flatten, under_any
from raysr.config.marks import Mark
from raysr.data.source import BatchSource
from raysr.errors import InputError, some_of
from raysr.records.folder import RunFolder
from raysr.records.formats import FINGERPRINTS
from raysr.records.reports import Started
from raysr.records.scores import ScoreKey, metric_fingerprints, scored_alike
from raysr.redaction import redact_values, without_secrets
from raysr.storage.paths import StoredPath
from raysr.training.interface.style import Style
from raysr.training.interface.style_config import TEST_KEY
from raysr.training.interface.validated_style import ValidatedStyle
from raysr.training.setup import TrialExperiment

_TRAINING = "data.train"

NamedDigests = list[tuple[str, str]]


class ChangedInputs(InputError):
    """The images or the code differ from those that the run has learned with."""

    def __init__(self, folder: StoredPath, lines: list[str]) -> None:
        listing = "".join(f"\n  {line}" for line in lines)
        super().__init__(
            f"the images or the code differ from those that {folder} was trained with:{listing}\n"
            f"Put them back, give this run a new `name`, as in name={folder.name}-2, or pass "
            "--accept-changes to go on with the new ones."
        )


class DataFingerprint(BaseModel):
    """Sets are known by their keys, such as `data.train`."""

    format: int = FINGERPRINTS.version
    digests: dict[str, str] = {}
    """One hash for each set that has one."""
    images: dict[str, NamedDigests] = {}
    sizes: dict[str, int] = {}
    facts: dict[str, Any] | None = None
    """What else the scores depend on."""

    @classmethod
    def of(cls, style: Style[Any], training: BatchSource) -> "DataFingerprint":
        facts = style.all_facts
        validation = {
            name: style.validation_data(style.config, name) for name in facts.get("validation_sets", ())
        }
        sets = {_TRAINING: training} | {f"data.val.{name}": each for name, each in validation.items()}
        images = {key: getattr(each, "named_digests", None) for key, each in sets.items()}
        return cls(
            digests=_set_digests(training_digest(training), facts),
            images={key: [(_as_text(name), each) for name, each in images[key] or ()] for key in sets},
            sizes={key: len(each) for key, each in sets.items() if isinstance(each, Sized)},
            facts=json.loads(json.dumps(redact_values(facts), default=str)),
        )

    @classmethod
    def of_start(cls, started: Started) -> "DataFingerprint":
        return cls(digests=_set_digests(started.training_data, started.facts))

    @classmethod
    def read(cls, file: StoredPath) -> "DataFingerprint | None":
        return FINGERPRINTS.read_model(file, cls) if file.is_file() else None

    def write(self, file: StoredPath) -> None:
        file.write(json.dumps(self.model_dump()).encode())

    def changes_since(self, before: "DataFingerprint", objectives: list[str]) -> list[str]:
        """A line for each set that has changed."""
        changes = {key: self._change_of(key, before) for key in self.sizes | self.digests}
        lines = [f"{key}: {change}" for key, change in changes.items() if change]
        if lines or before.facts is None or self.facts is None:
            return lines
        known = [
            score for score in objectives if ScoreKey.parse(score).metric in metric_fingerprints(before.facts)
        ]
        if scored_alike(before.facts, self.facts, known):
            return []
        old, new = flatten(before.facts), flatten(self.facts)
        return [
            f"the scores depend on {key}: {json.dumps(old.get(key))} -> {json.dumps(new.get(key))}"
            for key in old | new
            if old.get(key) != new.get(key)
        ]

    def _change_of(self, key: str, before: "DataFingerprint") -> str | None:
        old, new = before.images.get(key), self.images.get(key)
        if old and new and [each for _, each in old] != [each for _, each in new]:
            return _changed_images(dict(old), dict(new))
        if key in before.sizes and key in self.sizes and before.sizes[key] != self.sizes[key]:
            return f"has {self.sizes[key]:,} samples, and had {before.sizes[key]:,}"
        if key in before.digests and key in self.digests and before.digests[key] != self.digests[key]:
            return "images were added, removed or altered"
        return None


def training_digest(data: BatchSource) -> str | None:
    digests = getattr(data, "digests", None)
    return hashlib.sha256("".join(digests).encode()).hexdigest()[:16] if digests else None


def _set_digests(training: str | None, facts: dict[str, Any]) -> dict[str, str]:
    sets = facts.get("validation_sets", {})
    return ({_TRAINING: training} if training else {}) | {f"data.val.{key}": str(sets[key]) for key in sets}


def _as_text(name: str) -> str:
    """A file's name need not be valid UTF-8."""
    return name.encode(errors="backslashreplace").decode()


def _changed_images(old: dict[str, str], new: dict[str, str]) -> str:
    kinds = {
        "added": [name for name in new if name not in old],
        "removed": [name for name in old if name not in new],
        "altered": [name for name in new if name in old and new[name] != old[name]],
    }
    found = [f"{kind} {some_of(names)}" for kind, names in kinds.items() if names]
    return "; ".join(found) or "the images come in another order, or one of two of the same name is altered"


def data_file(trial: TrialExperiment) -> StoredPath:
    """Trials share a file if they agree in all the keys that their data can depend on."""
    config, values = trial.config, flatten(without_secrets(trial.values))
    deciding = [f"metrics.{ScoreKey.parse(score).metric}" for score in config.objectives()]
    if not issubclass(trial.style, ValidatedStyle):  # its data can depend on any key
        ignored = (*config.marked(Mark.FREE, Mark.FOR_SWEEPS), "tune", "train.accumulate")
        keys = [key for key in values if not under_any(key, ignored)]
    else:
        keys = [key for key in values if under_any(key, ("data", "seed", *config.marked(Mark.SCORING)))]
        keys = [key for key in keys if not under_any(key, [TEST_KEY])]
    keys = [key for key in keys if under_any(key, deciding) or not under_any(key, ["metrics"])]
    named = repr({key: values[key] for key in sorted(keys)})  # stored runs find their file by this recipe
    return RunFolder(trial.run_folder).data_fingerprint(hashlib.sha256(named.encode()).hexdigest()[:16])


def compare_or_record(trial: TrialExperiment, now: DataFingerprint) -> list[str]:
    """What has changed since the first trial with this data started. That one records it."""
    file = data_file(trial)
    if (before := DataFingerprint.read(file)) is None:
        now.write(file)
        return []
    return now.changes_since(before, list(trial.config.objectives()))
