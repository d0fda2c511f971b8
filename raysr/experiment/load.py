"""An experiment file, read and validated."""

import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from raysr.config import composition
from raysr.config.code_copy import CodeCopy, is_importable, use_installed_copy
from raysr.config.composition import Overrides
from raysr.config.fields import Section, in_epochs, sections_in
from raysr.config.gates import gates_in
from raysr.config.marks import Mark
from raysr.config.masking import masked_yaml
from raysr.config.paired_sweeps import SweptPoints, point_of
from raysr.config.reader import Document
from raysr.config.repository import work_from
from raysr.config.search import TuneConfig
from raysr.config.staged_file import Outline, StagedFile, StageFile
from raysr.config.stages import Stage
from raysr.config.user_code import references_in
from raysr.config.validation import point_at, validate
from raysr.config.variables import unset_variables
from raysr.errors import InputError, RunError, under_key
from raysr.experiment.importers.reading import read_known_file
from raysr.experiment.importers.translation import as_experiment
from raysr.networks.catalog import NetworkConfig
from raysr.records.folder import RunFolder
from raysr.records.provenance import Source
from raysr.records.settings import as_recorded
from raysr.records.stages import ONLY_STAGE
from raysr.redaction import hide_secrets_in, is_secret, redact_values
from raysr.storage.paths import StoredPath, near
from raysr.styles.catalog import DEFAULT_STYLE, find_style, style_name
from raysr.training.interface.style import Style
from raysr.training.interface.style_config import StyleConfig
from raysr.training.optim.optimizers import OptimizerConfig

log = logging.getLogger(__name__)

Place = str | os.PathLike[str]

_OPTIONS_TRIED = 64


