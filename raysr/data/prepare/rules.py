"""Why an image is left out, and the thresholds that decide it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from raysr.errors import InputError, suggest

if TYPE_CHECKING:
    from raysr.data.prepare.items import Item

KEPT, UNREADABLE, IGNORED = "kept", "unreadable", "ignored"
DUPLICATE, UNPAIRED, CROSSING = "duplicate", "unpaired", "crossing"
FATES = {
    UNREADABLE: "Empty, truncated or damaged",
    "tiny": "Too small for a training crop",
    "flat": "Without detail anywhere",
    "blurred": "Out of focus or shaken, even where it is busiest",
    "enlarged": "With less detail than its pixels could hold",
    "compressed": "Blocky or smeared by heavy compression",
    DUPLICATE: "A copy of a better image",
    UNPAIRED: "Without a partner that fits",
    CROSSING: "Too like an image of another set",
    IGNORED: "No image, video or archive",
}
"""Why a file can be left out."""


class Rule(NamedTuple):
    """A limit on one of an image's `Measures`."""

    fate: str
    bound: str
    """`min` or `max`."""
    measure: str

    @property
    def threshold(self) -> str:
        """Its field of `Thresholds`."""
        return f"{self.bound}_{self.measure}"

    @property
    def flag(self) -> str:
        return f"--{self.bound}-{self.measure}"


# An image gets the fate of the first rule that it breaks.
RULES = (
    Rule("tiny", "min", "side"),
    Rule("flat", "min", "contrast"),
    Rule("blurred", "min", "sharpness"),
    Rule("enlarged", "min", "resolution"),
    Rule("compressed", "max", "blockiness"),
    Rule("compressed", "min", "bits"),
)
# A larger image may be a camera's own file, whose lens and colour filter blur the finest detail.
_CAMERA_PIXELS = 3_000_000
POOR = tuple(dict.fromkeys(rule.fate for rule in RULES))
_KEEPABLE = {fate: (fate,) for fate in (*POOR, DUPLICATE)} | {"poor": POOR, "all": (*POOR, DUPLICATE)}


@dataclass(frozen=True)
class Thresholds:
    min_side: int = 256
    min_contrast: float = 5
    min_sharpness: float = 0.32
    min_resolution: float = 0.17
    max_blockiness: float = 0.7
    min_bits: float = 0.75
    max_similarity: float = 0.95
    keep: frozenset[str] = frozenset()
    """The fates whose rules are turned off."""

    @property
    def rules(self) -> list[Rule]:
        return [rule for rule in RULES if rule.fate not in self.keep]

    def limit(self, rule: Rule, item: "Item") -> float:
        limit = getattr(self, rule.threshold)
        if rule.measure != "resolution":
            return limit
        if item.entry.video:  # every codec drops the finest detail
            return limit / 2
        if item.measures.width * item.measures.height > _CAMERA_PIXELS:
            return round(limit * 2 / 3, 4)
        return limit

    def margin(self, rule: Rule, item: "Item") -> float | None:
        """By how much the image meets the rule: negative if it does not, and None if it does not apply."""
        value = getattr(item.measures, rule.measure)
        if value is None:
            return None
        return value - self.limit(rule, item) if rule.bound == "min" else self.limit(rule, item) - value

    def judge(self, items: Iterable["Item"]) -> None:
        rules = self.rules
        for item in items:
            if broken := next((rule for rule in rules if (self.margin(rule, item) or 0) < 0), None):
                value, limit = getattr(item.measures, broken.measure), self.limit(broken, item)
                relation = "below" if broken.bound == "min" else "above"
                item.leave_out(broken.fate, f"{broken.measure} {value:g} is {relation} {limit:g}")


def choose_thresholds(given: dict[str, float | None], keep: Iterable[str]) -> Thresholds:
    """From a command's flags. Those that are None keep their defaults."""
    fates: set[str] = set()
    for name in (name.strip().lower() for each in keep for name in each.split(",")):
        if name not in _KEEPABLE:
            raise InputError(f"--keep: there is no rule '{name}'. {suggest(name, _KEEPABLE)}")
        fates.update(_KEEPABLE[name])
    for rule in (*RULES, Rule(DUPLICATE, "max", "similarity")):
        if given.get(rule.threshold) is not None and rule.fate in fates:
            raise InputError(f"{rule.flag} has no effect, since --keep has `{rule.fate}`. Leave one out.")
    chosen: dict = {name: value for name, value in given.items() if value is not None}
    return Thresholds(**chosen, keep=frozenset(fates))
