"""Keeps validation images out of training, in every style.

A validation folder inside a training folder is left out of it, by `ImageFolder`'s `held_out`. What the two
sets still share after that is refused by `refuse_overlap`. `data.allow_overlap` turns both off.
A test set may share nothing with either, and is never left out.
"""

from collections.abc import Mapping

from raysr.data.shards.digests import shared_with
from raysr.errors import InputError

_PAIRS_NAMED = 5


def refuse_overlap(training: Mapping[str, str], validation: Mapping[str, str]) -> None:
    """Each set maps the digest of an image's pixels to its name, so links and copies are found too."""
    advice = "To validate on training images, set `data.allow_overlap: true`."
    _refuse_shared("`data.train`", training, validation, f"Remove them from one of the two sets. {advice}")


def refuse_test_overlap(place: str, other: Mapping[str, str], test: Mapping[str, str]) -> None:
    """`place` is the other set's key, or words for it."""
    advice = "Remove them from one of the two sets. A test folder inside another set's must be moved out."
    _refuse_shared(f"`{place}`" if place.startswith("data.") else place, other, test, advice)


def images_of(opened: object) -> Mapping[str, str]:
    """A scored set as `refuse_overlap` takes it. The items of a user's dataset are named by their place."""
    by_digest: Mapping[str, str] = getattr(opened, "by_digest", {})
    return by_digest or {each: f"item {index}" for index, each in enumerate(getattr(opened, "digests", ()))}


def _refuse_shared(place: str, other: Mapping[str, str], scored: Mapping[str, str], advice: str) -> None:
    twins = shared_with(other, scored)
    shared = [(scored[digest], twin) for digest, twin in twins.items()]
    if not shared:
        return
    lines = [
        f"  {name} is in both" if name == twin else f"  {name} is the same as {twin}"
        for name, twin in shared[:_PAIRS_NAMED]
    ]
    if len(shared) > _PAIRS_NAMED:
        lines.append(f"  and {len(shared) - _PAIRS_NAMED:,} more")
    listing = "\n".join(lines)
    raise InputError(
        f"shares {len(shared):,} image(s) with {place}, so its scores would flatter the model:\n"
        f"{listing}\n{advice}"
    )
