"""An experiment from a run's folder alone, to continue it or to fork it.

Anyone may have written that folder, so what it names is imported only under the rules of `models/trust.py`.
"""

import logging
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from raysr.config.code_copy import CODE_KEY, SAVED, CodeCopy, is_importable
from raysr.config.composition import Overrides, flatten, override, parse_overrides, split_key, under_any
from raysr.config.fields import resolve_location
from raysr.config.reader import Document, value_at
from raysr.config.staged_file import Change
from raysr.config.user_code import references_in, with_stand_ins
from raysr.errors import InputError
from raysr.experiment.load import Experiment, add_to_path, with_changes
from raysr.experiment.paths import is_swept, map_paths
from raysr.experiment.trial_file import with_trial
from raysr.launch.opening.defaults import as_begun
from raysr.launch.opening.folder import has_learned
from raysr.launch.opening.forking import trial_in
from raysr.models.trust import check_copy, guarded_keys, is_own_code, is_own_file, pyiqa_options
from raysr.records.folder import SETTINGS_FILE, RunFolder, checkpoint_step, parent_of
from raysr.records.provenance import Provenance, Source, read_copies
from raysr.records.settings import Settings, WholeFile
from raysr.records.stages import Run, read_trial, whole_run
from raysr.redaction import MASK, without_secrets
from raysr.storage.paths import StoredPath, near

log = logging.getLogger(__name__)

_LONGEST_NAME = 95
_PLACING = ("name", "output")


@dataclass(frozen=True)
class StoredFile:
    """An experiment's values, as a run or one of its stages holds them."""

    place: StoredPath
    values: dict[str, Any]
    folder: str
    """Where its relative paths start."""
    own: bool
    """Whether this user has run these very values."""
    latest: StoredPath
    """The stage whose files and code are the newest."""

    def with_values(self, values: dict[str, Any]) -> "StoredFile":
        """Such as a trial's. Those come from the record, which the evidence of `own` does not cover."""
        return replace(self, values=values, own=self.own and _risks(values) <= _risks(self.values))

    @classmethod
    def of_run(cls, place: StoredPath) -> "StoredFile":
        run = Run.read(place)
        if not run.begun:
            raise InputError(f"no stage of {near(place)} has begun yet. Name the experiment file.")
        first, latest = run.folder_of(next(iter(run.begun))), run.folder_of(str(run.latest))
        settings = Settings.read(first)  # every command opens the first stage, and so writes these anew
        whole = settings.whole
        if whole and bool(whole.values.get("stages")) == run.has_stages:
            return cls(place, whole.values, whole.folder, is_own_file(whole), latest)
        values = _joined_stages(run) if run.has_stages else settings.file
        return cls(place, values, str(Path.cwd()), False, latest)

    @classmethod
    def of_stage(cls, place: StoredPath) -> "StoredFile":
        """The plain file of a stage, or of a run without stages."""
        settings = Settings.read(place)
        file = WholeFile(values=settings.file, folder=settings.whole.folder if settings.whole else "")
        return cls(place, settings.file, file.folder or str(Path.cwd()), is_own_file(file), place)


def reopen(
    place: StoredPath, overrides: Overrides = (), trust: Collection[str] = ()
) -> tuple[Experiment, StoredPath | None]:
    """Under another `name` or `output` it is repeated. Also gives the checkpoint that it has to begin at."""
    if (whole := whole_run(place)) != place:
        raise InputError(
            f"{near(place)} is one stage of {near(whole)}. Name that run to continue it, or fork the stage "
            f"with --resume-from {shlex.quote(near(place))}."
        )
    changes = parse_overrides(overrides)
    experiment = _open_to_train(StoredFile.of_run(place), changes, trust)
    run = Run.read(place)
    first = next(iter(run.begun))
    began = Settings.read(run.folder_of(first)).resume_from
    # A fork that has saved nothing yet would otherwise be taken for a new run, and start at step 0.
    anew = str(experiment.run_folder) != str(place) or not has_learned(run.begun[first], run.folder_of(first))
    return experiment, StoredPath(began) if began and anew else None


def fork(place: StoredPath, overrides: Overrides = (), trust: Collection[str] = ()) -> Experiment:
    """The file of the trial that a run, a trial or a checkpoint means, as `<name>-fork` beside its run."""
    trial = trial_in(place)
    if trial is None or not trial.run.has_record:
        raise InputError(f"{near(place)} is no run's folder and lies in none. Name an experiment file too.")
    stage, (_, entry) = trial.run.path, read_trial(trial)
    step = checkpoint_step(str(place))
    stored = StoredFile.of_stage(stage)
    values = with_trial(stored.values, trial, entry.params if step is None else entry.params_at(step))
    run = whole_run(stage)
    placed = [("name", f"{run.name[:_LONGEST_NAME]}-fork"), ("output", parent_of(run).uri)]
    changes = [(key, value, f"the fork of {near(place)}") for key, value in placed]
    changes += parse_overrides(overrides)
    return _open_to_train(stored.with_values(values), changes, trust)


