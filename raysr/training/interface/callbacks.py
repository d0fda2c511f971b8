"""Callbacks: the user's code that watches a trial, in any style."""

import copy
import hashlib
import inspect
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import TypeAdapter, ValidationError, model_validator
from torch import Tensor, nn

from raysr.config.fields import Name
from raysr.config.parts import Catalog, Part
from raysr.data.seeding import seed_everything
from raysr.errors import InputError, RunError, suggest, under_key
from raysr.records.reports import Scores, Status
from raysr.system.heartbeat import beat
from raysr.training.interface.overrides import check_overrides
from raysr.training.interface.pictures import as_picture
from raysr.training.state import check_readable, snapshot

if TYPE_CHECKING:
    from raysr.training.interface.style import Style

log = logging.getLogger(__name__)

HOOKS = ("on_start", "on_step", "on_validation", "on_checkpoint", "on_end")
_NAME: TypeAdapter[str] = TypeAdapter(Name)


class Trial:
    """What one callback sees of the trial that it runs in, and what it can do there."""

    def __init__(self, name: str, style: "Style[Any]") -> None:
        self._name = name
        self._style = style
        self._values: list[tuple[str, Tensor | float]] = []
        self._pictures: dict[str, Tensor] = {}
        self._stopping = False
        self.id: str = style.components.folder.name
        self.folder = str(style.components.folder)
        self.config: Any = style.config
        self.device = style.components.device
        self.steps: int = style.config.train.total_steps
        self.step = 0

    @property
    def networks(self) -> dict[str, nn.Module]:
        """The networks that are being trained, by name."""
        return dict(self._style.components.networks)

    @property
    def model(self) -> nn.Module:
        """The module that is scored and saved: the moving average, if there is one."""
        return self._style.saved_model()[0]

    @property
    def losses(self) -> dict[str, Tensor]:
        """The latest value of each loss, on this worker's last micro-batch."""
        latest = self._style.components.meter.latest
        return {key.removeprefix("loss/"): value for key, value in latest.items() if key.startswith("loss/")}

    def log(self, name: str, value: Tensor | float) -> None:
        """Record a number as `callbacks/<callback>/<name>`."""
        if isinstance(value, Tensor) and value.numel() != 1:
            raise ValueError(f"'{name}' must be one number, not a tensor of shape {list(value.shape)}")
        number = value.detach().clone() if isinstance(value, Tensor) else float(value)
        self._values.append((f"callbacks/{self._name}/{name}", number))

    def log_picture(self, name: str, image: Tensor) -> None:
        """Record a CHW image in [0, 1], or a batch of them, as `<callback>-<name>`."""
        self._pictures[f"{self._name}-{name}"] = as_picture(name, image).to("cpu", copy=True)

    def stop(self) -> None:
        """End the trial at this step. It is scored and saved first."""
        self._stopping = True


class Callback:
    """Watches a trial. Override the hooks that you need; they run on rank 0 alone."""

    def on_start(self, trial: Trial) -> None:
        """Before the first step, and again whenever the trial continues from a checkpoint."""

    def on_step(self, trial: Trial) -> None:
        """After each step."""

    def on_validation(self, trial: Trial, scores: Scores) -> None:
        """After each validation. `scores` are keyed `<set>/<metric>`."""

    def on_checkpoint(self, trial: Trial, path: str) -> None:
        """When the checkpoint at `path`, and the weights beside it, are on storage."""

    def on_end(self, trial: Trial, status: Status) -> None:
        """After the last checkpoint, or after an error."""

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values, to be kept in each checkpoint."""
        return {}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Called before `on_start` when the trial continues."""


def check_callback(kind: type) -> None:
    if not issubclass(kind, Callback):
        raise InputError(f"a callback must extend raysr.Callback, and {kind.__name__} does not")
    for name in dir(kind):
        if name.startswith("on_") and name not in HOOKS and callable(getattr(kind, name)):
            raise InputError(f"{kind.__name__}.{name} would never be called. {suggest(name, HOOKS)}")
    check_overrides(kind, Callback, HOOKS)


class CallbackConfig(Part):
    """A callback of your own. The keys beside `type` are its arguments."""

    catalog: ClassVar[Catalog] = Catalog("callback", {})

    type: str
    """`module:Class`, a subclass of `raysr.Callback`."""

    @model_validator(mode="after")
    def _check_class(self) -> Self:
        if inspect.isclass(self.factory):
            with under_key("type"):
                check_callback(self.factory)
        return self


def named_callbacks(given: Iterable[Any] | Mapping[str, Any], taken: Iterable[str]) -> dict[str, Callback]:
    """The callbacks of `raysr.run`, checked. One without a name is called as its class, in lower case."""
    named: dict[str, Any] = {}
    taken = set(taken)
    given = [given] if isinstance(given, Callback) else given
    pairs = given.items() if isinstance(given, Mapping) else [(None, each) for each in given]
    for name, each in pairs:
        callback = each() if inspect.isclass(each) and issubclass(each, Callback) else each
        with under_key("callbacks"):
            check_callback(type(callback))
            name = type(callback).__name__.lower() if name is None else name
            try:
                name = _NAME.validate_python(name)
            except ValidationError:
                raise InputError(f"{name!r} cannot be a name. Use letters, digits, '_' and '-'.") from None
            if name in taken or name in named:
                raise InputError(f"two are called '{name}'. Name them, as in callbacks={{'other': ...}}.")
        named[name] = callback
    return named


