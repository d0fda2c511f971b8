"""`raysr diff`: how two runs differ. It reads only their records, and imports none of their code."""

import difflib
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from raysr.config.composition import flatten, override
from raysr.config.reader import Document
from raysr.records.folder import TRIAL_ID, RunFolder, TrialFolder, parent_of
from raysr.records.provenance import Provenance, TrialGroup, read_copies
from raysr.records.reports import Started
from raysr.records.result import RunRecord
from raysr.records.scores import Mode, ScoreKey, scored_alike
from raysr.records.settings import Settings
from raysr.records.stages import Run, StageStart, is_run, read_trial
from raysr.records.started import read_started
from raysr.records.trial import TrialRecord
from raysr.redaction import without_secrets
from raysr.storage.paths import StoredPath, near
from raysr.training.fingerprints import DataFingerprint
from raysr.views.marks import MARKS, exposure_of, exposure_of_test, legend
from raysr.views.table import Table
from raysr.views.wording import format_difference, format_score

_PLACING = ("name", "output")
_SHOWN_OF_A_HASH = 16
_ABSENT = "-"


@dataclass(frozen=True)
class _Side:
    """A stage, and the trial that stands for it."""

    folder: StoredPath
    record: RunRecord
    trial: TrialRecord | None

    @cached_property
    def provenance(self) -> Provenance:
        return Provenance.read(self.folder)

    @property
    def group(self) -> TrialGroup | None:
        return self.provenance.group_of(self.trial.id if self.trial else None)

    @property
    def settings(self) -> dict[str, Any]:
        settings, start = Settings.read(self.folder), StageStart.read(self.folder)
        params = self.record.shipped_params(self.trial) if self.trial else {}
        changes = [(key, value, "") for key, value in params.items()]
        values = flatten(without_secrets(override(Document(settings.values), changes).values))
        values |= dict.fromkeys(start.inherited, f"the stage '{start.source}'")
        values["--resume-from"] = settings.resume_from
        return {key: value for key, value in values.items() if key not in _PLACING and value is not None}

    @property
    def code(self) -> dict[str, bytes] | None:
        run, start = RunFolder(self.folder), self.provenance.latest
        return read_copies(run, run.code, start.code) if start else None

    @cached_property
    def started(self) -> Started | None:
        return read_started(self.folder / self.trial.id) if self.trial else None

    @property
    def tested(self) -> dict[str, str]:
        return self.provenance.latest.test_data if self.provenance.latest else {}

    @property
    def images(self) -> DataFingerprint:
        """The record of its data that lists the images, if it has one."""
        found = filter(None, map(DataFingerprint.read, RunFolder(self.folder).data_fingerprints()))
        digests = DataFingerprint.of_start(self.started).digests if self.started else {}
        own = next((each for each in found if each.digests == digests), DataFingerprint())
        return own.model_copy(update={"digests": digests | self.tested, "facts": None})

    @property
    def machine(self) -> dict[str, Any] | None:
        start = self.provenance.latest
        found = self.group or start
        return found.hardware if found else None

    @property
    def commit(self) -> dict[str, Any]:
        git = self.provenance.latest.git if self.provenance.latest else None
        return {"commit": git.commit[:12] + ("" if git.clean else ", not clean")} if git else {}


def differences(first: StoredPath, second: StoredPath) -> Iterator[str]:
    """Stages of one name are held against each other. A sweep is its winner, unless a trial is named."""
    ours, theirs = _sides(first), _sides(second)
    yield f"A: {near(first)}\nB: {near(second)}"
    if shared := [name for name in ours if name and name in theirs]:
        for label, own, others in (("A", ours, theirs), ("B", theirs, ours)):
            if alone := [name for name in own if name not in others]:
                yield f"Only {label} has begun the stage {', '.join(alone)}."
        pairs = {f"Stage '{name}'": (ours[name], theirs[name]) for name in shared}
    else:
        pairs = {"": (_default_side(first, ours), _default_side(second, theirs))}
    for heading, (one, other) in pairs.items():
        if heading:
            yield f"\n== {heading} =="
        for label, side in (("A", one), ("B", other)):
            if side.trial and (
                side.record.kind == "sweep" or not (heading or side.folder in (first, second))
            ):
                yield f"{label} is {near(side.folder / side.trial.id)}."
        yield from _sections(one, other)


def _sides(place: StoredPath) -> dict[str, _Side]:
    if TRIAL_ID.fullmatch(place.name) and not is_run(place):
        return {"": _Side(parent_of(place), *read_trial(TrialFolder(place)))}
    run = Run.read(place)
    return {
        name: _Side(run.folder_of(name), record, record.best or next(iter(record.trials), None))
        for name, record in run.begun.items()
    }


def _default_side(place: StoredPath, sides: dict[str, _Side]) -> _Side:
    return sides[""] if "" in sides else sides[Run.read(place).default_stage()]


def _sections(a: _Side, b: _Side) -> Iterator[str]:
    starts = a.provenance.latest, b.provenance.latest
    unknown = " and ".join(label for label, start in zip("AB", starts, strict=True) if start is None)
    unrecorded = f"not recorded for {unknown}"
    sections: dict[str, list[str] | str] = {
        "Settings": _changed(a.settings, b.settings),
        "Code": unrecorded if unknown else [*_changed(a.commit, b.commit), *_code_lines(a, b)],
        "Data": _data_lines(a, b),
        "Starting weights": unrecorded if unknown else _changed(_weights(a), _weights(b)),
        "Packages": _changed(starts[0].packages, starts[1].packages)
        if starts[0] and starts[1]
        else unrecorded,
        "Hardware": unrecorded if unknown else _changed(a.machine or {}, b.machine or {}),
        "Scores": _score_lines(a, b),
    }
    for title, lines in sections.items():
        if lines and isinstance(lines, list):
            yield "\n  ".join([f"\n{title}:", *lines])
        else:
            yield f"\n{title}: {lines or 'the same'}"
    for label, side in (("A", a), ("B", b)):
        if varied := _varied(side.provenance):
            yield f"\n{label} is shown as of its latest start. Earlier ones had other {', '.join(varied)}."


