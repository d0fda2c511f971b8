"""`raysr submit`."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from raysr.cli.arguments import Archs, Overrides, Trust
from raysr.cli.jobs import Address, follow_job
from raysr.cli.printing import say
from raysr.cli.train import FileOrRun, read_experiment, with_run_flags
from raysr.training.options import RunOptions


@with_run_flags
def submit(
    options: RunOptions,
    file: FileOrRun = None,
    overrides: Overrides = None,
    address: Address = None,
    wait: Annotated[bool, typer.Option(help="Follow the log, or only print the job's id.")] = True,
    sweep: Annotated[bool, typer.Option(help="Run it as `raysr tune` does, or as `raysr train`.")] = True,
    include: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="A file or folder that your code needs.")
    ] = None,
    env: Annotated[
        list[str] | None, typer.Option(metavar="NAME[=VALUE]", help="A variable to give the job.")
    ] = None,
    pip: Annotated[
        list[str] | None, typer.Option(metavar="REQUIREMENT", help="A package to install for the job.")
    ] = None,
    trust: Trust = None,
    archs: Archs = None,
) -> None:
    """Run the experiment as a job on a Ray cluster, or continue it there."""
    from raysr.launch.backends.cluster.jobs.client import JobClient
    from raysr.launch.backends.cluster.jobs.package import write_package
    from raysr.launch.backends.cluster.jobs.spec import JobSpec
    from raysr.launch.provenance import Snapshot
    from raysr.models.trust import remember_submission
    from raysr.sweep.schedulers import checked_plan

    experiment, options = read_experiment(
        file, overrides or [], replace(options, sweep=sweep), trust or [], archs
    )
    for each in experiment.each_stage:
        checked_plan(each, sweep=sweep)
    snapshot = Snapshot.of(experiment)
    source = snapshot.source.model_copy(update={"packed": True})
    spec = JobSpec(experiment.document, experiment.folder, options, source)
    with tempfile.TemporaryDirectory(prefix="raysr-") as scratch:
        package = Path(scratch, "raysr-job.zip")
        count = write_package(package, spec, include or (), env or ())
        jobs = JobClient(address)
        jobs.check_versions()
        job_id = jobs.submit(package, experiment.name, pip or ())
        remember_submission(experiment)
        for each in experiment.each_stage:
            snapshot.remember(each)
        size = package.stat().st_size
    say(f"Submitted {experiment.name} as {job_id}: {count} files, {size / 1e6:.1f} MB", stderr=True)
    if wait:
        follow_job(jobs, job_id)
    print(job_id)
