"""`raysr jobs`."""

import json
import shlex
import signal
import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from raysr.cli.printing import say
from raysr.errors import InputError
from raysr.redaction import printable, redact

if TYPE_CHECKING:
    from raysr.launch.backends.cluster.jobs.client import JobClient, JobState

commands = typer.Typer(help="List, follow and stop raysr's jobs on a cluster.")

Address = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="The head's dashboard. Default: RAY_API_SERVER_ADDRESS, else RAY_ADDRESS."
    ),
]
JobId = Annotated[str, typer.Argument(metavar="ID", show_default=False)]


def follow_job(jobs: "JobClient", job_id: str) -> None:
    try:
        state = jobs.follow(job_id, lambda text: print(printable(redact(text)), end="", flush=True))
    except KeyboardInterrupt:
        rest = shlex.join([job_id, "--address", redact(jobs.address)])
        say(f"\nThe job goes on.\n  raysr jobs follow {rest}\n  raysr jobs stop {rest}", stderr=True)
        raise typer.Exit(128 + signal.SIGINT) from None
    if state.fault:
        say(f"error: {job_id} failed: {state.fault}", stderr=True)
    raise typer.Exit(state.exit_status or 0)


def _connect(context: typer.Context, address: str | None) -> "JobClient":
    from raysr.launch.backends.cluster.jobs.client import JobClient

    if address and context.obj and address != context.obj:
        raise InputError("--address is given twice")
    return JobClient(address or context.obj)


@commands.callback(invoke_without_command=True)
def _top(context: typer.Context, address: Address = None) -> None:
    context.obj = address
    if context.invoked_subcommand is None:
        show(context)


@commands.command("list")
def show(
    context: typer.Context,
    address: Address = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show each job's owner and progress, and what it holds or waits for."""
    jobs = _connect(context, address).all()
    if as_json:
        print(json.dumps([asdict(job) for job in jobs], indent=1))
    elif jobs:
        say(_table(jobs))
    else:
        print("This cluster has no raysr jobs.")


def _table(jobs: "list[JobState]") -> str:
    from raysr.views.table import Table
    from raysr.views.wording import format_seconds

    titles = ("id", "status", "owner", "started", "progress", "holds", "waits for", "name")
    rows = []
    for job in jobs:
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(job.started)) if job.started else ""
        waits = job.waits_for and f"{job.waits_for}, for {format_seconds(job.waited)}"
        texts = (job.id, job.status, job.owner, started, job.progress, job.holds, waits, job.name)
        rows.append([text or "-" for text in texts])
    return Table(titles, rows, left=len(titles)).as_text()


@commands.command()
def follow(context: typer.Context, job_id: JobId, address: Address = None) -> None:
    """Show the job's log until it ends, and exit with its status."""
    follow_job(_connect(context, address), job_id)


@commands.command()
def stop(context: typer.Context, job_id: JobId, address: Address = None) -> None:
    """Let the job save, and end it. Submitting again continues the run."""
    state = _connect(context, address).stop(job_id)
    advice = " Submit the same file again to continue." if state.status == "stopped" else ""
    say(f"{job_id} has {state.status}.{advice}")
