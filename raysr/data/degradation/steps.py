"""The steps that a list under `degradation` can name. Each draws its part of an image's plan."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from raysr.config.fields import NonNegative, Positive, expecting
from raysr.config.parts import Catalog, Part
from raysr.data.degradation.config import KERNEL_SHAPES
from raysr.data.degradation.filtering import UnsharpMask
from raysr.data.degradation.kernels import blur_kernel, sinc
from raysr.data.degradation.noise import Noise
from raysr.data.degradation.plan import Draws, Growth, ImagePlan, Operation, Step, odd_within, pick, within
from raysr.data.degradation.resizing import Resizing
from raysr.data.degradation.video import CODECS, Compression, check_codecs
from raysr.data.ranges import (
    Chance,
    FactorRange,
    KernelRange,
    PositiveRange,
    QualityRange,
    Range,
    RangeOf,
    check_some_chance,
)
from raysr.errors import InputError, suggest

RESIZE_MODES = ("bicubic", "bilinear", "area", "lanczos", "nearest")

Choice = Annotated[
    str | list[str] | dict[str, NonNegative],
    expecting("a name, a list of names, or a mapping from names to chances"),
]
"""One name, several with equal chances, or a mapping from names to relative chances."""


def _chances(choice: Choice) -> dict[str, float]:
    names = [choice] if isinstance(choice, str) else choice
    return names if isinstance(names, dict) else dict.fromkeys(names, 1.0)


def _among(options: tuple[str, ...]) -> AfterValidator:
    def check(choice: Choice) -> Choice:
        if unknown := [name for name in _chances(choice) if name not in options]:
            raise InputError(f"'{unknown[0]}' is not known. {suggest(unknown[0], options)}")
        check_some_chance(tuple(_chances(choice).values()))
        return choice

    return AfterValidator(check)


def _choose(choice: Choice, share: float) -> str:
    names, chances = zip(*sorted(_chances(choice).items()), strict=True)
    return str(names[pick(chances, share)])


class StepConfig(Part):
    """One step of a degradation. A range is `[low, high]`, drawn from uniformly, or one number."""

    catalog: ClassVar[Catalog]

    prob: Chance = 1.0
    """The chance that a sample gets this step."""

    @model_validator(mode="after")
    def _check_arguments_agree(self) -> Self:
        chances = self.arguments.get("chances") if self.type == "one_of" else None
        if chances and len(chances) != (count := len(self.arguments["steps"])):
            raise InputError(f"needs one for each of the {count} steps", key="chances")
        return self


def _check_list(steps: Any) -> Any:
    if not isinstance(steps, list | tuple) or not steps:
        raise InputError("expected a list of steps, such as `[{type: jpeg, quality: [10, 40]}]`")
    if None in steps:
        raise InputError("is null. To switch a step off, set its `prob` to 0.", key=str(steps.index(None)))
    return steps


StepList = Annotated[list[StepConfig], BeforeValidator(_check_list)]


@dataclass(kw_only=True)
class Blur(Step):
    """A kernel of `size` pixels and a width of `sigma`. `shape` is `iso` or `aniso` for a Gaussian; with
    `generalized_` or `plateau_` before it, the exponent comes from `betag` or `betap`."""

    sigma: PositiveRange = (0.2, 3.0)
    size: KernelRange = (7, 21)
    shape: Annotated[Choice, _among(KERNEL_SHAPES)] = "iso"
    betag: PositiveRange = (0.5, 4.0)
    betap: PositiveRange = (1.0, 2.0)

    def draw(self, draws: Draws) -> ImagePlan:
        size, kind, *shares = draws.shares(7)
        return [self.blur(size, _choose(self.shape, kind), shares)]

    def blur(self, size: float, shape: str, shares: list[float]) -> Operation:
        """The kernel that six numbers in [0, 1) place within the ranges."""
        width, height, angle, half, exponent = shares
        family, _, symmetry = shape.rpartition("_")
        sigmas = (within(self.sigma, width), within(self.sigma, width if symmetry == "iso" else height))
        low, high = {"generalized": self.betag, "plateau": self.betap}.get(family, (1.0, 1.0))
        if low <= 1 <= high:
            low, high = (low, 1.0) if half < 0.5 else (1.0, high)
        side, beta = odd_within(self.size, size), within((low, high), exponent)
        kernel = blur_kernel(side, sigmas, math.pi * angle, beta, plateau=family == "plateau")
        return Operation("blur", kernel.numpy())


@dataclass(kw_only=True)
class Sinc(Step):
    """An ideal low-pass filter of `size` pixels, which rings. `cutoff` is in radians a pixel."""

    cutoff: PositiveRange = (1.05, 3.14)
    size: KernelRange = (7, 21)

    def draw(self, draws: Draws) -> ImagePlan:
        return [self.blur(*draws.shares(2))]

    def blur(self, size: float, cutoff: float) -> Operation:
        return Operation("blur", sinc(odd_within(self.size, size), within(self.cutoff, cutoff)).numpy())


@dataclass(kw_only=True)
class Resize(Step):
    """To `factor` times the size `of` the `lr`, `hr` or `current` image. `mode` is `bicubic`, `bilinear`,
    `area`, `lanczos` or `nearest`."""

    factor: FactorRange = (1.0, 1.0)
    of: Literal["lr", "hr", "current"] = "lr"
    mode: Annotated[Choice, _among(RESIZE_MODES)] = "bicubic"
    antialias: bool = True

    def draw(self, draws: Draws) -> ImagePlan:
        factor, mode = draws.shares(2)
        base = {"lr": draws.lr, "hr": draws.hr}.get(self.of)
        resizing = Resizing(within(self.factor, factor), base, _choose(self.mode, mode), self.antialias)
        return [Operation("resize", resizing)]

    def growth(self, before: float, lr: float) -> Growth:
        after = self.factor[1] * {"lr": lr, "hr": 1.0, "current": before}[self.of]
        return Growth(after, after)


def _draw_noise(
    draws: Draws, strengths: tuple[float, float], gray_prob: float, *, poisson: bool
) -> ImagePlan:
    strength, grey = draws.shares(2)
    noise = Noise(poisson, within(strengths, strength), grey < gray_prob, draws.seed_for("seed"))
    return [Operation("noise", noise)]


@dataclass(kw_only=True)
class GaussianNoise(Step):
    """`sigma` is in 8-bit levels. With the chance `gray_prob`, all channels get the same noise."""

    sigma: Range = (1.0, 30.0)
    gray_prob: Chance = 0.0

    def draw(self, draws: Draws) -> ImagePlan:
        return _draw_noise(draws, self.sigma, self.gray_prob, poisson=False)


@dataclass(kw_only=True)
class PoissonNoise(Step):
    """Noise that grows with the brightness, multiplied by `scale`."""

    scale: Range = (0.05, 3.0)
    gray_prob: Chance = 0.0

    def draw(self, draws: Draws) -> ImagePlan:
        return _draw_noise(draws, self.scale, self.gray_prob, poisson=True)


@dataclass(kw_only=True)
class Jpeg(Step):
    """JPEG compression with 4:2:0 chroma, at a `quality` from 1 to 100."""

    quality: QualityRange = (30.0, 95.0)

    def draw(self, draws: Draws) -> ImagePlan:
        return [Operation("jpeg", within(self.quality, *draws.shares(1)))]


@dataclass(kw_only=True)
class WebP(Step):
    """Lossy WebP compression, at a `quality` from 1 to 100. It runs on the CPU."""

    quality: QualityRange = (30.0, 95.0)

    def draw(self, draws: Draws) -> ImagePlan:
        return [Operation("webp", within(self.quality, *draws.shares(1)))]


@dataclass(kw_only=True)
class Video(Step):
    """Compresses a clip with a `codec`: `h264`, `h265`, `vp9`, `mpeg4` or `mpeg2`. `crf` is on x264's scale,
    where 18 is nearly clean and 51 the worst. A single image is one key frame. It runs on the CPU."""

    codec: Annotated[Choice, _among(tuple(CODECS))] = "h264"
    crf: RangeOf[Annotated[NonNegative, Field(le=51)]] = (18.0, 35.0)

    def __post_init__(self) -> None:
        check_codecs(_chances(self.codec))

    def draw(self, draws: Draws) -> ImagePlan:
        codec, crf = draws.shares(2)
        return [Operation("video", Compression(_choose(self.codec, codec), within(self.crf, crf)))]


@dataclass(kw_only=True)
class Sharpen(Step):
    """An unsharp mask: adds `amount` times the difference from a Gaussian blur of `sigma`, where that is
    above `threshold` 8-bit levels."""

    sigma: RangeOf[Annotated[Positive, Field(le=32)]] = (0.5, 2.0)
    amount: Range = (0.5, 0.5)
    threshold: NonNegative = 0.0

    def draw(self, draws: Draws) -> ImagePlan:
        sigma, amount = draws.shares(2)
        sigma = within(self.sigma, sigma)
        kernel = blur_kernel(2 * math.ceil(3 * sigma) + 3, (sigma, sigma))
        mask = UnsharpMask(kernel.numpy(), within(self.amount, amount), self.threshold / 255)
        return [Operation("sharpen", mask)]


class OwnDraws(NamedTuple):
    seed: int
    frame: int = 0
    """Its place in a clip."""


@dataclass
class OwnStep(Step):
    """A user's step. Its plan is only the seed of the global generators."""

    name: str
    function: Any

    def draw(self, draws: Draws) -> ImagePlan:
        return [Operation(draws.place, OwnDraws(draws.seed_for("seed")))]