def _risks(values: dict[str, Any]) -> set[str]:
    guarded = (f"{key}={value_at(values, split_key(values, key))}" for key in guarded_keys(values))
    return {*references_in(values), *guarded}


def _open_to_train(stored: StoredFile, changes: Sequence[Change], trust: Collection[str]) -> Experiment:
    experiment = open_stored(stored, changes, trust)
    if not stored.own:
        _check_pyiqa(stored, experiment, changes)
    _check_credentials(stored, experiment, changes)
    return experiment


def open_stored(stored: StoredFile, changes: Sequence[Change], trust: Collection[str]) -> Experiment:
    """With the defaults that it began with. Paths among the `changes` start from the current folder."""
    saved = any((key, value) == (CODE_KEY, SAVED) for key, value, _ in changes)
    changes = [change for change in changes if change[:2] != (CODE_KEY, SAVED)]
    placing = [change for change in changes if change[0] in _PLACING]
    changes = [change for change in changes if change[0] not in _PLACING]
    origin = f"the experiment stored in {near(stored.place)}"
    document = _placed(Document(with_stand_ins(stored.values, trust), {(): origin}), stored)
    _check_guarded(stored, override(document, changes), changes)
    typed = references_in([value for _, value, _ in changes])
    folder = _prepare_imports(stored, override(document, changes), [*trust], typed, saved=saved)
    experiment = Experiment(override(document, changes), folder)
    if folder != (base := _base_of(stored)):
        values = map_paths(experiment, document.values, lambda key, text: _anchored(key, text, base))
        document = Document(values | {"output": parent_of(stored.place).uri}, document.origins)
    if folder != Path.cwd():
        changes = [
            (key, map_paths(experiment, value, lambda key, text: _anchored(key, text, Path.cwd()), key), at)
            for key, value, at in changes
        ]
        placing = [(k, resolve_location(str(v)) if k == "output" else v, at) for k, v, at in placing]
    source = with_changes(_source_of(stored.latest), [*changes, *placing])
    experiment = as_begun(Experiment(override(document, changes), folder, source=source))
    return (
        Experiment(override(experiment.document, placing), folder, source=source) if placing else experiment
    )


def _anchored(key: str, path: str, base: Path) -> str:
    """A swept value is part of what a trial is, and so stays as it was written."""
    return path if is_swept(key) else resolve_location(path, base)


def _placed(document: Document, stored: StoredFile) -> Document:
    """Where the folder is now. It may have moved, and a remote one's credentials were not stored."""
    output, written = parent_of(stored.place).uri, str(document.values.get("output"))
    changes = [("name", stored.place.name, document.locate(()))]
    if resolve_location(written, _base_of(stored)) != output or _base_of(stored) != Path(stored.folder):
        changes.append(("output", output, document.locate(())))
    return override(document, changes)


def _base_of(stored: StoredFile) -> Path:
    """The folder that it was started in, or where that has moved together with the run."""
    output, local = Path(str(stored.values.get("output"))), stored.place.local
    if Path(stored.folder).is_dir() or local is None or output.is_absolute():
        return Path(stored.folder)
    depth = len(output.parts)
    moved = local.parent.parts[len(local.parent.parts) - depth :] == output.parts
    return local.parents[depth] if moved else Path(stored.folder)


def _check_credentials(stored: StoredFile, experiment: Experiment, changes: Sequence[Change]) -> None:
    """Refuses an address whose credentials were masked. Any other secret is read from a variable."""
    for key, value in flatten(without_secrets(experiment.document.values)).items():
        given = key == "output" or under_any(key, [name for name, _, _ in changes])
        if MASK in str(value) and not given:
            raise InputError(
                f"{near(stored.place)} holds no credentials, so `{key}` was stored as {value}. "
                f"Give it again, as {key}=..."
            )


def _check_guarded(stored: StoredFile, document: Document, changes: Sequence[Change]) -> None:
    given_keys = ["output", *(key for key, _, _ in changes)]  # the output is where the user found the run
    guarded = [key for key in guarded_keys(document.values) if not under_any(key, given_keys)]
    if guarded and not stored.own:
        raise _not_given(stored, guarded[0])


def _check_pyiqa(stored: StoredFile, experiment: Experiment, changes: Sequence[Change]) -> None:
    """A stage or a sweep can add an option far from the section that has the `type`."""
    typed = [
        (key.rpartition(".")[2], value)
        for name, given, _ in changes
        for key, value in flatten(given, name).items()
    ]
    for values in _trial_values(experiment):
        for key in guarded_keys(values):
            options = flatten(pyiqa_options(value_at(values, split_key(values, key))))
            for option, value in options.items():
                if (option.rpartition(".")[2], value) not in typed:
                    raise _not_given(stored, f"{key}.{option}")