class Callbacks:
    """One trial's callbacks. Only the chief builds and runs them."""

    def __init__(self, style: "Style[Any]", given: Mapping[str, Callback] | None = None) -> None:
        self._style = style
        self._callbacks: dict[str, Callback] = {}
        for name, section in style.config.callbacks.items():
            with under_key(f"callbacks.{name}"):
                seed_everything(style.components.device, style.config.seed, "callback", name)
                self._callbacks[name] = section.build()
                check_callback(type(self._callbacks[name]))
        self._callbacks |= given or {}
        self._trials = {name: Trial(name, style) for name in self._callbacks}
        self._states: dict[str, Any] = {}
        self._ended: set[str] = set()
        self.hooks = {hook for hook in (*HOOKS, "state_dict") if self._having(hook)}
        """Those that some callback overrides."""
        self._read_states()

    def _having(self, hook: str) -> dict[str, Callback]:
        default, callbacks = getattr(Callback, hook), self._callbacks.items()
        return {name: each for name, each in callbacks if getattr(type(each), hook) is not default}

    @property
    def stopping(self) -> bool:
        return any(trial._stopping for trial in self._trials.values())

    def call(self, hook: str, step: int, *arguments: Any) -> None:
        if hook == "state_dict":
            return self._read_states()
        components, seed = self._style.components, self._style.config.seed
        errors: list[Exception] = []
        for name, callback in self._having(hook).items():
            if name in self._ended:
                continue
            if hook == "on_end":
                self._ended.add(name)
            self._trials[name].step = step
            seed_everything(components.device, seed, "callback", name, hook, step)
            try:
                with components.evaluating(), _blaming(name, hook):
                    getattr(callback, hook)(self._trials[name], *copy.deepcopy(arguments))
            except Exception as error:
                if hook in ("on_start", "on_end"):
                    raise
                errors.append(error)  # this step is saved, so the others could not make up for it later
            beat()
        if errors:
            raise errors[0]

    def end_in_failure(self, step: int) -> None:
        """An error of theirs must not hide the one that has ended the trial."""
        while self._having("on_end").keys() - self._ended:
            try:
                self.call("on_end", step, "failed")
            except Exception as error:
                log.warning("after the trial had failed, so did a callback's `on_end`: %r", error)

    def take_records(self) -> tuple[list[tuple[str, Tensor | float]], dict[str, Tensor]]:
        """The values and pictures that were logged since the last call."""
        values: list[tuple[str, Tensor | float]] = []
        pictures: dict[str, Tensor] = {}
        for trial in self._trials.values():
            values, trial._values = values + trial._values, []
            pictures, trial._pictures = pictures | trial._pictures, {}
        return values, pictures

    def _read_states(self) -> None:
        """Copy the states for the next checkpoint. One that would spoil it is refused, and the last stays."""
        for name in self._having("state_dict"):
            self._read_state(name)

    def read_sound_states(self) -> None:
        """For the checkpoint that follows a callback's error, which another error must not prevent."""
        for name in self._having("state_dict"):
            with suppress(Exception):
                self._read_state(name)

    def _read_state(self, name: str) -> None:
        with _blaming(name, "state_dict"):
            state = snapshot(self._callbacks[name].state_dict())
            check_readable({"state": state}, "its state")
        self._states[name] = state

    def _settings(self, name: str) -> str:
        """What a request to stop holds for: with other keys, or a longer run, the trial goes on."""
        section = self._style.config.callbacks.get(name)
        settings = (self._trials[name].steps, section and section.model_dump_json())
        return hashlib.sha256(repr(settings).encode()).hexdigest()[:16]  # the keys may hold a secret

    def state_dict(self) -> dict[str, Any]:
        return {
            name: {
                "class": type(callback).__name__,
                "state": self._states.get(name),
                "stopped_under": self._settings(name) if self._trials[name]._stopping else None,
            }
            for name, callback in self._callbacks.items()
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for name in [name for name in self._callbacks if name in saved]:
            callback, entry = self._callbacks[name], saved[name]
            if entry["class"] != type(callback).__name__:
                log.warning("the callback '%s' was a %s, so it starts afresh", name, entry["class"])
                continue
            self._trials[name]._stopping = entry["stopped_under"] == self._settings(name)
            if entry["state"] is not None:
                self._states[name] = snapshot(entry["state"])
                with _blaming(name, "load_state_dict"):
                    callback.load_state_dict(entry["state"])


@contextmanager
def _blaming(name: str, method: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:  # as such, it would lose its traceback and end the whole sweep
        raise RunError(f"`{method}` of the callback '{name}' failed: {error}") from error
    except Exception as error:
        error.add_note(f"This came from `{method}` of the callback '{name}'.")
        raise