class Experiment:
    """A validated experiment file, as `raysr.load` returns it.

    `document` has the values as they were written, and `config` has them typed, with defaults filled in.
    An experiment never changes: `with_overrides` returns a changed copy.

    It is a list of stages, each an ordinary experiment. A file without `stages` is its own only stage,
    which has no name. With them, `config` is the last stage's, under the name and output of the whole run.
    """

    style: type[Style[Any]]
    config: StyleConfig

    def __init__(
        self,
        document: Document,
        folder: Path,
        steps_per_epoch: float | None = None,
        *,
        source: Source | None = None,
    ) -> None:
        self.source = source or Source()
        """What it was read from. A stage or a trial of it has none."""
        self.folder = folder
        """Where relative paths start and the user's modules lie."""
        hide_secrets_in(document.values)
        add_to_path(folder)
        self._file: StagedFile | None = None
        self._named: dict[str, Experiment] = {}
        self._tune_error: InputError | None = None
        if document.values.get("stages") is None:
            values = {key: value for key, value in document.values.items() if key != "stages"}
            self.document = Document(values, document.origins, given_trials=document.given_trials)
            self._read_config(steps_per_epoch)
        else:
            self.document = document
            self._read_stages()

    def _read_stages(self) -> None:
        self._file = StagedFile(self.document, self._outline, folder=self.folder)
        files: dict[str, StageFile] = {}
        for name, stage in self.stages.items():
            with self.naming_stage(name):
                files[name] = self.compose(stage, files)
                self._named[name] = last = self.experiment_of(files[name])
        self.style = last.style
        self.config = last.config.model_copy(update={"name": self._file.name, "output": self._file.output})

    def _read_config(self, steps_per_epoch: float | None) -> None:
        document = self.document
        with self.locating_errors():
            self.style = find_style(document.values.get("style"))
        values = {**document.values, "style": style_name(document.values["style"])}
        try:
            self.config = self._validate(values, steps_per_epoch)
        except InputError as error:
            tune = values.get("tune")
            # An unknown key could be a misspelt `metric`, which a single run uses too.
            if not isinstance(tune, dict) or not tune.keys() <= TuneConfig.model_fields.keys():
                raise
            self.config, self._tune_error = self._validate_single_run(values, steps_per_epoch), error
        with self.locating_errors():
            self._check_schedules()

    def _validate(self, values: dict[str, Any], steps_per_epoch: float | None) -> StyleConfig:
        document = Document(values, self.document.origins)
        config = validate(self.style.Config, document, folder=self.folder, steps_per_epoch=steps_per_epoch)
        if steps_per_epoch and config.train.epochs:
            length = {"steps": f"{config.train.epochs:f} epochs", "epochs": None}
            return self._validate({**values, "train": values["train"] | length}, steps_per_epoch)
        with self.locating_errors():
            config.deciding_score()
        return config

    def _validate_single_run(self, values: dict[str, Any], steps_per_epoch: float | None) -> StyleConfig:
        """Of `tune`, a single run uses only the first score of `metric`, and only without `train.metric`."""
        config = self._validate(values | {"tune": None}, steps_per_epoch)
        metric = values["tune"].get("metric")
        if metric is None or config.train.metric or not config.directions():
            return config
        first = metric[0] if metric and isinstance(metric, list) else metric
        return self._validate(values | {"tune": {"metric": first}}, steps_per_epoch)

    def check_sweep(self) -> None:
        """Raises `InputError` if the `tune` section is wrong, or does not fit the rest of the file."""
        for name, stage in self.experiments.items():
            with self.naming_stage(name):
                if stage._sweep_error is not None:
                    raise stage._sweep_error

    @cached_property
    def _sweep_error(self) -> InputError | None:
        try:
            if self._tune_error is None:
                self._try_space()
        except InputError as error:
            return error
        return self._tune_error

    def _try_space(self) -> None:
        """Try each swept key at its options or at both ends, so that a bad one does not fail hours in."""
        if self.config.tune is None:
            return
        for key, domain in self.config.tune.space.items():
            if composition.under_any(key, (*self.config.marked(Mark.WHOLE_RUN), "extends", "stages")):
                message = f"`{key}` is the same for all trials and cannot be swept"
                raise self.locate(InputError(message, f"tune.space.{key}"))
            for value in domain.examples()[:_OPTIONS_TRIED]:
                if is_secret(key, value):
                    message = 'a secret is not recorded, so it cannot tell trials apart. Write "${env:NAME}".'
                    raise self.locate(InputError(message, f"tune.space.{key}"))
                if self.for_trial({key: value}).config.test_sets() != self.config.test_sets():
                    message = "changes `data.test`, which is the same for all trials. Sweep `data.train`."
                    raise self.locate(InputError(message, f"tune.space.{key}"))

    def _check_schedules(self) -> None:
        steps = self.config.train.steps
        if steps is None or in_epochs(steps):  # checked once the size of the data is known
            return
        for key, gate in gates_in(self.config):
            if isinstance(gate, OptimizerConfig) and "epoch" not in str(gate.schedule.arguments):
                with under_key(f"{key}.schedule"):
                    gate.schedule.build(total_steps=steps, steps_per_epoch=1)

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def has_sweep(self) -> bool:
        return any(each.config.tune is not None for each in self.each_stage)

    @property
    def run_folder(self) -> StoredPath:
        return StoredPath(self.config.output) / self.config.name

    @cached_property
    def values(self) -> dict[str, Any]:
        """The whole file with defaults filled in and paths resolved, without secrets."""
        if self._file is None:
            return self.config.as_stored()
        stages = {name: each.values for name, each in self.experiments.items()}
        return dict(redact_values({"name": self.name, "output": self.config.output, "stages": stages}))

    @property
    def written_values(self) -> dict[str, Any]:
        """`values` without the defaults."""
        return self.config.as_stored(exclude_unset=True)

    def check_variables(self, *keys: str) -> None:
        """Raises `InputError` if this process lacks a variable that the file, or these keys of it, need."""
        values = {key: value for key, value in self.document.values.items() if key in keys or not keys}
        if error := next(unset_variables(values), None):
            raise self.locate(error)
        for key, section in sections_in(self.config):
            if not isinstance(section, Section):
                continue
            for name in section.unread_variables():
                path = f"{key}.{name}".lstrip(".")
                if not keys or composition.under_any(path, keys):
                    raise self.locate(InputError("its variable was set after loading. Load it again.", path))

    def with_overrides(self, overrides: Overrides) -> "Experiment":
        changes = composition.parse_overrides(overrides)
        changed, source = composition.override(self.document, changes), with_changes(self.source, changes)
        return _with_warnings(Experiment(changed, self.folder, source=source))

    def for_trial(self, params: Mapping[str, Any]) -> "Experiment":
        """A copy with the swept keys set to one trial's values."""
        if not params:
            return self
        changes = [
            (key, value, self.document.locate(("tune", "space", key))) for key, value in params.items()
        ]
        if given := self.document.given_trials:
            changes += given.starts.get(point_of(params), [])
        document = replace(composition.override(self.document, changes), given_trials=None)
        trial = Experiment(document, self.folder)
        if trial._tune_error and not self._tune_error:  # these values do not go with a sweep
            raise trial._tune_error
        return trial

    def in_steps(self, steps_per_epoch: float) -> "Experiment":
        """A copy with every duration that was given in epochs converted to steps."""
        return Experiment(self.document, self.folder, steps_per_epoch)

    def locate(self, error: InputError) -> InputError:
        """The error with the file and line of its key."""
        return InputError(point_at(self.document, error.key, error.message)) if error.key else error

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if error.key is None:
                raise
            raise self.locate(error) from error

    def __repr__(self) -> str:
        return f"Experiment(name={self.name!r}, style={self.config.style!r})"

    # Its stages

    @property
    def has_stages(self) -> bool:
        """Whether the file names its stages."""
        return self._file is not None

    @property
    def stages(self) -> dict[str, Stage]:
        return self._file.stages if self._file else {ONLY_STAGE: Stage(ONLY_STAGE, self.document)}

    @property
    def experiments(self) -> dict[str, "Experiment"]:
        """Each stage as it would be if every earlier sweep were won by the file's own values."""
        return self._named or {ONLY_STAGE: self}

    @property
    def each_stage(self) -> list["Experiment"]:
        return list(self.experiments.values())

    def compose(self, stage: Stage, earlier: Mapping[str, StageFile]) -> StageFile:
        """`earlier` has the stages that it needs, each as its winner's file."""
        if self._file is None:
            return StageFile(self.document, [], [], self.run_folder, [])
        return self._file.compose(stage, earlier)

    def experiment_of(self, file: StageFile) -> "Experiment":
        return Experiment(file.document, self.folder)

    def _outline(self, document: Document) -> Outline:
        config = Experiment(document, self.folder).config
        networks = {key: each for key, each in sections_in(config) if isinstance(each, NetworkConfig)}
        names = {key: key.rpartition(".")[2] for key in networks}
        return Outline(
            networks={
                name if [*names.values()].count(name) == 1 else key: key for key, name in names.items()
            },
            scale=getattr(config, "scale", None),
            sections={key: each.model_dump(exclude_unset=True) for key, each in networks.items()},
            builds_networks=config.builds_networks,
            points=SweptPoints(config.tune, config.seed),
        )

    @contextmanager
    def naming_stage(self, name: str) -> Iterator[None]:
        try:
            yield
        except (InputError, RunError) as error:
            if self._file is None:
                raise
            # A stage is a run under its own name, but the name that a user can change is the file's.
            message = str(error).replace(f"name={name}-2", f"name={self._file.name}-2")
            kind = InputError if isinstance(error, InputError) else RunError
            raise kind(f"stage '{name}': {message}") from error