def _trial_values(experiment: Experiment) -> Iterator[dict[str, Any]]:
    """Each stage's plain file, and the same at the options or the ends of each swept key of a metric."""
    for stage in experiment.each_stage:
        yield stage.written_values
        for key, domain in (stage.config.tune.space if stage.config.tune else {}).items():
            if "metrics" in key.split("."):
                yield from (stage.for_trial({key: value}).written_values for value in domain.examples())


def _not_given(stored: StoredFile, key: str) -> InputError:
    return InputError(
        f"{near(stored.place)} is not known as a run of yours, and its `{key}` could send out your "
        f"credentials or load any file. Read it in {SETTINGS_FILE}, and give it yourself, as {key}=..."
    )


def _prepare_imports(
    stored: StoredFile, document: Document, trust: list[str], typed: list[str], *, saved: bool
) -> Path:
    """Refuses code that is not trusted, before any is imported. Gives the folder to work from."""
    at_home = stored.own and Path(stored.folder).is_dir()
    folder = Path(stored.folder) if at_home else Path.cwd()
    add_to_path(folder)
    references = references_in(document.values)
    copy = CodeCopy.read(stored.latest) if references else CodeCopy()
    if saved and not copy.files:
        raise InputError(f"{near(stored.place)} has no copy of any code. Leave out {CODE_KEY}={SAVED}.")
    held = [each for each in references if copy.holds(each)]
    # Away from home, a module of the same name in the current folder could be anyone's.
    away = stored.own and not at_home and not trust
    copied = bool(held) and (saved or away or any(map(copy.is_needed_for, held)))
    if copied:
        check_copy(copy, held, trust, RunFolder(stored.latest).code)
    elif stored.place.local and not all(map(is_importable, trust)):
        folder = stored.place.local.parents[1]  # without a copy, the modules usually lie beside `output`
        add_to_path(folder)

    def is_trusted(reference: str) -> bool:
        if reference in (*trust, *typed) or (copied and reference in held):
            return True
        return (stored.own and (at_home or reference not in held)) or is_own_code(reference, stored.latest)

    for reference in references:
        if reference.startswith("__main__:"):
            name = reference.partition(":")[2]
            raise InputError(
                f"{near(stored.place)} was trained with {name}, which a script or notebook defined. Run that "
                f"again, or put the class in a file such as mine.py, and add --trust mine:{name}"
            )
    named = [value for key, value in flatten(document.values).items() if key.endswith(("type", "style"))]
    unknown = [each for each in references if not is_trusted(each)]
    # Other text can have the form `a:b` too. It is harmless where no such module can be found.
    if any(each in named or is_importable(each) for each in unknown):
        flags = " ".join(f"--trust {each}" for each in unknown)
        raise InputError(
            f"{near(stored.place)} was trained with {', '.join(unknown)}, and importing that runs its code. "
            f"If you know the code, add {flags}"
        )
    if copied:
        log.info("Importing the run's own copy of the modules, in %s.", near(RunFolder(stored.latest).code))
        copy.install()
    return folder


def _source_of(stage: StoredPath) -> Source:
    """The files and the overrides of its latest start, which this one builds on."""
    if (start := Provenance.read(stage).latest) is None:
        return Source()
    if start.python_callbacks:
        names = ", ".join(start.python_callbacks)
        log.warning("The callbacks that `raysr.run` was given are in no file, and are left out: %s.", names)
    run = RunFolder(stage)
    files = read_copies(run, run.written, start.written)
    texts = {name: content.decode(errors="replace") for name, content in files.items()}
    return Source(files=texts, overrides=start.overrides)


def _joined_stages(run: Run) -> dict[str, Any]:
    """A file that gives each stage the plain file that it has. An earlier raysr stored only those."""
    if waiting := [name for name in run.records if name not in run.begun]:
        raise InputError(
            f"the stage '{waiting[0]}' of {near(run.folder)} has not begun, and the raysr that started the "
            "run did not store its keys. Name the experiment file once, or fork the run with --resume-from."
        )
    stages = {}
    for name in run.records:
        settings, start = Settings.read(run.folder_of(name)), run.start_of(name)
        sections = [
            key.removesuffix("_key") for key in flatten(settings.values) if key.endswith(".weights_key")
        ]
        # A network that began afresh must say so, or it would now take the earlier stage's weights.
        afresh = [key for key in sections if start.source and flatten(settings.values).get(key) is None]
        own = override(Document(settings.file), [(key, None, "") for key in afresh]).values
        own = _without(own, [*_PLACING, *start.inherited])
        stages[name] = own | {"start_from": start.source or False, "best_of": start.best_of}
    return {"style": settings.values["style"], "stages": stages}


def _without(values: dict[str, Any], keys: Collection[str], prefix: str = "") -> dict[str, Any]:
    return {
        name: _without(value, keys, f"{prefix}{name}.") if isinstance(value, dict) else value
        for name, value in values.items()
        if prefix + name not in keys
    }