class Sequence(Step):
    """All of its `steps`, in order."""

    def __init__(self, steps: StepList) -> None:
        self.chances = [section.prob for section in steps]
        self.steps = [_build(section) for section in steps]
        self.length = sum(step.length for step in self.steps)

    def draw(self, draws: Draws) -> ImagePlan:
        return self._draw_in_turn(draws, range(len(self.steps)))

    def _draw_in_turn(self, draws: Draws, indices: Iterable[int]) -> ImagePlan:
        plan: ImagePlan = []
        shares = draws.at("prob").shares(len(self.steps))
        for index in indices:
            step = self.steps[index]
            plan += (
                step.draw(draws.at(index)) if shares[index] < self.chances[index] else [None] * step.length
            )
        return plan

    def growth(self, before: float, lr: float) -> Growth:
        side = peak = before
        for step, chance in zip(self.steps, self.chances, strict=True):
            if chance:
                grown = step.growth(side, lr)
                side = grown.after if chance == 1 else max(side, grown.after)
                peak = max(peak, grown.peak)
        return Growth(side, peak)

    def walk(self, place: str = Draws.place) -> Iterator[tuple[str, Step]]:
        for index, step in enumerate(self.steps):
            yield from step.walk(f"{place}/{index}")


class ToLr(Sequence):
    """A file's whole list of steps, which ends at the LR size. Without a `resize` it also begins there."""

    def __init__(self, steps: StepList) -> None:
        super().__init__(steps)
        self._resizes = any(isinstance(step, Resize) for _, step in self.walk())

    def draw(self, draws: Draws) -> ImagePlan:
        to_lr = Operation("resize", Resizing(1.0, draws.lr, "bicubic", antialias=True))
        return [None if self._resizes else to_lr, *super().draw(draws), to_lr]


