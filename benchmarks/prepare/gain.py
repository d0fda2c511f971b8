"""One small upscaler, trained on a spoilt pile, on what is left of it, and on unspoilt photographs."""

import statistics
from pathlib import Path

from benchmarks.prepare.command import prepare
from benchmarks.prepare.spoiling import SPOILT, write_changed

SETS = ("set5", "set14")


def write_pile(files: list[Path], pile: Path) -> None:
    """Every second photograph is there only in spoilt form."""
    write_changed(files[::2], pile / "good", lambda image, random: image)
    for number, (kind, change) in enumerate(SPOILT.items()):
        write_changed(files[1::2][number :: len(SPOILT)], pile / kind, change, seed=number)


def train(options, folder: Path, seed: int, scratch: Path) -> list[float]:
    import raysr

    overrides = {
        "name": f"{folder.name}-{seed}",
        "output": str(scratch / "runs"),
        "seed": seed,
        "data.train.hr": str(folder.resolve()),
        "train.steps": options.steps,
        "train.validate_every": options.steps,
    }
    for name in SETS:
        for side in ("hr", "lr"):
            overrides[f"data.val.{name}.{side}"] = str((options.data / name / "x4" / side).resolve())
    result = raysr.run(raysr.load(Path(__file__).with_suffix(".yml"), overrides), local=True)
    if result.status != "finished":
        raise SystemExit(f"{result.name} has {result.status}")
    return [result.trials[0].last[f"{name}/psnr"] for name in SETS]


def report(options, scratch: Path) -> None:
    photographs = options.data / "bsds200"
    write_pile(sorted(photographs.iterdir()), scratch / "pile")
    prepare(scratch / "pile", scratch / "clean")
    folders = {"The pile": scratch / "pile", "Prepared": scratch / "clean/train", "Never spoilt": photographs}
    lines = ["| Trained on | Images | Set5 | Set14 |", "|---|---|---|---|"]
    for name, folder in folders.items():
        by_set = zip(*(train(options, folder, seed, scratch) for seed in range(options.seeds)), strict=True)
        cells = [f"{statistics.mean(each):.2f} ({min(each):.2f} to {max(each):.2f})" for each in by_set]
        lines.append(f"| {name} | {len(list(folder.rglob('*.*')))} | {' | '.join(cells)} |")
    print("", *lines, sep="\n")
