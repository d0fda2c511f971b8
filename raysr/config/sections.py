"""The sections that mean the same in every style."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, TypeAdapter, ValidationError, model_validator

from raysr.config.fields import (
    Auto,
    Count,
    Interval,
    Location,
    Name,
    Natural,
    NonNegative,
    Positive,
    Seconds,
    Section,
    Start,
)
from raysr.config.marks import Mark
from raysr.errors import InputError

_LEAST_MEMORY = 1_000_000  # a smaller number has lost its unit
_LABEL = r"[a-zA-Z0-9]([a-zA-Z0-9_.-]{0,61}[a-zA-Z0-9])?"  # Ray's rule, and Kubernetes'


class PowerWarmup(Section):
    """A decay of 1 - (step - after) ^ -power, as ema-pytorch and traiNNer-redux have it."""

    power: Positive
    after: Natural = 0
    """Up to this step the average is a plain copy."""


class TrainConfig(Section):
    """The training loop. Wherever a number of steps is asked for, `3 epochs` is accepted too."""

    steps: Interval | None = None
    """How long to train. Give this or `epochs`."""
    epochs: Annotated[Positive | None, Mark.LENGTH] = None
    """How long to train, in passes over the training data."""
    weights: Location | None = None
    """For a style of your own: a run folder, weights file or checkpoint. Each network that the style builds
    without a section of its own starts from the one of the same name there."""
    batch_size: Count = 16
    """Samples in one update, over all workers and micro-batches together."""
    accumulate: Count = 1
    """Micro-batches that each worker splits its share into, to save memory."""
    ema: Annotated[NonNegative, Field(lt=1)] = 0
    """Decay of a moving average of the weights. The average is then scored and saved. 0 turns it off."""
    ema_warmup: bool | PowerWarmup = True
    """Hold the decay below (1 + step) / (10 + step), so that the average does not cling to the first
    weights. `{power: 0.75}` is traiNNer-redux's rule, and `false` has the full decay from step 1."""
    to_float: Literal["images", "all"] = "images"
    """Which uint8 and uint16 tensors of your own dataset become floats in [0, 1]."""
    placed_mode: Literal["eval", "unchanged"] = "eval"
    """For a style of your own: the mode in which `components.place` leaves a module."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """On a GPU, `auto` is bf16 where supported, else fp16. On a CPU it is bf16 where that is faster, else
    fp32. A run keeps what it began with. Scoring is always in fp32."""
    memory_format: Literal["auto", "contiguous", "channels_last"] = "auto"
    """How convolutions lay out tensors. `auto` is `channels_last` on a CPU and times both on a GPU; with
    a network or loss of your own it is `contiguous`."""
    compile: bool = False
    """Train the networks under `torch.compile`, with CUDA graphs on a GPU. Validation is not compiled."""
    feature_losses: Literal["fp32", "mixed", "uncompiled"] = "fp32"
    """How the frozen networks of `perceptual`, `style` and `dists` run: in fp32, following `compile`. With
    `mixed`, the first two also follow `precision`, for a coarser gradient. `uncompiled` follows neither."""
    deterministic: bool | Literal["warn"] = False
    """On a GPU, use only algorithms that repeat exactly, and no TF32. With `warn`, an operation that has
    none runs with a warning. The CPU always repeats."""
    profile: Annotated[bool, Mark.FREE] = False
    """Write a torch profiler trace of five steps to the trial's `profile/`. `--profile` sets this."""
    loaders: Annotated[Natural | None, Auto, Mark.FREE] = None
    """Background loading processes for each worker. `auto`: none on a CPU; beside a GPU, as many as a
    timed batch needs."""
    log_every: Annotated[Interval, Mark.FREE] = 10
    """Steps between records of the mean losses, the rates and the speed."""
    validate_every: Annotated[Interval | None, Mark.FOR_SWEEPS] = None
    """Steps between validations. Default: a tenth of the run. The last step is always validated."""
    pictures_every: Annotated[Interval | None, Mark.FREE] = None
    """Steps between pictures. Default: `validate_every`."""
    checkpoint_every: Annotated[Interval | None, Mark.FREE] = None
    """Steps between checkpoints. Default: `validate_every`. A new best score also makes one."""
    checkpoint_after: Annotated[Seconds, Mark.FREE] = 900.0
    """Also make a checkpoint when this long has passed since the last: seconds, or such as `15m`."""
    keep_every: Annotated[Interval | None, Mark.FREE] = None
    """Steps between weights files in `weights/`, which are never deleted."""
    save_outputs: Annotated[bool, Mark.FREE] = False
    """Write each validation's output images to `validation/`."""
    metric: Annotated[str | None, Mark.DECIDING] = None
    """The score that picks the best checkpoint, such as `ssim` or `photos/psnr`. Default: `tune.metric`,
    else the style's first."""
    judge_from: Start | None = None
    """The first step whose validation counts for the best checkpoint, the ranking and `patience`. Default:
    the step at which the last loss, optimizer or graph step with an `after` begins."""
    ship: Annotated[Literal["auto", "best", "last"], Mark.FREE, Mark.WHOLE_RUN] = "auto"
    """The weights that a trial gives, in every command and in MLflow, and is ranked by. `auto` is `last`
    for a GAN that a fidelity score such as PSNR decides, and else `best`. It can change later."""
    patience: Interval | None = None
    """Stop early when the score that picks the best checkpoint has not improved for this many steps."""
    restart_schedule: bool | Literal["auto"] = "auto"
    """When the run goes on from a checkpoint with another rate, length or schedule: whether each schedule
    begins anew at `lr`, or keeps counting from step 1. With `auto` it begins anew if a rate is given."""
    max_skipped: Annotated[Count, Mark.FREE] = 50
    """The trial fails when this many updates in a row have a loss or gradient that is not finite."""

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        if self.steps is None and self.epochs is None:
            raise InputError("needs `steps` or `epochs`")
        if self.steps is not None and self.epochs is not None:
            raise InputError("give `steps` or `epochs`, not both. Set the other to null.", key="epochs")
        return self

    @property
    def total_steps(self) -> int:
        assert self.steps is not None, "epochs have not been converted to steps yet"
        return self.steps

    @property
    def validation_interval(self) -> int:
        return self.validate_every or max(1, self.total_steps // 10)


def _check_range(value: Any) -> Any:
    if isinstance(value, list | tuple):
        if len(value) != 2 or not all(type(end) is int for end in value) or not 1 <= value[0] <= value[1]:
            raise InputError("give a number, or the fewest and the most workers, such as [1, 8]")
        return tuple(value)
    return TypeAdapter(Count).validate_python(value)


def _read_memory(value: Any) -> int:
    try:
        size = int(TypeAdapter(ByteSize).validate_python(value))
    except ValidationError:
        size = 0
    if size < _LEAST_MEMORY:
        raise InputError(f"'{value}' is no amount of memory for a worker. Write such as 32GB or 30GiB.")
    return size


def _check_labels(labels: Any) -> Any:
    if not isinstance(labels, dict):
        return labels
    texts = {key: str(v).lower() if isinstance(v, bool) else str(v) for key, v in labels.items()}
    for key, text in texts.items():
        if not re.fullmatch(rf"({_LABEL}/)?{_LABEL}", str(key)):
            raise InputError("a label's name has letters, digits, '-', '_' and '.'", key=str(key))
        if not re.fullmatch(rf"!?({_LABEL}|in\({_LABEL}(, ?{_LABEL})*\))", text):
            raise InputError('give a label\'s value, or such as "!spot" or "in(east, west)"', key=key)
    return texts


class ResourcesConfig(Section):
    """The processes, cores and GPUs of one trial, and the nodes that it may use."""

    worker_range: Annotated[Count | tuple[Count, Count], BeforeValidator(_check_range)] = Field(
        default=1, alias="workers"
    )
    """Processes that train together, with DistributedDataParallel. With a range, such as `[1, 8]`, a trial
    grows and shrinks with the room that there is."""
    cpus_per_worker: Annotated[Positive | None, Auto] = None
    """`auto` shares the cores among the workers of the trials that can run at once. A GPU worker gets at most
    its GPUs' share of a node, and a trial stays on as few nodes as it can."""
    gpus_per_worker: Annotated[Annotated[NonNegative, Field(le=1)] | None, Auto] = None
    """`auto` is 1 if the cluster has or can grow any GPU, else 0. A fraction packs trials onto one GPU."""
    accelerator: Annotated[str, Field(pattern=r"^[\w.-]+$")] | None = None
    """The kind of GPU, by Ray's name for it, such as `H100` or `A10G`."""
    memory: Annotated[int, BeforeValidator(_read_memory, int | str)] | None = None
    """The node's memory that Ray sets aside for each worker, such as `32GB`. It is no limit."""
    labels: Annotated[dict[str, str], BeforeValidator(_check_labels, dict[str, str | int | bool])] = Field(
        default_factory=dict
    )
    """Only nodes with these of Ray's labels are used. A value can also be `"!spot"` or `"in(a, b)"`."""
    max_restarts: Natural = 3
    """How many times a trial is restarted after a fault, such as a dead worker. A checkpoint resets it."""
    max_stall: Seconds = 600.0
    """How long a trial's workers may make no progress before they are replaced: seconds, or such as `1h`."""
    max_wait: Seconds | None = None
    """How long to wait for nodes while no trial can run: seconds, or such as `2h`. Default: no limit."""

    @property
    def workers(self) -> int:
        """The fewest of a range. A trial is trained with a config that has the number it was given."""
        return self.worker_range if isinstance(self.worker_range, int) else self.worker_range[0]

    @property
    def most_workers(self) -> int:
        return self.worker_range if isinstance(self.worker_range, int) else self.worker_range[1]

    @property
    def is_range(self) -> bool:
        return self.most_workers > self.workers

    @model_validator(mode="after")
    def _check_gpus(self) -> Self:
        if self.accelerator and self.gpus_per_worker == 0:
            raise InputError("names a kind of GPU, but `gpus_per_worker` is 0", key="accelerator")
        if self.gpus_per_worker and self.gpus_per_worker < 1 and self.most_workers > 1:
            raise InputError(
                "a fraction of a GPU needs `workers: 1`, since two workers of a trial cannot share a GPU",
                key="gpus_per_worker",
            )
        return self


class TrackingConfig(Section):
    """Recording in MLflow. `tracking: false` switches it off."""

    enabled: bool = True
    """Whether to record anything in MLflow."""
    uri: str | None = None
    """Default: `MLFLOW_TRACKING_URI`, else SQLite in `<output>/mlflow.db`."""
    experiment: Annotated[str, Field(min_length=1, max_length=490)] | None = None
    """The MLflow experiment. Default: the run's `name`. Databricks needs a path, such as `/Users/me/sr`."""
    register_as: Name | None = None
    """Makes the finished run's best model a version of this model in MLflow's registry."""

    @model_validator(mode="after")
    def _check_register(self) -> Self:
        if self.register_as and not self.enabled:
            raise InputError("needs MLflow, which is switched off", key="register_as")
        return self
