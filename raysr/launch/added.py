"""Checking the values of `raysr trials add` against the sweep's stored file, before the sweep sees them."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path

from raysr.config.composition import flatten, override, parse_overrides, split_key, under_any
from raysr.config.marks import Mark
from raysr.config.parts import paths_in
from raysr.config.reader import Document, value_at
from raysr.config.user_code import importing_only, own_files, references_in, with_stand_ins
from raysr.config.variables import map_texts, names_a_variable, unmasked
from raysr.data.seeding import CPU
from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.models.trust import is_own_code
from raysr.records.folder import RunFolder
from raysr.records.result import RunRecord
from raysr.records.settings import Settings
from raysr.records.stages import StageStart
from raysr.redaction import redact_values
from raysr.storage.paths import StoredPath
from raysr.sweep.growth import added_trials
from raysr.sweep.plan import Params, kinds_and_counts
from raysr.sweep.schedulers import rounds_in_any_epoch
from raysr.training.device.world import World
from raysr.training.setup import TrialSetup


def checked_trials(folder: StoredPath, overrides: Sequence[str], trust: Collection[str]) -> list[Params]:
    """The trials that have these values, one for each seed. It imports only code that the user trusts."""
    if StageStart.read(folder).each_from_itself:
        raise InputError(
            "each trial of this stage goes on from its own self in an earlier stage, which an added one "
            "would lack. Add it to that stage, before this one begins."
        )
    settings, changes = Settings.read(folder), parse_overrides(overrides)
    named = references_in([value for _, value, _ in changes])

    def is_trusted(reference: str) -> bool:
        known = reference in trust or reference in named or is_own_code(reference, folder)
        return known and not reference.startswith("__main__:")

    with importing_only(is_trusted, folder):
        stored = Document(with_stand_ins(settings.file, trust), {(): str(RunFolder(folder).experiment)})
        sweep = Experiment(stored, Path.cwd())
        for key, value, origin in changes:
            if problem := _why_fixed(sweep, key, value):
                raise InputError(f"{origin}: {problem}")
        trial = Experiment(override(sweep.document, changes), sweep.folder)
        # As the file has them once it is read: a relative path would mean another place to the sweep.
        written = trial.written_values
        given = {key: value_at(written, split_key(written, key)) for key, _, _ in changes}
        trials = added_trials(sweep, settings, given)
        sweep.for_trial(trials[0])  # the file's own value of a swept key may not go with those given
        _check_alike(sweep, trial)
        _check_variable(sweep, trials[0])
        _check_files(sweep, trial, given)
        _build(sweep, trial, given, folder)
    originals = {with_stand_ins(each, trust): each for each in references_in(settings.file)}
    return list(map_texts(trials, lambda text: originals.get(text, text)))


def _why_fixed(sweep: Experiment, key: str, value: object) -> str | None:
    """Why an added trial cannot set this key."""
    assert sweep.config.tune is not None
    if under_any(key, (*sweep.config.marked(Mark.WHOLE_RUN), "extends", "stages")):
        return f"`{key}` is the same for all trials."
    if redact_values({key: value}) != {key: value}:
        return 'a secret is not recorded, so it cannot tell trials apart. Write "${env:NAME}".'
    if key == "seed" and key not in sweep.config.tune.space:
        return "this sweep's trials all have the file's seeds. For more of them, raise `tune.seeds`."
    return None


def _check_alike(sweep: Experiment, trial: Experiment) -> None:
    """Refuses a trial that could not be ranked with the others, or that needs other workers than theirs."""
    tune, marked = sweep.config.tune, sweep.config.marked
    assert tune is not None
    before, now = flatten(sweep.values), flatten(trial.values)
    for key in (key for key in before | now if before.get(key) != now.get(key)):
        domain = tune.space.get(key)
        if under_any(key, marked(Mark.WHOLE_RUN)):
            problem = "is the same for all trials."
        elif under_any(key, marked(Mark.DECIDING, *[Mark.SCORING] if tune.same_scoring else [])):
            problem = "changes how a trial is scored, so this one could not be ranked with the others."
        elif under_any(key, ["resources"]) and not (domain and domain.holds(now.get(key))):
            problem = "the sweep's workers are sized for its own trials. To try this value, sweep the key."
        else:
            continue
        raise trial.locate(InputError(problem, key))
    if tune.scheduler.in_rounds and rounds_in_any_epoch(trial) != rounds_in_any_epoch(sweep):
        raise InputError(
            f"under `{tune.scheduler.type}` all trials meet at the same steps, and these values would "
            "change those. Leave the run's length, `train.validate_every` and warm-ups as they are."
        )


def _check_variable(sweep: Experiment, params: Params) -> None:
    """Under `pbt` other trials may take these values over, and vary them."""
    tune = sweep.config.tune
    assert tune is not None
    for key, domain in tune.space.items():
        if tune.scheduler.type == "pbt" and domain.is_continuous and params.get(key) is None:
            raise InputError(f"`pbt` varies {key}, so every trial needs a value for it.")


def _check_files(sweep: Experiment, trial: Experiment, given: Params) -> None:
    if modules := own_files(given).keys() - own_files(sweep.document.values).keys():
        raise InputError(
            f"{min(modules)} is not among the code that the sweep began with, so its workers may lack it. "
            "Add it to `tune.space`, and run the sweep's command with --accept-changes."
        )
    known = {path for _, path in paths_in(sweep.config)}
    if all(Path(path).exists() for path in known):  # else the sweep's files are on other machines
        for key, path in paths_in(trial.config):
            if not Path(path).exists():
                raise trial.locate(InputError(f"there is no file or folder {path}", key))


def _build(sweep: Experiment, trial: Experiment, given: Params, folder: StoredPath) -> None:
    """Only building tells whether a type or a count will do. That needs the data, so it must be here."""
    assert sweep.config.tune is not None
    space = sweep.config.tune.space
    outside = {key: value for key, value in given.items() if not (key in space and space[key].holds(value))}
    inputs = {key: each for key, each in trial.written_values.items() if key not in ("output", "tracking")}
    is_elsewhere = names_a_variable(unmasked(inputs)) or "://" in json.dumps(inputs)
    if not outside or not kinds_and_counts(outside) or is_elsewhere:
        return
    if all(Path(path).exists() for _, path in paths_in(trial.config)):
        with trial.locating_errors():
            style = TrialSetup.load(trial, World(CPU, alone=True), RunFolder(folder).trial().path).build()
        if sweep.config.tune.same_scoring and RunRecord.read(folder).scored_otherwise(style.all_facts):
            raise InputError("with these values a trial is scored otherwise, so it could not be ranked.")
