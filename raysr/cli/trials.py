"""`raysr trials`."""

from typing import TYPE_CHECKING, Annotated

import typer

from raysr.cli.arguments import Trust
from raysr.cli.printing import say

if TYPE_CHECKING:
    from raysr.launch.steering import Outcome, SteeredSweep

commands = typer.Typer(help="Stop or add trials of a sweep, live or ended.", no_args_is_help=True)

RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A sweep's folder, local or remote.", show_default=False)
]


@commands.command()
def stop(
    run: RunArgument,
    trials: Annotated[
        list[str], typer.Argument(metavar="TRIAL...", help="Such as t003.", show_default=False)
    ],
) -> None:
    """Let these trials save, and end them. The sweep goes on without them."""
    from raysr.records.requests import Request

    outcome = _find(run).steer(Request(stop=trials))
    _say_answer(outcome)
    for trial in (each for each in outcome.record.trials if each.id in trials and each.stopped_by_user):
        if outcome.answer and trial.done:
            say(
                f"{trial.id}: "
                + (f"its checkpoint is of step {trial.steps}" if trial.weights else "no checkpoint")
            )
        elif outcome.answer and trial.status != "failed":
            say(f"{trial.id}: it ends as soon as it has saved")
    if not outcome.live:
        say("The sweep's own command, run again, trains what is left and updates the report and MLflow.")


@commands.command()
def add(
    run: RunArgument,
    values: Annotated[
        list[str],
        typer.Argument(
            metavar="KEY=VALUE...",
            help="Such as optimizers.generator.lr=3e-4. Other keys have the file's own values.",
            show_default=False,
        ),
    ],
    trust: Trust = None,
) -> None:
    """Run a trial with these values next."""
    from raysr.launch.added import checked_trials
    from raysr.records.repeats import without_seed
    from raysr.records.requests import Request
    from raysr.views.wording import format_value

    sweep = _find(run)
    trials = checked_trials(sweep.folder, values, trust or ())
    outcome = sweep.steer(Request(add=trials))
    _say_answer(outcome)
    for key, value in (without_seed(trials[0]) if len(trials) > 1 else trials[0]).items():
        say(f"  {key}: {value if isinstance(value, float) else format_value(value)}")
    if limit := outcome.record.ended_by:
        say(f"tune.{limit} has ended the sweep. Raise that, and run the sweep's own command again.")
    elif not outcome.live:
        say("The sweep is not running. Its own command, run again, trains this first.")


def _find(run: str) -> "SteeredSweep":
    from raysr.config.fields import resolve_location
    from raysr.launch.steering import SteeredSweep
    from raysr.storage.paths import StoredPath

    return SteeredSweep.find(StoredPath(resolve_location(run)))


def _say_answer(outcome: "Outcome") -> None:
    say(outcome.answer or "The sweep has not answered yet. The request is stored, and holds when it is read.")
