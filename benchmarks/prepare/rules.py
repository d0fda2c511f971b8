"""How many good photographs stay, how many spoilt ones go, and whether a copy crosses the split."""

from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.prepare.command import prepare
from benchmarks.prepare.spoiling import COPIES, GOOD, SPOILT, Change, photographs, write_changed

SPLIT = ("--val", "0.25", "--test", "0.25")


def fates_by_kind(files: list[Path], changes: dict[str, Change], scratch: Path) -> dict[str, Counter]:
    """Duplicates are kept, or every spoilt image would go as a copy of its photograph."""
    for kind, change in changes.items():
        write_changed(files, scratch / "spoilt" / kind, change)
    fates = {kind: Counter() for kind in changes}
    for row in prepare(scratch / "spoilt", scratch / "judged", "--keep", "duplicate"):
        fates[Path(row["source"]).parent.name][row["fate"]] += 1
    return fates


def share_kept(fates: dict[str, Counter], kinds) -> float:
    return sum(fates[kind]["kept"] for kind in kinds) / sum(fates[kind].total() for kind in kinds)


def count_copies(files: list[Path], scratch: Path) -> dict[str, int]:
    """Only the rule for duplicates is on, and then none."""
    for kind, change in COPIES.items():
        write_changed(files, scratch / "copies" / kind, change)
    counts = {}
    for keep in ("poor", "all"):
        kept = defaultdict(list)
        for row in prepare(scratch / "copies", scratch / keep, "--keep", keep, *SPLIT):
            if row["fate"] == "kept":
                kept[Path(row["source"]).stem].append(row)
        crossing = sum(len({row["split"] for row in rows}) > 1 for rows in kept.values())
        if keep == "all":
            counts["cross the split, with duplicates kept"] = crossing
            continue
        kinds = [[Path(row["source"]).parent.name for row in rows] for rows in kept.values()]
        counts["are kept exactly once"] = sum(len(each) == 1 for each in kinds)
        counts["are kept as the original"] = sum("original" in each for each in kinds)
        counts["cross the split"] = crossing
    return counts


def report(options, scratch: Path) -> None:
    files = photographs(options.data, options.half)[: options.photographs]
    fates = fates_by_kind(files, GOOD | SPOILT, scratch)
    print(f"| Of {len(files)} photographs | Kept | Left out as |\n|---|---|---|")
    for kind, counts in fates.items():
        others = ", ".join(f"{fate} {count}" for fate, count in counts.most_common() if fate != "kept")
        print(f"| {kind} | {counts['kept']} | {others} |")
    good, spoilt = share_kept(fates, GOOD), share_kept(fates, SPOILT)
    print(f"\n{good:.1%} of the good stay, and {1 - spoilt:.1%} of the spoilt go.")
    print(f"With {len(COPIES) - 1} copies of each photograph:")
    for what, count in count_copies(files, scratch).items():
        print(f"  {count} {what}")
