"""The injectors: each turns tensors of the state into new ones."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from raysr.config.fields import Count, NonNegative, Number, Positive
from raysr.config.parts import Catalog, Part, signature_of
from raysr.data.degradation.filtering import sharpen
from raysr.errors import InputError
from raysr.styles.graph.context import Context
from raysr.styles.graph.keys import Key
from raysr.styles.graph.scalars import ScalarConfig

CORNERS = ("top_left", "top_right", "bottom_left", "bottom_right")


class Injector(nn.Module):
    """Called with the context and the tensors of `in`. Gives a tensor, or a sequence of them."""

    takes: ClassVar[tuple[int, float]] = (1, 1)
    """The least and the most keys under `in`."""
    unpacks: ClassVar[bool] = False
    """Whether `out` may be a list."""
    suffixes: ClassVar[tuple[str, ...]] = ()
    """It also writes `<out>_<suffix>` for each of these."""
    differentiable: ClassVar[bool] = True


class Operation(Part):
    """An injector's type and arguments, without its place in the graph."""

    catalog: ClassVar[Catalog]

    @property
    def innermost(self) -> "Operation":
        """What is applied in the end, inside any `foreach`."""
        return Operation(**self.arguments["subtype"]).innermost if self.type == "foreach" else self

    @property
    def kind(self) -> type[Injector]:
        inner = self.innermost
        return UserInjector if inner.is_user_code else inner.factory  # type: ignore[return-value]

    def create(self) -> Injector:
        return UserInjector(self.build()) if self.is_user_code else self.build()


class UserInjector(Injector):
    """A user's class or function, which sees only its inputs and, if it has such an argument, `step`."""

    takes = (0, math.inf)
    unpacks = True

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        if not callable(function):
            raise InputError(
                f"a {type(function).__name__} cannot be called. Give it `forward` or `__call__`."
            )
        self.function = function
        if any(parameter.requires_grad for parameter in self.parameters()):
            raise InputError(
                "no optimizer would train this injector's parameters. List the class under `generators` "
                "and call it with `type: generator`, or freeze them."
            )
        called = function.forward if isinstance(function, nn.Module) else function
        self.wants_step = "step" in signature_of(called).parameters

    def forward(self, context: Context, *inputs: Tensor) -> Any:
        named = {"step": context.step} if self.wants_step else {}
        return self.function(*(tensor.clone() for tensor in inputs), **named)


class CallNetwork(Injector):
    takes = (0, math.inf)
    unpacks = True
    network: str

    def forward(self, context: Context, *inputs: Tensor) -> Any:
        return context.call(self.network, inputs)


class CallGenerator(CallNetwork):
    """Calls the named generator, or with `ema` its moving average. A list under `in` is its arguments; a
    list under `out` unpacks."""

    def __init__(self, generator: Key, ema: bool = False) -> None:
        super().__init__()
        self.network, self.ema = generator, ema

    def forward(self, context: Context, *inputs: Tensor) -> Any:
        return (context.call_average if self.ema else context.call)(self.network, inputs)


class CallDiscriminator(CallNetwork):
    """Calls the named discriminator, as `generator` calls a generator."""

    def __init__(self, discriminator: Key) -> None:
        super().__init__()
        self.network = discriminator


class AddNoise(Injector):
    """Adds Gaussian noise. `scale`, its standard deviation, is a number or a state key."""

    def __init__(self, scale: NonNegative | Key) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, context: Context, image: Tensor) -> Tensor:
        scale = context.state[self.scale] if isinstance(self.scale, str) else self.scale
        return image + scale * context.noise(image)


class Greyscale(Injector):
    """The mean of the channels, repeated three times."""

    def forward(self, context: Context, image: Tensor) -> Tensor:
        return image.mean(1, keepdim=True).repeat_interleave(3, dim=1)


class Sharpen(Injector):
    """Real-ESRGAN's unsharp mask, for targets."""

    def forward(self, context: Context, image: Tensor) -> Tensor:
        return sharpen(image)


class Interpolate(Injector):
    """Resizes by `scale_factor`, or to `size`."""

    def __init__(
        self,
        scale_factor: Positive | None = None,
        size: Count | tuple[Count, Count] | None = None,
        mode: Literal["nearest", "bilinear", "bicubic", "area"] = "nearest",
    ) -> None:
        super().__init__()
        if (scale_factor is None) == (size is None):
            raise InputError("give either `scale_factor` or `size`")
        self.scale_factor, self.size, self.mode = scale_factor, size, mode

    def forward(self, context: Context, image: Tensor) -> Tensor:
        return functional.interpolate(image, self.size, self.scale_factor, self.mode)


