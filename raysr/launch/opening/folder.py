"""Opening a run folder, which is continued only with the settings that it began with."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import yaml

from raysr.config.composition import flatten, under_any
from raysr.config.fields import sections_in
from raysr.config.marks import Mark
from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.launch.opening.forking import checkpoint_in
from raysr.launch.opening.identity import settle_identity
from raysr.launch.opening.requests import answer_requests
from raysr.networks.catalog import NetworkConfig
from raysr.records.folder import RunFolder, TrialFolder
from raysr.records.result import NO_METRIC, RunRecord
from raysr.records.scores import ScoreKey
from raysr.records.settings import DEFAULTS, Settings, WholeFile
from raysr.redaction import without_secrets
from raysr.storage.paths import StoredPath
from raysr.sweep.growth import grow_sweep, swept_keys
from raysr.sweep.plan import Plan
from raysr.training.rate_request import overridden_rates

Kind = Literal["sweep", "single"]
Changes = dict[str, tuple[Any, Any]]
"""Each dotted key, with its value before and now."""

_FROM_THE_FILE = {"metric", "mode", "objectives", "rank_by", "seeds", "ship", "ship_is_auto", "style"}
_PROMOTING_KEYS = {"bayes": ["tune.scheduler"], "promotion": ["tune.search"]}


class ChangedFile(InputError):
    """The file differs from the one that the run began with. `listing` has a line for each key."""

    def __init__(self, message: str, listing: str) -> None:
        super().__init__(message)
        self.listing = listing


@dataclass(frozen=True)
class Opening:
    """A folder's record as this command would have it. Nothing is written before `write`."""

    record: RunRecord
    plan: Plan
    """The trials that the record has and that still count, and those that it lacks."""
    resume_from: StoredPath | None
    """Where trials without a checkpoint begin: what the run's first command was given."""
    changed: bool
    defaults: int = DEFAULTS
    """The version of the defaults that the run began with."""
    given_rates: Collection[str] = ()
    """They are stored, since a trial may first meet a change after a restart that has no overrides."""

    def write(self, experiment: Experiment, whole: WholeFile | None = None) -> None:
        folder, started_from = experiment.run_folder, str(self.resume_from) if self.resume_from else None
        settings = Settings(
            values=experiment.values,
            file=experiment.written_values,
            resume_from=started_from,
            defaults=self.defaults,
            given_rates=sorted(self.given_rates),
            whole=whole,
        )
        # The record first: after a crash between the two, a change has to be accepted again, and is not lost.
        if self.changed:
            self.record.write(folder)
        settings.write(folder)
        RunFolder(folder).experiment.write(yaml.safe_dump(experiment.values, sort_keys=False).encode())


def open_record(
    experiment: Experiment,
    kind: Kind,
    plan: Plan,
    *,
    accept_changes: bool,
    resume_from: StoredPath | None,
    shared_store: bool = False,
    finished: bool = False,
    inherited: Collection[str] = (),
) -> Opening:
    """A run that is known to be `finished` stays stopped, whatever has become of its callbacks.

    The keys in `inherited` name the same weights of an earlier stage as before, perhaps under another path.
    """
    folder = experiment.run_folder
    earlier = RunRecord.find(folder)
    if earlier is not None and not finished:
        answer_requests(earlier, folder)
    moved = earlier is not None and settle_identity(earlier, experiment, shared_store=shared_store)
    record, changes, lifted = new_record(experiment, kind, plan), {}, False
    defaults, given_rates = DEFAULTS, overridden_rates(experiment)
    begun = earlier is not None and (earlier.is_steered or has_learned(earlier, folder))
    if resume_from and not begun:
        resume_from = checkpoint_in(resume_from)
    if earlier is not None and begun:
        _check_same_kind(earlier, kind, folder)
        settings = Settings.read(folder)
        began, defaults = settings.resume_from, settings.defaults
        if resume_from and began and began.startswith(f"{resume_from}/"):  # that run may have gone on since
            resume_from = None
        resume_from = resume_from and checkpoint_in(resume_from)
        _check_resume_from(resume_from, began, earlier, folder)
        if str(resume_from) != began:
            resume_from = StoredPath(began) if began else None
        changes = _changes(settings.values, experiment, kind)
        changes = {key: change for key, change in changes.items() if key not in inherited}
        changes = _without_free_metrics(changes, settings.values, experiment, earlier, record)
        # A swept key's value is part of what a trial is, so a change to it makes other trials.
        swept = swept_keys(settings, experiment) if kind == "sweep" and experiment.config.tune else ()
        shared = {key: change for key, change in changes.items() if not under_any(key, swept)}
        if changes:
            _check_changes(changes, shared, earlier, experiment, accepted=accept_changes)
        else:
            given_rates.update(settings.given_rates)
        lifted = not finished and stop_is_lifted(earlier, experiment)
        if swept:
            plan = grow_sweep(earlier, experiment, plan, settings, shared)
        elif changes or lifted:
            earlier.reopen_trials()
        if shared or lifted:
            _check_not_cleaned(earlier, plan, folder)
        _check_checkpoints_remain(earlier, folder)
        record = earlier.model_copy(update=record.model_dump(include=_FROM_THE_FILE))
        record.planned_trials = len(plan)
    elif earlier is not None and earlier.kind == kind:  # nothing was learned yet, so any change is fine
        record.id, record.first_name, record.output = earlier.id, earlier.first_name, earlier.output
        record.trials = [t.model_copy(update={"params": plan[t.id]}) for t in earlier.trials if t.id in plan]
    return Opening(record, plan, resume_from, moved or lifted or bool(changes), defaults, given_rates)


