"""An experiment file, read and validated."""

import itertools
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from raysr.config import composition
from raysr.config.composition import Overrides
from raysr.config.fields import in_epochs
from raysr.config.gates import gates_in
from raysr.config.reader import Document
from raysr.config.validation import point_at, validate
from raysr.errors import InputError, under_key
from raysr.importers.basicsr.translation import as_experiment
from raysr.redaction import redact_values
from raysr.storage.paths import StoredPath
from raysr.styles.catalog import DEFAULT_STYLE, find_style
from raysr.training.optim.optimizers import OptimizerConfig
from raysr.training.style import Style, StyleConfig

# These describe the run as a whole, so its trials cannot differ in them.
_UNSWEEPABLE = ("name", "style", "output", "tracking", "tune", "extends")


class Experiment:
    """A validated experiment file, as `raysr.load` returns it.

    `document` has the values as they were written, and `config` has them typed, with defaults filled in.
    An experiment never changes: `with_overrides` returns a changed copy.
    """

    def __init__(self, document: Document, folder: Path, steps_per_epoch: float | None = None) -> None:
        self.document = document
        self.folder = folder
        """Where relative paths start and the user's modules lie."""
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
        with self.locating_errors():
            self.style: type[Style[Any]] = find_style(document.values.get("style"))
        values = {**document.values, "style": document.values["style"].lower()}
        self.config: StyleConfig = self._validate(values, steps_per_epoch)
        if steps_per_epoch and self.config.train.epochs:
            length = {"steps": f"{self.config.train.epochs:f} epochs", "epochs": None}
            self.config = self._validate({**values, "train": values["train"] | length}, steps_per_epoch)
        with self.locating_errors():
            self.config.deciding_score()
            self._check_schedules()

    def _validate(self, values: dict[str, Any], steps_per_epoch: float | None) -> StyleConfig:
        document = Document(values, self.document.origins)
        return validate(self.style.Config, document, folder=self.folder, steps_per_epoch=steps_per_epoch)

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
    def run_folder(self) -> StoredPath:
        return StoredPath(self.config.output) / self.config.name

    @cached_property
    def values(self) -> dict[str, Any]:
        """The whole file with defaults filled in and paths resolved, without credentials."""
        values: dict[str, Any] = redact_values(self.config.model_dump(mode="json", by_alias=True))
        return values

    @property
    def written_values(self) -> dict[str, Any]:
        """`values` without the defaults."""
        written = self.config.model_dump(mode="json", by_alias=True, exclude_unset=True)
        return dict(redact_values(written))

    def with_overrides(self, overrides: Overrides) -> "Experiment":
        changed = composition.override(self.document, composition.parse_overrides(overrides))
        return _checked(Experiment(changed, self.folder))

    def for_trial(self, params: Mapping[str, Any]) -> "Experiment":
        """A copy with the swept keys set to one trial's values."""
        if not params:
            return self
        changes = [
            (key, value, self.document.locate(("tune", "space", key))) for key, value in params.items()
        ]
        return Experiment(composition.override(self.document, changes), self.folder)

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


def load(path: str | os.PathLike[str], overrides: Overrides = ()) -> Experiment:
    """Read an experiment file, or translate a BasicSR option file.

    `overrides` are `key.path=value` texts, or a mapping from dotted keys.
    """
    folder = Path.cwd()
    file = folder / os.path.expanduser(path)  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    document = composition.override(
        as_experiment(composition.read_file(file, folder), folder), composition.parse_overrides(overrides)
    )
    name = re.sub(r"[^\w\-.]+", "-", file.stem).strip("-.")
    for key, default in {"name": name, "style": DEFAULT_STYLE, "output": "runs"}.items():
        if document.values.get(key) is None:
            document.values[key] = default
    return _checked(Experiment(document, folder))


def _checked(experiment: Experiment) -> Experiment:
    """Try each swept key at its options or at both ends, so that a bad one does not fail hours in."""
    space = experiment.config.tune.space if experiment.config.tune else {}
    for key, domain in space.items():
        if key.partition(".")[0] in _UNSWEEPABLE:
            message = f"`{key}` is the same for all trials and cannot be swept"
            raise experiment.locate(InputError(message, f"tune.space.{key}"))
        if domain.uniform or domain.loguniform:
            # Try a fraction too, which a key that takes whole numbers refuses.
            low, high = domain.extremes()
            values = [low, high, low + (high - low) / 3.1416]
        else:
            values = domain.extremes()
        for value in itertools.islice(values, 64):
            experiment.for_trial({key: value})
    return experiment
