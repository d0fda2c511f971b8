"""`report.html`: what was left out and why, the cases nearest each threshold, and the duplicates."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from raysr.data.prepare.items import Item
from raysr.data.prepare.pictures import CROP, THUMBNAIL, Pictures
from raysr.data.prepare.rules import CROSSING, DUPLICATE, FATES, IGNORED, POOR, UNPAIRED, UNREADABLE, Rule
from raysr.views.html import render
from raysr.views.preparation.summary import Prepared

_NEAREST, _OTHERS, _GROUPS, _COPIES, _LISTED = 4, 24, 24, 3, 200


class _RuleCases(NamedTuple):
    rule: Rule
    limit: float
    broken: int
    just_out: list[Item]
    just_in: list[Item]
    others: list[Item]
    """A sample of the rest that broke it, from the mildest to the worst."""


class _Group(NamedTuple):
    best: Item
    others: list[Item]


class PreparationPage:
    """Its size is bounded, whatever that of the pile."""

    def __init__(self, prepared: Prepared) -> None:
        self._prepared = prepared
        partners = {item.lr for item in prepared.items}
        self._by_fate: dict[str, list[Item]] = defaultdict(list)
        for item in prepared.items:
            if item not in partners:
                self._by_fate[item.fate].append(item)
        self._rules = [cases for rule in prepared.thresholds.rules if (cases := self._cases(rule))]
        self._duplicates, self._crossing = self._groups(DUPLICATE), self._groups(CROSSING)
        alike = (item for item in prepared.kept if item.twin and item.twin.is_kept)
        nearest = heapq.nlargest(_NEAREST, alike, key=lambda item: item.similarity or 0)
        self._alike = [_Group(item.twin, [item]) for item in nearest if item.twin]

    def _cases(self, rule: Rule) -> _RuleCases | None:
        thresholds = self._prepared.thresholds

        def by_margin(items: list[Item]) -> list[tuple[float, int, Item]]:
            margins = ((thresholds.margin(rule, item), number, item) for number, item in enumerate(items))
            return [(margin, number, item) for margin, number, item in margins if margin is not None]

        broken = [item for margin, _, item in sorted(by_margin(self._by_fate[rule.fate]))[::-1] if margin < 0]
        just_in = [item for *_, item in heapq.nsmallest(_NEAREST, by_margin(self._prepared.kept))]
        if not broken and not just_in:
            return None
        rest = broken[_NEAREST:]
        count = min(_OTHERS, len(rest))
        others = [rest[(number + 1) * len(rest) // count - 1] for number in range(count)]
        return _RuleCases(
            rule, getattr(thresholds, rule.threshold), len(broken), broken[:_NEAREST], just_in, others
        )

    def _groups(self, fate: str) -> list[_Group]:
        """The least similar come first, since those are in doubt."""
        groups = defaultdict(list)
        for item in sorted(self._by_fate[fate], key=lambda item: item.similarity or 0):
            if item.twin is not None:
                groups[item.twin].append(item)
        return [_Group(*group) for group in list(groups.items())[:_GROUPS]]

    @property
    def pictured(self) -> Iterator[Item]:
        for cases in self._rules:
            yield from (*cases.just_out, *cases.just_in, *cases.others)
        for group in (*self._duplicates, *self._alike, *self._crossing):
            yield from (group.best, *group.others[:_COPIES])

    def render(self, pictures: Mapping[str, Pictures]) -> str:
        return render(
            "preparation.html",
            prepared=self._prepared,
            meanings=FATES,
            rules={fate: [cases for cases in self._rules if cases.rule.fate == fate] for fate in POOR},
            duplicates=self._duplicates,
            alike=self._alike,
            crossing=self._crossing,
            listed={fate: self._by_fate[fate] for fate in (UNREADABLE, UNPAIRED, IGNORED)},
            pictures=pictures,
            most={"copies": _COPIES, "listed": _LISTED},
            sizes={"whole": THUMBNAIL, "crop": CROP},
        )
