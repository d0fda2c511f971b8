"""Keeps validation images out of training, in every style.

A validation folder inside a training folder is left out of it, by `ImageFolder`'s `held_out`. What the two
sets still share after that is refused by `refuse_overlap`. `data.allow_overlap` turns both off.
"""

from collections.abc import Mapping

from raysr.errors import InputError

_PAIRS_NAMED = 5


def refuse_overlap(training: Mapping[str, str], validation: Mapping[str, str]) -> None:
    """Each set maps the digest of an image's pixels to its name, so links and copies are found too."""
    shared = [(name, training[digest]) for digest, name in validation.items() if digest in training]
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
        f"shares {len(shared):,} image(s) with `data.train`, so its scores would flatter the model:\n"
        f"{listing}\n"
        "Remove them from one of the two sets. To validate on training images, set "
        "`data.allow_overlap: true`."
    )