def _varied(provenance: Provenance) -> list[str]:
    starts = provenance.starts
    varied = [
        key for key in ("code", "packages") if any(vars(each)[key] != vars(starts[0])[key] for each in starts)
    ]
    return [*varied, "settings or inputs"] if any(each.accepted_changes for each in starts) else varied


def _changed(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    def shown(values: Mapping[str, Any], key: str) -> str:
        value = values.get(key, _ABSENT)
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    keys = [key for key in {**first, **second} if first.get(key) != second.get(key)]
    return [f"{key}: {shown(first, key)} -> {shown(second, key)}" for key in keys]


def _weights(side: _Side) -> dict[str, str]:
    return {
        key: digest[:_SHOWN_OF_A_HASH] for key, digest in (side.group.weights if side.group else {}).items()
    }


def _code_lines(a: _Side, b: _Side) -> Iterator[str]:
    ours, theirs = a.code or {}, b.code or {}
    for name in sorted(ours.keys() | theirs.keys()):
        if name not in ours or name not in theirs:
            yield f"{name}: only in {'A' if name in ours else 'B'}"
            continue
        if name.endswith(".py"):
            before, after = (files[name].decode(errors="replace").splitlines() for files in (ours, theirs))
            yield from difflib.unified_diff(before, after, f"A/{name}", f"B/{name}", n=1, lineterm="")
        elif ours[name] != theirs[name]:
            yield f"{name}: differs"


def _data_lines(a: _Side, b: _Side) -> list[str] | str:
    """By their pixels, so the same images at another path are the same."""
    ours, theirs = a.images, b.images
    if unknown := [label for label, each in (("A", ours), ("B", theirs)) if not each.digests | each.sizes]:
        return f"not recorded for {' and '.join(unknown)}"
    keys = [*(ours.digests | ours.sizes)], [*(theirs.digests | theirs.sizes)]
    lines = theirs.changes_since(ours, [])
    lines += [f"{key}: only in A" for key in keys[0] if key not in keys[1]]
    lines += [f"{key}: only in B" for key in keys[1] if key not in keys[0]]
    unhashed = [
        key for key in keys[0] if key in keys[1] and not (key in ours.digests and key in theirs.digests)
    ]
    return lines + [f"{key}: its images have no hash to compare" for key in unhashed]


def _score_lines(a: _Side, b: _Side) -> list[str] | str:
    """Those of the weights that each gives. Only scores of one protocol are called better or worse."""
    scores = [_scores_of(side) for side in (a, b)]
    rows, exposures = [], []
    for key in {**scores[0], **scores[1]}:
        is_test, score = key
        values = [each.get(key) for each in scores]
        seen = [(exposure_of_test if is_test else exposure_of)(side.record, score) for side in (a, b)]
        seen = [way if value is not None else None for way, value in zip(seen, values, strict=True)]
        shown = [format_score(value) + MARKS[way] for value, way in zip(values, seen, strict=True)]
        rows.append([f"test {score}" if is_test else score, *shown, _verdict(a, b, key, *values)])
        exposures += seen
    if not rows:
        return "none yet"
    steps = [str(side.record.shipped_step(side.trial)) if side.trial else _ABSENT for side in (a, b)]
    table = Table(["", "A", "B", "B is"], [["step", *steps, ""], *rows], note=legend(exposures))
    return table.as_text().splitlines()


def _scores_of(side: _Side) -> dict[tuple[bool, str], float | None]:
    if side.trial is None:
        return {}
    validated = side.record.shipped_scores(side.trial)
    return {(False, key): validated[key] for key in validated if "/" in key} | {
        (True, key): value for key, value in side.trial.test.items()
    }


def _verdict(a: _Side, b: _Side, key: tuple[bool, str], first: float | None, second: float | None) -> str:
    if first is None or second is None or math.isnan(second - first):
        return ""
    is_test, score = key
    if not _comparable(a, b, is_test, score):
        return "not comparable"
    if first == second:
        return "the same"
    mode = _mode(a, score) or _mode(b, score)
    return format_difference(second, first, mode) if mode else f"{second - first:+.4g}"


def _comparable(a: _Side, b: _Side, is_test: bool, score: str) -> bool:
    """Whether it is of the same images by the same rules. Other sets may come and go."""
    name, facts = ScoreKey.parse(score).set, []
    for side in (a, b):
        own = side.started.facts if side.started else side.record.facts
        images = side.tested.get(f"data.test.{name}") if is_test else own.get("validation_sets", {}).get(name)
        facts.append(own | {"validation_sets": images})
    return scored_alike(facts[0], facts[1], [score])


def _mode(side: _Side, score: str) -> Mode | None:
    record, key, start = side.record, ScoreKey.parse(score), side.provenance.latest
    modes = {ScoreKey.parse(record.metric).metric: record.mode, **(start.modes if start else {})}
    for described in record.test_sets.values():
        modes |= described.modes
    return modes.get(key.metric)
