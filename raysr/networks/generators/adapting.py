"""Changes to spandrel's networks, so that they train and export. The weights keep their names."""

import copy
import functools
import importlib
import importlib.util
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from raysr.errors import InputError
from raysr.networks.generators.masks import KeepsMasks, MaskCache
from raysr.system.memory import is_out_of_memory


def find_class(architecture: str) -> type[nn.Module]:
    """`PLKSR.RealPLKSR` is that class of `spandrel.architectures.PLKSR`. Nothing else can be named."""
    package, _, name = architecture.partition(".")
    module = None
    if package.isidentifier() and importlib.util.find_spec(f"spandrel.architectures.{package}"):
        module = importlib.import_module(f"spandrel.architectures.{package}")
    found = getattr(module, name) if name in getattr(module, "__all__", ()) else None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"spandrel has no network '{architecture}'. Write it as in 'PLKSR.RealPLKSR'.")
    return found


def build_adapted(
    architecture: str,
    arguments: Mapping[str, Any],
    *,
    scale: int,
    minimum: int = 1,
    multiple_of: int = 1,
    recompute: bool = False,
) -> nn.Module:
    """A network for images of any size. `recompute` trades time for memory in each of its `layers`."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.meshgrid")  # a user could do nothing about it
            network: Any = find_class(architecture)(**arguments)
    except NotImplementedError:  # how RCAN refuses a scale
        raise InputError(f"spandrel's {architecture} cannot enlarge {scale} times") from None
    except (ZeroDivisionError, RuntimeError) as error:  # such as of more heads than channels
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"spandrel's {architecture} cannot be built with these arguments: {error}"
        ) from error
    masks = MaskCache()
    for part in network.modules():
        if any(hasattr(part, method) for method in KeepsMasks.METHODS):
            _mix_in(KeepsMasks, part)
            part.masks = masks
        if isinstance(vars(part).get("mean"), Tensor):
            _mix_in(_MovesMean, part)
        if mixin := _MIXINS.get((architecture, type(part).__name__)):
            _mix_in(mixin, part)
    if recompute:
        for layer in network.layers:
            _mix_in(_Checkpointed, layer)
    _mix_in(_AnySize, network)
    network.sizing = (scale, minimum, multiple_of)
    return network


def _mix_in(mixin: type, module: nn.Module) -> None:
    # Unlike a wrapper this keeps the weights' names, and unlike a patched method it survives deepcopy.
    base: type = type(module)
    module.__class__ = _subclass(mixin, base)


@functools.cache
def _subclass(mixin: type, base: type) -> type:
    return type(base.__name__, (mixin, base), {})


class _AnySize(nn.Module):
    """Pads the input as spandrel does, and crops the output. The copy keeps RCAN from changing the input."""

    sizing: tuple[int, int, int]

    def forward(self, image: Tensor) -> Tensor:
        scale, minimum, multiple_of = self.sizing
        height, width = image.shape[-2:]
        padded = _pad_by_mirroring(_pad_by_mirroring(image, 2, minimum, multiple_of), 3, minimum, multiple_of)
        output = super().forward(padded)
        if not _exporting() and output.shape[-1] != padded.shape[-1] * scale:  # the crop would hide this
            raise InputError(f"this {type(self).__name__} does not enlarge {scale} times")
        return output[..., : height * scale, : width * scale]


def _pad_by_mirroring(image: Tensor, axis: int, minimum: int, multiple_of: int) -> Tensor:
    # No `if` on the size, since an exported graph would keep only the branch that was taken.
    size = image.shape[axis]
    larger = (size + minimum + abs(size - minimum)) // 2 if minimum > 1 else size
    places = torch.arange((larger + multiple_of - 1) // multiple_of * multiple_of, device=image.device)
    return image.index_select(axis, (size - 1 - (places - (size - 1)).abs()).clamp(min=0))


def _exporting() -> bool:
    return torch.jit.is_tracing() or torch.compiler.is_exporting()


class _MovesMean(nn.Module):
    """Takes spandrel's `mean` along to a device. Its own first pass would, and so be compiled twice."""

    mean: Tensor

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        # As a buffer it would cost launches at every update, and lose digits to `half`.
        self.mean = self.mean.to(fn(self.mean).device)
        return super()._apply(fn, recurse)