def load(
    path: Place | Mapping[str, Any], overrides: Overrides = (), *, archs: Place | None = None
) -> Experiment:
    """Read an experiment file or a mapping of its keys, or translate another program's option file.

    `overrides` are `key.path=value` texts, or a mapping from dotted keys. A mistake that only a sweep
    would meet is logged here, and raised when a sweep is started. An option file's networks are looked
    for among the `*_arch.py` files below the folder `archs`, ahead of the built-in ones.
    """
    return _with_warnings(_read(path, overrides, archs))


def load_sweep(
    path: Place | Document, overrides: Overrides = (), *, archs: Place | None = None
) -> Experiment:
    """`load` for a command that uses the `tune` section, and so refuses a mistake in it."""
    experiment = _read(path, overrides, archs)
    experiment.check_sweep()
    return experiment


def _read(
    path: Place | Mapping[str, Any] | Document, overrides: Overrides, archs: Place | None
) -> Experiment:
    folder = Path.cwd()
    if isinstance(path, Document):
        written, name = path, "experiment"
    elif isinstance(path, Mapping):
        written, name = composition.read_mapping(path, folder), "experiment"
    else:
        file = folder / os.path.expanduser(path)  # noqa: PTH111 (Path.expanduser raises for an unknown user)
        written, name = read_known_file(file, folder), re.sub(r"[^\w\-.]+", "-", file.stem).strip("-.")
    translated, changes = as_experiment(written, folder, archs), composition.parse_overrides(overrides)
    document = composition.override(translated, changes)
    for key, default in {"name": name, "style": DEFAULT_STYLE, "output": "runs"}.items():
        if document.values.get(key) is None:
            document.values[key] = default
    if written.files:
        _find_bundled_code(next(iter(written.files)).parent, folder, document)
    return Experiment(document, folder, source=with_changes(_source_of(written), changes))


def _source_of(document: Document) -> Source:
    """The files keep their places relative to each other, so that `extends` still finds them."""
    paths = {Path(os.path.normpath(path)): text for path, text in document.files.items()}
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    return Source(
        files={path.relative_to(root).as_posix(): masked_yaml(text) for path, text in paths.items()}
    )


def with_changes(source: Source, changes: Iterable[tuple[str, Any, str]]) -> Source:
    added = [(key, as_recorded({key: value})[key]) for key, value, _ in changes]
    return source.model_copy(update={"overrides": source.overrides + added})


def _find_bundled_code(beside: Path, folder: Path, document: Document) -> None:
    """The file of a bundle or of a run finds, in the `code` beside it, the modules that are nowhere else."""
    add_to_path(folder)
    run = RunFolder(StoredPath(str(beside)))
    missing = [each for each in references_in(document.values) if not is_importable(each)]
    if missing and run.code.names() and any(map((copy := CodeCopy.read(run.path)).holds, missing)):
        log.info("Importing the modules in %s.", near(run.code))
        copy.install()


def add_to_path(folder: Path) -> None:
    use_installed_copy()
    work_from(folder)
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _with_warnings(experiment: Experiment) -> Experiment:
    try:
        experiment.check_sweep()
    except InputError as error:
        log.warning(f"A single run is not affected, but a sweep would be refused: {error}")
    return experiment
