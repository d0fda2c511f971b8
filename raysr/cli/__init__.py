"""The command line. Commands import torch, Ray and MLflow only when they run."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import typer

from raysr import __version__
from raysr.cli import (
    cache,
    check,
    convert,
    data,
    embed,
    export,
    init,
    jobs,
    preview,
    report,
    sample,
    submit,
    train,
    tune,
    ui,
    upscale,
)
from raysr.cli.eval import evaluate
from raysr.cli.list import show
from raysr.errors import InputError, RunError
from raysr.process.notices import forwarding_logs
from raysr.redaction import redact

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command()(tune.tune)
app.command()(train.train)
app.command()(submit.submit)
app.command()(check.check)
app.command()(preview.preview)
app.command()(convert.convert)
app.command("eval")(evaluate)
app.command()(upscale.upscale)
app.command()(export.export)
app.command("list")(show)
app.command()(sample.sample)
app.command()(embed.embed)
app.command()(report.report)
app.command()(init.init)
app.command()(ui.ui)
app.add_typer(jobs.commands, name="jobs")
app.add_typer(cache.commands, name="cache")
app.add_typer(data.commands, name="data")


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
    """Exit status: 0 done, 1 failed, 2 bad input, 130 or 143 interrupted."""
    with explaining_errors():
        app(args=arguments, prog_name="raysr")


@contextmanager
def explaining_errors() -> Iterator[None]:
    try:
        with forwarding_logs(lambda text: print(f"note: {text}", file=sys.stderr)):
            yield
    except (InputError, RunError) as error:
        print(f"error: {redact(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
