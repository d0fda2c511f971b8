"""The types of chances, and of ranges that a value is drawn from for each sample."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from raysr.config.fields import Count, NonNegative, Positive
from raysr.errors import InputError

T = TypeVar("T")
ChancesT = TypeVar("ChancesT", bound=Sequence[float])


def _read_range(value: Any) -> Any:
    if isinstance(value, int | float):
        return value, value
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise InputError(f"expected `[low, high]` or one number, not {value!r:.80}")
    return value


def _check_ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise InputError(f"a range is [low, high], so swap the ends of {list(bounds)}")
    return bounds


def _check_has_odd(bounds: tuple[int, int]) -> tuple[int, int]:
    if bounds[0] == bounds[1] and bounds[0] % 2 == 0:
        raise InputError(f"kernels have odd sizes, and {list(bounds)} holds none")
    return bounds


def check_some_chance(chances: ChancesT) -> ChancesT:
    if not any(chances):
        raise InputError("at least one of these chances must be above 0")
    return chances


RangeOf = Annotated[
    tuple[T, T],
    BeforeValidator(_read_range, json_schema_input_type=float | tuple[float, float]),
    AfterValidator(_check_ordered),
]

Chance = Annotated[NonNegative, Field(le=1)]
Range = RangeOf[NonNegative]
PositiveRange = RangeOf[Positive]
ShareRange = RangeOf[Chance]
FactorRange = RangeOf[Annotated[Positive, Field(le=4)]]
QualityRange = RangeOf[Annotated[Positive, Field(ge=1, le=100)]]
KernelRange = Annotated[RangeOf[Annotated[Count, Field(le=101)]], AfterValidator(_check_has_odd)]
