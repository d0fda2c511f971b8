"""How the `sr` style's generator is called on clips, and which of their frames the losses compare."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from raysr.data.pairs.clips.config import WindowsConfig
from raysr.data.seeding import seeded
from raysr.data.source import Batch
from raysr.errors import InputError
from raysr.networks.clips import ClipForm
from raysr.styles.common import describe_output
from raysr.system.memory import is_out_of_memory
from raysr.training.modes import in_mode

FRAMES_ARGUMENTS = ("num_frame", "num_frames", "clip_size")
"""What BasicSR's and traiNNer-redux's networks call the length of their window."""


def find_form(
    generator: nn.Module, config: WindowsConfig, *, scale: int, channels: int, device: torch.device
) -> ClipForm | None:
    """None is a network of single images, which `frames: 1` can train on video."""
    count, side = config.length, config.patch // scale
    if isinstance(form := getattr(generator, "clip_form", None), ClipForm):
        if form.frames not in (None, count):
            raise InputError(f"takes {form.frames} frames, and `data.train` gives {count}. Make them agree.")
        return form
    failures: list[str] = []

    def gives(frames: int, *shapes: tuple[int, ...]) -> tuple[int, ...] | None:
        """Which of the shapes it gives for so many frames, if any."""
        try:
            output = generator(torch.rand(1, frames, channels, side, side, device=device))
        except Exception as error:  # a network that expects another input can fail in any way
            if is_out_of_memory(error):
                raise
            failures.append(f"fails with {type(error).__name__}: {error!s:.300}")
            return None
        failures.append(f"gives {describe_output(output)}")
        return tuple(output.shape) if isinstance(output, Tensor) and output.shape in shapes else None

    frame = (channels, config.patch, config.patch)
    with torch.no_grad(), seeded(device, "clip form"), in_mode([generator.to(device)], training=False):
        found = gives(count, (1, *frame), (1, count, *frame))
        if found == (1, *frame):
            return ClipForm(frames=count)
        if found:
            takes_any = all(gives(other, (1, other, *frame)) for other in (2, 3, count + 1))
            return ClipForm() if takes_any else ClipForm(frames=count, gives_all=True)
    if count == 1:
        return None
    raise InputError(
        f"with `data.train.frames` it must turn {[1, count, channels, side, side]} into {[1, *frame]} or "
        f"{[1, count, *frame]}, but it {failures[0]}. Choose a network of clips, such as `lightvsr`, or set "
        "`frames: 1`."
    )


def check_targets(form: ClipForm | None, config: WindowsConfig, lacks_hr: str) -> None:
    """`lacks_hr` is a clip that has a ground truth for only some of its frames."""
    if form is not None and lacks_hr and not form.gives_middle:
        raise InputError(
            f"the generator gives every frame, but some LR frames of the clip '{lacks_hr}' have no HR image. "
            "Add those, or use a network that gives the middle frame.",
            key="data.train",
        )
    if config.mirror and form is not None and form.gives_middle:
        raise InputError("is for a network that gives every frame. Leave it out.", key="data.train.mirror")


def with_frames_as_targets(batch: Batch, form: ClipForm | None) -> Batch:
    """`hr` becomes the NCHW frames that the generator gives, so that losses and critics see only images."""
    lr, hr = batch["lr"], batch["hr"]
    frames = hr[:, hr.shape[1] // 2] if form is None or form.gives_middle else hr.flatten(0, 1)
    return batch | {"lr": lr[:, 0] if form is None else lr, "hr": frames}


def frames_from(network: Callable[[Tensor], Tensor], lr: Tensor, form: ClipForm | None) -> Tensor:
    output = network(lr)
    gives_clips = form is not None and isinstance(output, Tensor) and output.dim() == 5
    return output.flatten(0, 1) if gives_clips else output