def has_learned(record: RunRecord | None, folder: StoredPath) -> bool:
    """Whether any trial has saved. Before that, any change is fine."""
    return record is not None and any(
        t.weights or RunFolder(folder).trial(t.id).checkpoint_steps() for t in record.trials
    )


def stop_is_lifted(run: RunRecord, experiment: Experiment) -> bool:
    """Whether a callback that may have stopped a single run has other keys now, or is gone."""
    if run.kind != "single" or not any(trial.status == "stopped" for trial in run.included):
        return False
    before = without_secrets(Settings.read(experiment.run_folder).values.get("callbacks", {}))
    now = without_secrets(experiment.values["callbacks"])
    return any(now.get(name) != keys for name, keys in before.items())


def _check_not_cleaned(run: RunRecord, plan: Plan, folder: StoredPath) -> None:
    if plan.keys() <= {trial.id for trial in run.included if trial.pruned}:
        raise InputError(
            f"the checkpoints of {folder} have been freed, so it cannot go on with other values. Give this "
            f"run a new `name`, as in name={run.name}-2, and start from the `weights:` of the old one."
        )


def _check_checkpoints_remain(run: RunRecord, folder: StoredPath) -> None:
    for trial in run.included:
        place = folder / trial.id
        gone = not trial.done and trial.checkpoints and not TrialFolder(place).checkpoint_steps()
        if gone and place.names():
            raise InputError(
                f"the checkpoints of {place} are gone, and training it anew would overwrite its weights. "
                f"Restore them, move {place} away, or use a new `name` and start from its `weights:`."
            )


def new_record(experiment: Experiment, kind: Kind, plan: Plan) -> RunRecord:
    config = experiment.config
    directions, deciding = config.directions(), config.deciding_score()
    metric = deciding or NO_METRIC
    name = ScoreKey.parse(metric).metric
    first_of_that_name = next((score for score in directions if ScoreKey.parse(score).metric == name), None)
    named_in_full = any("/" in asked for asked in config.asked_metrics[:1])
    return RunRecord(
        name=config.name,
        output=config.output,
        kind=kind,
        style=config.style,
        metric=name if first_of_that_name == deciding and not named_in_full else metric,
        mode=directions.get(metric, "max"),
        objectives=config.objectives() if len(config.objectives()) > 1 else {},
        seeds=config.tune.seeds if config.tune and kind == "sweep" else 1,
        planned_trials=len(plan),
        ship="last" if config.train.ship == "last" else "best",
        ship_is_auto=config.train.ship == "auto",
        rank_by=config.tune.rank_by if config.tune else "shipped",
    )


def _check_same_kind(earlier: RunRecord, kind: Kind, folder: StoredPath) -> None:
    if earlier.kind != kind:
        holds = f"a {earlier.style} sweep" if earlier.kind == "sweep" else f"a single {earlier.style} run"
        command = "tune" if earlier.kind == "sweep" else "train"
        raise InputError(
            f"{folder} holds {holds}, which this command cannot continue, but `raysr {command}` can. "
            f"Give this run a new `name`, as in name={earlier.name}-2",
            key="name",
        )


