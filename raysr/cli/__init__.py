"""The command line. Commands import torch, Ray and MLflow only when they run."""

import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from types import TracebackType

import typer

from raysr import __version__
from raysr.cli.printing import say
from raysr.cli.repeats import RefusingRepeats
from raysr.errors import InputError, RunError
from raysr.system.allocator import keep_freed_memory
from raysr.system.notices import forwarding_logs

# Each is the function of its name in the module of its name, unless that name is a built-in's.
_COMMANDS = (
    "tune train submit check preview convert eval compare upscale export blend list sample embed report "
    "status diff clean init ui"
)
_FUNCTIONS = {"eval": "evaluate", "list": "show"}

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for _name in _COMMANDS.split():
    _module = import_module(f"raysr.cli.{_name}")
    app.command(_name, cls=RefusingRepeats)(getattr(_module, _FUNCTIONS.get(_name, _name)))
for _name in ("jobs", "trials", "cache", "data"):
    _group = import_module(f"raysr.cli.{_name}").commands
    app.add_typer(_group, name=_name)
    for _command in _group.registered_commands:
        _command.cls = RefusingRepeats


def _print_version(asked: bool) -> None:
    if asked:
        print(f"raysr {__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version."),
) -> None:
    """Train and sweep super-resolution, GAN and embedding models from one YAML file."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit status: 0 done, 1 failed, 2 bad input, 129, 130 or 143 interrupted."""
    keep_freed_memory()
    with explaining_errors():
        app(args=arguments, prog_name="raysr")


def _print_crash(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """As Python does, but an error of the user's own code may quote a secret."""
    say("".join(traceback.format_exception(error)).rstrip(), stderr=True)


@contextmanager
def explaining_errors() -> Iterator[None]:
    try:
        with forwarding_logs(lambda text: print(f"note: {text}", file=sys.stderr)):
            yield
    except (InputError, RunError) as error:
        say(f"error: {error}", stderr=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except Exception:
        sys.excepthook = _print_crash  # only now, since Typer sets its own as it starts
        raise