class Shuffle(Sequence):
    """All of its `steps`, in an order drawn for each sample."""

    def draw(self, draws: Draws) -> ImagePlan:
        shares = draws.shares(len(self.steps))
        return self._draw_in_turn(draws, sorted(range(len(shares)), key=shares.__getitem__))

    def growth(self, before: float, lr: float) -> Growth:
        # At worst, the steps that set a size come first, and those that shrink come last.
        steps = [step for step, chance in zip(self.steps, self.chances, strict=True) if chance]
        side = peak = before
        for step in sorted(steps, key=lambda step: -step.growth(0.0, lr).after):
            grown = step.growth(side, lr)
            side, peak = max(side, grown.after), max(peak, grown.peak)
        return Growth(side, peak)


class OneOf(Sequence):
    """One of its `steps`, by their relative `chances`, which are equal by default."""

    def __init__(
        self,
        steps: StepList,
        chances: Annotated[list[NonNegative], AfterValidator(check_some_chance)] | None = None,
    ) -> None:
        super().__init__(steps)
        self.weights = chances or [1.0] * len(steps)
        self.length = max(step.length for step in self.steps)

    def draw(self, draws: Draws) -> ImagePlan:
        plan = self._draw_in_turn(draws, [pick(self.weights, *draws.shares(1))])
        return plan + [None] * (self.length - len(plan))

    def growth(self, before: float, lr: float) -> Growth:
        outcomes = []
        for step, weight, chance in zip(self.steps, self.weights, self.chances, strict=True):
            if weight and chance:
                outcomes.append(step.growth(before, lr))
            if weight and chance < 1:
                outcomes.append(Growth(before, before))
        return Growth(max(each.after for each in outcomes), max(each.peak for each in outcomes))


def _build(section: StepConfig) -> Step:
    built = section.build()
    if section.is_user_code and not callable(built):
        raise InputError(f"'{section.type}' cannot be called. Give it `forward` or `__call__`.")
    return OwnStep(section.type, built) if section.is_user_code else built


StepConfig.catalog = Catalog(
    "degradation step",
    {
        "blur": Blur,
        "sinc": Sinc,
        "resize": Resize,
        "gaussian_noise": GaussianNoise,
        "poisson_noise": PoissonNoise,
        "jpeg": Jpeg,
        "webp": WebP,
        "video": Video,
        "sharpen": Sharpen,
        "sequence": Sequence,
        "shuffle": Shuffle,
        "one_of": OneOf,
    },
    called=True,
)