def _check_resume_from(
    asked: StoredPath | None, began: str | None, run: RunRecord, folder: StoredPath
) -> None:
    if asked is None or str(asked) == began:
        return
    for trial in run.trials:
        files = RunFolder(folder).trial(trial.id)
        steps = files.checkpoint_steps()
        if steps and str(asked) == str(files.checkpoint(steps[-1])):
            return
    raise InputError(
        f"{folder} already holds results, which starting from {asked} would overwrite. "
        f"Give this run a new `name`, as in name={run.name}-2, or leave out --resume-from to continue it."
    )


def _changes(stored: dict[str, Any], experiment: Experiment, kind: Kind) -> Changes:
    before, now = flatten(without_secrets(stored)), flatten(without_secrets(experiment.values))
    # A key that a later raysr added, and that the file does not set, is no change.
    keys = [*before, *flatten(experiment.written_values)]
    changes = {key: (before.get(key), now.get(key)) for key in keys if before.get(key) != now.get(key)}
    changes |= dict(_reorderings(stored, experiment.values))
    harmless = experiment.config.marked(Mark.FREE)
    if kind == "single":
        harmless += experiment.config.marked(Mark.FOR_SWEEPS)
    # Handing the rest of a sweep to a searcher or scheduler of Ray's changes no trial that has run.
    for key in ("tune.search", "tune.scheduler.type"):
        if now.get(key) == "external":  # the default of the other follows it
            harmless += (key.removesuffix(".type"), *_PROMOTING_KEYS.get(before.get(key, ""), ()))
    return {key: change for key, change in changes.items() if not under_any(key, harmless)}


def _without_free_metrics(
    changes: Changes, stored: dict[str, Any], experiment: Experiment, earlier: RunRecord, wanted: RunRecord
) -> Changes:
    """Metrics may come and go while the same scores decide, and weights that are hashed may move."""
    decided, decides = (_deciding_keys(each) for each in (earlier, wanted))
    if earlier.metric != NO_METRIC and decided != decides:
        return changes
    before = {f"metrics.{name}" for name in stored.get("metrics", {})}
    now = {f"metrics.{name}": spec for name, spec in experiment.config.metrics.items()}
    free = (before ^ now.keys()) | {f"{key}.weights" for key in now if now[key].checks_weights}
    return {key: change for key, change in changes.items() if key != "metrics" and not under_any(key, free)}


def _deciding_keys(record: RunRecord) -> list[str]:
    """The keys at which the settings of its objectives would be."""
    return [f"metrics.{ScoreKey.parse(score).metric}" for score in record.objectives or [record.metric]]


def _reorderings(before: Any, now: Any, key: str = "") -> Iterator[tuple[str, tuple[Any, Any]]]:
    """Named sections in another order: the first validation set decides, and steps run in turn."""
    if not (isinstance(before, dict) and isinstance(now, dict)):
        return
    old, new = ([name for name in one if name in other] for one, other in ((before, now), (now, before)))
    if old != new and all(isinstance(now[name], dict) for name in new):
        yield key, (old, new)
    for name in new:
        yield from _reorderings(before[name], now[name], f"{key}.{name}".lstrip("."))


def _check_changes(
    changes: Changes, shared: Changes, record: RunRecord, experiment: Experiment, *, accepted: bool
) -> None:
    """`shared` are those of the changes that apply to every trial."""
    folder = experiment.run_folder
    listing = "".join(
        f"\n  {key}: {json.dumps(old)} -> {json.dumps(new)}" for key, (old, new) in changes.items()
    )
    refusal = f"the experiment differs from the one that {folder} began with:{listing}\n"
    new_name = f"Give this run a new `name`, as in name={record.name}-2"
    if not accepted:
        raise ChangedFile(
            f"{refusal}{new_name}, or pass --accept-changes to go on with the new values.", listing
        )
    rescoring = set(experiment.config.marked(Mark.DECIDING, Mark.SCORING))
    if _deciding_keys(record) == _deciding_keys(new_record(experiment, record.kind, {})):
        rescoring = rescoring - {"metrics"} | {*_deciding_keys(record)}
    if record.kind == "sweep" and any(under_any(key, rescoring) for key in changes):
        raise InputError(f"{refusal}The scores of earlier and later trials could not be compared. {new_name}")
    starting = ["train"] if experiment.config.train.weights else []
    for key, section in sections_in(experiment.config):
        added = changes.get(f"{key}.type", (True,))[0] is None
        starting += [key] if isinstance(section, NetworkConfig) and section.weights and not added else []
    if changed := [key for key in starting if f"{key}.weights" in shared]:
        raise InputError(
            f"{refusal}The run continues from its checkpoint, so it cannot start from other weights. "
            f"{new_name}, or set {changed[0]}.weights to null."
        )
