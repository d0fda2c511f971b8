"""Everything that can be checked without training. Writes nothing to the run folder."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial

from raysr.config.user_code import is_reference
from raysr.errors import InputError, RunError, under_key
from raysr.experiment.load import Experiment
from raysr.launch.inputs import check_inputs
from raysr.launch.sweep_check import describe_sweep
from raysr.models.load import default_device
from raysr.records.vacancy import check_vacant
from raysr.storage.destinations import check_writable
from raysr.storage.paths import StoredPath
from raysr.sweep.plan import representative_trials
from raysr.sweep.schedulers import checked_plan
from raysr.tracking.store import sqlite_file, tracking_uri
from raysr.training.device.precision import configure_device
from raysr.training.device.world import World
from raysr.training.interface.callbacks import Callbacks
from raysr.training.interface.scores import as_scores
from raysr.training.loop import scoring
from raysr.training.trial import TrialSetup, describe_failure, parameter_counts


def check_experiment(experiment: Experiment, *, networks: bool = False) -> Iterator[str]:
    """Lines that describe what would run, each as soon as it is known. `networks` adds their layers."""
    config, folder = experiment.config, experiment.run_folder
    with experiment.locating_errors():
        uri = tracking_uri(config)
        check_output(experiment)
        configure_device(default_device(), config.train.deterministic)
        if uri and (store := sqlite_file(uri)):
            with under_key("tracking.uri"):
                check_writable(StoredPath(str(store.parent)), folder=True)
        yield f"{config.name}: style {config.style}, to be written to {folder}"
        yield f"tracking: {'on' if uri else 'off'}"
        plan = checked_plan(experiment, sweep=True)
        if len(representative_trials(plan)) > 1:
            check_inputs(experiment, plan, resume_from=None)
        setup = _alone(experiment, World(default_device()))
        steps = setup.experiment.config.train.total_steps
        epochs = steps / setup.steps_per_epoch
        yield f"data: {len(setup.data):,} samples; {steps:,} steps are {epochs:,.1f} epochs"
        style = setup.build()
        for name, count in parameter_counts(style).items():
            yield f"{name}: {count:,} parameters"
            if networks:
                yield from (f"  {line}" for line in repr(style.components.networks[name]).splitlines())
        yield from style.describe()
        if config.callbacks:
            Callbacks(style)
            yield f"callbacks: {', '.join(config.callbacks)}; built, but not called"
        del style
        with _explaining_failure():
            setup.settle_precision()
            setup.rehearse()
            yield f"tried on {setup.world.device.type}: training and validation"
            if config.tune is not None:
                load = partial(_alone, world=setup.world)
                yield from describe_sweep(experiment, plan, load, setup.world.device)


def check_output(experiment: Experiment, stages: Collection[str] = ()) -> None:
    with experiment.locating_errors(), under_key("output"):
        check_writable(experiment.run_folder, folder=True)
    check_vacant(experiment.run_folder, stages)


def rehearse_alone(experiment: Experiment, world: World) -> None:
    setup = _alone(experiment, world)
    with _explaining_failure():
        if experiment.config.callbacks:
            Callbacks(setup.build())
        setup.settle_precision()
        setup.rehearse()
        # Some validators first call their added metrics in the baseline.
        if experiment.config.added_metrics() or is_reference(experiment.config.style):
            style = setup.build()
            with scoring(style):
                as_scores(style, "baseline", style.baseline())


def _alone(experiment: Experiment, world: World) -> TrialSetup:
    """One process stands in for all the workers, so its micro-batches must be as small as theirs."""
    config = experiment.config
    setup = TrialSetup.load(experiment, world, experiment.run_folder / "t001")
    shares = config.train.accumulate * config.resources.workers
    alone = experiment.for_trial({"resources.workers": 1, "train.accumulate": shares})
    setup.experiment = alone.in_steps(setup.steps_per_epoch)
    return setup


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        failure = describe_failure(error)
        raise RunError(f"the trial step failed: {failure.message}\n\n{failure.traceback}") from error
