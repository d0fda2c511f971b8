"""Arguments that several commands take."""

import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from raysr.errors import InputError
from raysr.redaction import redact

if TYPE_CHECKING:
    from raysr.training.interface.saved_model import SavedModel


def _read_weights_choice(value: str | None) -> str | None:
    if value is not None and not re.fullmatch(r"best|last|[0-9]{1,12}", value):
        raise typer.BadParameter("expected best, last, or a step such as 4000")
    return value


Weights = Annotated[
    str | None,
    typer.Option(
        metavar="best|last|STEP",
        callback=_read_weights_choice,
        help="Which weights of a run folder to take. Default: the best, or a GAN's last (`train.ship`).",
    ),
]
File = Annotated[Path, typer.Argument(metavar="FILE", help="The experiment file.", show_default=False)]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Overrides, such as train.steps=1000.", show_default=False),
]
Trust = Annotated[
    list[str] | None,
    typer.Option(metavar="MODULE:CLASS", help="A class of your own that a weights file or a run may import."),
]
Archs = Annotated[
    str | None,
    typer.Option(
        metavar="DIR", help="A repository in whose *_arch.py files an option file's networks are looked for."
    ),
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace outputs that exist, but never an input or a run's file.")
]
Address = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT",
        help="Spread the work over a Ray cluster: its head's address, or `auto`. Default: this machine.",
    ),
]
AcceptChanges = Annotated[
    bool, typer.Option("--accept-changes", help="Continue although the file has changed since the run began.")
]
ModelArgument = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A weights file, raysr's or another program's, or a run folder."),
]
Models = Annotated[
    list[str],
    typer.Argument(
        metavar="MODEL...",
        help="Weights files, raysr's or not, run folders, or `bicubic`. After another program's file, "
        "KEY=VALUE says what its weights do not show, such as img_range=1. After a run, it overrides a key "
        "for all the models, such as data.val.photos.hr=DIR.",
    ),
]
ModelChanges = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[KEY=VALUE]...",
        help="What another program's weights do not show, such as img_range=1 or weights_key=params.",
        show_default=False,
    ),
]


def with_flags(read: Callable[..., Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """A decorator: the command takes the parameters of `read` as flags, and gets its result first."""
    flags = inspect.signature(read).parameters

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        _, *own = inspect.signature(command).parameters.values()

        @functools.wraps(command)
        def extended(**given: Any) -> None:
            command(read(**{name: given.pop(name) for name in flags}), **given)

        extended.__signature__ = inspect.Signature([*own, *flags.values()])  # type: ignore[attr-defined]
        extended.__annotations__ = {each.name: each.annotation for each in (*own, *flags.values())}
        return extended

    return decorate


def parse_changes(changes: list[str] | None) -> dict[str, Any]:
    from raysr.config.composition import parse_overrides

    return {key: value for key, value, _ in parse_overrides(changes or ())}


def split_models(arguments: list[str]) -> list[list[str]]:
    """Each model, followed by its KEY=VALUE arguments."""
    models: list[list[str]] = []
    for argument in arguments:
        if not re.match(r"\w[\w.-]*=", argument) or Path(argument).exists():
            models.append([argument])
        elif models and ("." in argument.partition("=")[0] or models[-1][0].lower() != "bicubic"):
            models[-1].append(argument)
        else:
            raise InputError(f"{argument} must come after the weights file that it is for")
    return models


def label(words: list[str], overrides: dict[str, Any]) -> str:
    """A model of `split_models` in a table. The overrides hold for all, so they are left out."""
    return redact(
        " ".join([words[0], *(each for each in words[1:] if each.partition("=")[0] not in overrides)])
    )


def is_folder(model: str) -> bool:
    from raysr.models.load import stored_path

    return model.lower() != "bicubic" and not stored_path(model).is_file()


def load_models(
    models: list[list[str]],
    trust: list[str] | None,
    weights: str | None,
    overrides: dict[str, Any] | None = None,
    *,
    on_cpu: bool = False,
) -> list["SavedModel"]:
    """Those of `split_models`. `weights` is for the run folders among them. `overrides` is filled.

    `on_cpu` leaves this machine's GPU to the workers of a cluster.
    """
    from raysr.data.seeding import CPU
    from raysr.models.load import load_model

    if weights is not None and not any(is_folder(model) for model, *_ in models):
        raise InputError(
            "--weights chooses among a run folder's files, and no MODEL is a folder. Leave it out."
        )
    return [
        load_model(
            model,
            trust or (),
            parse_changes(changes),
            weights=weights if is_folder(model) else None,
            device=CPU if on_cpu else None,
            overrides=overrides,
        )
        for model, *changes in models
    ]