class _Checkpointed(nn.Module):
    """Gradient checkpointing. spandrel's own is the reentrant kind, which fails on several workers."""

    def forward(self, *inputs: Any) -> Any:
        if not torch.is_grad_enabled():
            return super().forward(*inputs)
        return checkpoint(super().forward, *inputs, use_reentrant=False)


class _FusedConvolution(nn.Module):
    """A SPAN layer. It trains four convolutions, and fuses them into one each time that it is evaluated."""

    def update_params(self: Any) -> None:
        if hasattr(self, "sk") and not _exporting():
            with torch.autocast(self.sk.weight.device.type, enabled=False):
                super().update_params()  # type: ignore[misc]

    def _save_to_state_dict(self, *arguments: Any, **options: Any) -> None:
        self.update_params()  # or a file would hold the fused weights of the last validation
        super()._save_to_state_dict(*arguments, **options)


def as_deployed(network: nn.Module) -> nn.Module:
    """The network; or, if it has SPAN's layers, a copy in which they are fused for good."""
    if not any(isinstance(part, _FusedConvolution) for part in network.modules()):
        return network
    deployed = copy.deepcopy(network)
    for part in [part for part in deployed.modules() if isinstance(part, _FusedConvolution)]:
        part.update_params()
        del part.sk, part.conv
    return deployed


class _FixedPooling(nn.Module):
    """SAFMN's modulation without adaptive pooling, which ONNX lacks and a multiple of 8 does not need."""

    def forward(self: Any, features: Tensor) -> Tensor:
        finest, *others = features.chunk(self.n_levels, dim=1)
        levels = [
            F.interpolate(self.mfr[level](F.max_pool2d(share, 2**level)), scale_factor=2**level)
            for level, share in enumerate(others, start=1)
        ]
        return features * self.act(self.aggr(torch.cat((self.mfr[0](finest), *levels), dim=1)))


class _NeedsTwoSamples(nn.Module):
    """Explains the error that DAT's batch norm would give for a batch of one."""

    def forward(self, image: Tensor) -> Tensor:
        if self.training and len(image) == 1:
            raise InputError(
                "dat normalises over the batch, so each worker needs two samples or more at a time. "
                "Raise the batch, or lower `train.accumulate` or `resources.workers`.",
                key="train.batch_size",
            )
        return super().forward(image)


class _AllExperts(nn.Module):
    """SeemoRe's experts as in training, where all run and the unchosen weigh 0. The output is the same.

    Its own evaluation takes no batch, and tracing it would keep the expert that one image chose.
    """

    def forward(self, features: Tensor, *others: Tensor) -> Tensor:
        training = self.training
        self.training = training or _exporting() or len(features) > 1
        try:
            return super().forward(features, *others)
        finally:
            self.training = training


class _TraceablePadding(nn.Module):
    """GRL's padding: by mirroring, or with zeros where the image is too small for that.

    Its own finds that out by catching an error, which crashes the tracer.
    """

    def check_image_size(self: Any, image: Tensor) -> Tensor:
        padded = _pad_by_mirroring(_pad_by_mirroring(image, 2, 1, self.pad_size), 3, 1, self.pad_size)
        (height, width), (rows, columns) = (
            image.shape[-2:],
            (torch.arange(side, device=image.device) for side in padded.shape[-2:]),
        )
        can_mirror = (rows[-1] < 2 * height - 1) & (columns[-1] < 2 * width - 1)
        return padded * (can_mirror | ((rows < height)[:, None] & (columns < width)))

    def get_table_index_mask(self: Any, device: torch.device, size: tuple[int, int]) -> dict[str, Tensor]:
        if _exporting():  # the stored tables are for one size
            return dict(self.set_table_index_mask(size))
        return super().get_table_index_mask(device, size)  # type: ignore[misc]


_MIXINS: dict[tuple[str, str], type[nn.Module]] = {
    ("SPAN.SPAN", "Conv3XC"): _FusedConvolution,
    ("SAFMN.SAFMN", "SAFM"): _FixedPooling,
    ("DAT.DAT", "DAT"): _NeedsTwoSamples,
    ("SeemoRe.SeemoRe", "MoELayer"): _AllExperts,
    ("GRL.GRL", "GRL"): _TraceablePadding,
}
