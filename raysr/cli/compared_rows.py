"""The rows that the arguments of `raysr compare` mean, and their names."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from raysr.cli.arguments import is_folder, label, load_models
from raysr.errors import InputError, some_of
from raysr.models.bicubic import BICUBIC, Bicubic
from raysr.models.compare import Contender, numbered
from raysr.models.load import stored_path
from raysr.models.starting import starting_model
from raysr.records.folder import RunFolder, TrialFolder, parent_of
from raysr.records.result import RunRecord
from raysr.records.stages import StageStart, default_stage
from raysr.redaction import redact
from raysr.storage.paths import StoredPath, near
from raysr.styles.catalog import SINGLE_UPSCALER_STYLE, find_style
from raysr.training.interface.saved_model import SavedModel
from raysr.views.comparison.names import setting_names
from raysr.weights.reference import WeightsRef

log = logging.getLogger(__name__)


class _Unnamed(NamedTuple):
    row: Contender
    longer_names: list[str]
    """What it is called, in turn, while another row of its scale has its name."""


def load_rows(
    arguments: list[list[str]],
    labels: Sequence[str],
    trust: list[str] | None,
    weights: str | None,
    overrides: dict[str, Any],
) -> list[Contender]:
    """`arguments` are those of `split_models`. `overrides` is filled."""
    if weights is not None and not any(is_folder(words[0]) for words in arguments):
        raise InputError(
            "--weights chooses among a run folder's files, and no MODEL is a folder. Leave it out."
        )

    def load(words: list[str], choice: str | None = weights) -> SavedModel:
        return load_models([words], trust, choice if is_folder(words[0]) else None, overrides)[0]

    found: list[_Unnamed] = []
    for words in arguments:
        folder = default_stage(stored_path(words[0])) if is_folder(words[0]) else None
        record = RunRecord.find(folder) if folder else None
        if folder and record and (record.seeds > 1 or record.settings):
            found += _settings(folder, record, words, load)
        elif folder and len(arguments) == 1 and weights is None and (steps := _kept_steps(folder)):
            found += [_Unnamed(Contender(name, [load(words, step)]), []) for name, step in steps.items()]
        else:
            found.append(_one_model(load(words), words, overrides))
    rows = _named(found)
    return _labelled(rows, labels) if labels else rows


def _kept_steps(folder: StoredPath) -> dict[str, str]:
    """By their names in the table. Empty if there is only one."""
    kept = [held for held in WeightsRef.find(folder).held_steps() if held.file.suffix == ".safetensors"]
    if len(kept) > 1:
        return {f"step {held}": str(held.step) for held in kept}
    log.info("This run has weights files of one step only. `train.keep_every` keeps more.")
    return {}


def _settings(
    folder: StoredPath, record: RunRecord, words: list[str], load: Callable[[list[str]], SavedModel]
) -> list[_Unnamed]:
    """Those of a seeded sweep, in the order of its grid."""
    if not record.settings:
        raise InputError(
            f"no trial of {near(folder)} has run to its end, so no setting has a mean. "
            "Let the sweep go on, or name trials' folders."
        )
    counted = {trial for setting in record.settings for trial in setting.trials}
    run_name, remarks = _run_name(folder, record), []
    if others := [f"{t.id} ({t.shown_status})" for t in record.included if t.id not in counted]:
        log.warning(f"Left out, since they did not run in full or repeat another: {some_of(others)}.")
    # A mean of the seeds that survived flatters its setting, so the table itself has to say so.
    if missing := len(record.trials) - len(counted):
        remarks.append(f"The means leave out {missing} of the {len(record.trials)} trials of {run_name}.")
    if source := _common_source(folder):
        remarks.append(
            f"All seeds of {run_name} began from one model, so its stage '{source}' adds no spread."
        )
    settings = sorted(record.settings, key=lambda setting: min(int(trial[1:]) for trial in setting.trials))
    names = setting_names([{k: v for k, v in each.params.items() if k != "scale"} for each in settings])
    found = []
    for setting, name in zip(settings, names, strict=True):
        models = [load([RunFolder(folder).trial(trial).path.uri, *words[1:]]) for trial in setting.trials]
        row = Contender(name or run_name, _by_seed(models), is_setting=True, remarks=remarks)
        found.append(_Unnamed(row, [f"{run}: {name}".rstrip(": ") for run in (run_name, redact(words[0]))]))
    return found


def _common_source(folder: StoredPath) -> str | None:
    """The earlier stage from whose winner all trials descend, if there is one."""
    start = StageStart.read(folder)
    if start.source and start.each_from_itself:
        return _common_source(parent_of(folder) / start.source)
    return start.source


def _run_name(folder: StoredPath, record: RunRecord) -> str:
    """A stage's record has only the stage's name."""
    above = parent_of(folder)
    return f"{above.name}/{record.name}" if RunFolder(above).has_stages else record.name


def _by_seed(models: list[SavedModel]) -> list[SavedModel]:
    return sorted(models, key=lambda model: model.card.config.get("seed", 0))


def _one_model(model: SavedModel, words: list[str], overrides: dict[str, Any]) -> _Unnamed:
    if isinstance(model, Bicubic):
        return _Unnamed(Contender(BICUBIC, [model], is_fixed=True), [])
    trial = TrialFolder.holding(model.file)
    if trial is None or not trial.run.has_record:
        names = [model.file.name, words[0]]
        names = [label([name, *words[1:]], overrides) for name in names]
    else:
        names = [*_trial_names(trial), label([words[0].rstrip("/"), *words[1:]], overrides)]
        names = [f"{name} (step {model.card.step})" for name in names]
    return _Unnamed(Contender(names[0], [model]), names[1:])


def _trial_names(trial: TrialFolder) -> list[str]:
    try:
        record = RunRecord.read(trial.run.path)
    except InputError:  # naming a trial's folder is the way around a damaged record
        return []
    names = setting_names([each.params for each in record.trials])
    name = dict(zip((each.id for each in record.trials), names, strict=True)).get(trial.path.name)
    run_name = _run_name(trial.run.path, record)
    return [name, f"{run_name}: {name}"] if name else [run_name]


def _named(found: list[_Unnamed]) -> list[Contender]:
    while True:
        counts = Counter((each.row.name, each.row.scale) for each in found)
        alike = [each for each in found if counts[each.row.name, each.row.scale] > 1]
        if not alike:
            return [each.row for each in found]
        if not any(each.longer_names for each in alike):
            raise InputError(f"{alike[0].row.name} is given twice")
        for row, longer in alike:
            row.name = longer.pop(0) if longer else row.name


def _labelled(rows: list[Contender], labels: Sequence[str]) -> list[Contender]:
    """Rows of one label and scale become the seeds of one row. Bicubic needs no label."""
    named = rows if len(labels) == len(rows) else [each for each in rows if each.name != BICUBIC]
    if len(labels) != len(named) or not all(map(str.strip, labels)):
        raise InputError(f"give one --label, not empty, for each of these rows in turn:\n{numbered(named)}")
    for row, name in zip(named, labels, strict=True):
        row.name = name
    merged: dict[tuple[str, int | None], Contender] = {}
    for row in rows:
        if (first := merged.setdefault((row.name, row.scale), row)) is not row:
            first.models, first.is_setting = _by_seed(first.models + row.models), True
            first.remarks = [*first.remarks, *row.remarks]
            _check_seeds(first)
    return list(merged.values())


def _check_seeds(row: Contender) -> None:
    networks = [(type(model), model.card.values.get("network")) for model in row.models]
    problem = ""
    if any(network != networks[0] for network in networks):
        problem = "their networks differ"
    elif len(set(row.seeds)) < len(row.seeds):
        problem = "two have the same seed"
    if problem:
        raise InputError(
            f"models with the one label '{row.name}' count as seeds of one setting, but {problem}. "
            "Give them different labels."
        )


def with_baselines(rows: list[Contender]) -> list[Contender]:
    """For runs on their own sets: adds the weights that they started from, and bicubic."""
    given = {model.file.uri for row in rows for model in row.models}
    starts: dict[tuple[str, ...], list[Contender]] = {}
    known: dict[TrialFolder | None, SavedModel | None] = {}  # a run's kept steps share their start
    for row in rows:
        if (start := _start_of(row, known)) and not given.issuperset(
            files := [m.file.uri for m in start.models]
        ):
            starts.setdefault(tuple(files), []).append(start)
    added = [alike[0] for alike in starts.values()]
    for start in added:
        if sum(other.scale == start.scale for other in added) == 1:
            start.name = "step 0"
    models = [row.models[0] for row in rows]
    if all(isinstance(model, find_style(SINGLE_UPSCALER_STYLE).Model) for model in models):
        added.append(Contender(BICUBIC, [Bicubic(models[0].device)], is_fixed=True))
    return rows + added


def _start_of(row: Contender, known: dict[TrialFolder | None, SavedModel | None]) -> Contender | None:
    starts = {}
    for model in row.models:
        if (trial := TrialFolder.holding(model.file)) not in known:
            known[trial] = starting_model(model)
        if (start := known[trial]) is None:
            return None
        starts[start.file.uri] = start
    name = re.sub(r" \(step \d+\)$", "", row.name)
    is_fixed = len(starts) == 1 < len(row.models)
    return replace(row, name=f"{name}, step 0", models=list(starts.values()), is_fixed=is_fixed)