def corner_patch(image: Tensor, corner: str, side: int) -> Tensor:
    height, width = image.shape[-2:]
    if side > min(height, width):
        raise InputError(f"{side} is more than the image's {width}x{height} pixels", key="patch_size")
    top = height - side if corner.startswith("bottom") else 0
    left = width - side if corner.endswith("right") else 0
    return image[..., top : top + side, left : left + side]


class ImagePatch(Injector):
    """The top-left square, and each corner's as `<out>_top_left` and so on. Evaluation gets whole images."""

    suffixes = CORNERS

    def __init__(self, patch_size: Count) -> None:
        super().__init__()
        self.side = patch_size

    def forward(self, context: Context, image: Tensor) -> list[Tensor]:
        corners = ("top_left", *CORNERS)
        return [corner_patch(image, corner, self.side) if context.training else image for corner in corners]


class Concatenate(Injector):
    """Joins the tensors of `in` along `dim`, by default the channels."""

    takes = (2, math.inf)

    def __init__(self, dim: int = 1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, context: Context, *inputs: Tensor) -> Tensor:
        shapes = [list(tensor.shape) for tensor in inputs]
        if all(-len(shape) <= self.dim < len(shape) for shape in shapes):
            others = {(*shape[: self.dim], *shape[self.dim :][1:]) for shape in shapes}
            if len(others) == 1:
                return torch.cat(inputs, self.dim)
        raise InputError(
            f"the shapes {' and '.join(map(str, shapes))} cannot be joined along dimension {self.dim}. "
            "Change `dim`, or resize one with `interpolate` first."
        )


class MarginRemoval(Injector):
    """Cuts `margin` pixels from every side."""

    def __init__(self, margin: Count) -> None:
        super().__init__()
        self.margin = margin

    def forward(self, context: Context, image: Tensor) -> Tensor:
        height, width = image.shape[-2:]
        if 2 * self.margin >= min(height, width):
            raise InputError(f"{self.margin} leaves nothing of {width}x{height} pixels", key="margin")
        return image[..., self.margin : -self.margin, self.margin : -self.margin]


class Constant(Injector):
    """A tensor full of `value`, in the shape of `in`."""

    differentiable = False

    def __init__(self, value: Number = 0.0) -> None:
        super().__init__()
        self.value = value

    def forward(self, context: Context, like: Tensor) -> Tensor:
        return torch.full_like(like, self.value)


class Copy(Injector):
    """`in` under another key: with `only` or a gate, it stands in where another injector does not run."""

    def forward(self, context: Context, tensor: Tensor) -> Tensor:
        return tensor


class Foreach(Injector):
    """Applies the injector `subtype` to each slice along dimension 1, and stacks the results there."""

    def __init__(self, subtype: Operation) -> None:
        super().__init__()
        self.inner = subtype.create()

    def forward(self, context: Context, *inputs: Tensor) -> Tensor | list[Tensor]:
        lengths = {tensor.shape[1] if tensor.dim() > 1 else 0 for tensor in inputs}
        if len(lengths) != 1 or 0 in lengths:
            shapes = [list(tensor.shape) for tensor in inputs]
            raise InputError(f"needs inputs of one length along dimension 1, not of shapes {shapes}", "in")
        slices = zip(*(tensor.unbind(1) for tensor in inputs), strict=True)
        results = [self.inner(context.within(index), *parts) for index, parts in enumerate(slices)]
        if isinstance(results[0], Tensor):
            return torch.stack(results, dim=1)
        return [torch.stack(parts, dim=1) for parts in zip(*results, strict=True)]


class ScheduledScalar(Injector):
    """A number that follows `schedule`: `fixed`, `linear_decay` or `sinusoidal`."""

    takes = (0, 0)
    differentiable = False

    def __init__(self, schedule: ScalarConfig) -> None:
        super().__init__()
        self.schedule = schedule.build()

    def forward(self, context: Context) -> Tensor:
        return torch.full((), self.schedule(context.step), device=context.state["lq"].device)


INJECTORS = Operation.catalog = Catalog(
    "injector",
    {
        "generator": CallGenerator,
        "discriminator": CallDiscriminator,
        "add_noise": AddNoise,
        "greyscale": Greyscale,
        "sharpen": Sharpen,
        "interpolate": Interpolate,
        "image_patch": ImagePatch,
        "concatenate": Concatenate,
        "margin_removal": MarginRemoval,
        "constant": Constant,
        "copy": Copy,
        "foreach": Foreach,
        "scheduled_scalar": ScheduledScalar,
    },
    called=True,
)
