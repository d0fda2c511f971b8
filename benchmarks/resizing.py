"""How much sooner a simulated sweep ends with a range of workers."""

import argparse
import logging
import statistics
import tempfile
from pathlib import Path

from tests.sweeps.simulation import hours_of_asha

SEEDS = range(5)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    logging.disable()
    print("| Grace | `workers: 1` | `workers: [1, 8]` | Sooner |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for part in (16, 8, 4):
            fixed, ranged = (
                [hours_of_asha(Path(folder), workers, 400 // part, seed) for seed in SEEDS]
                for workers in (1, [1, 8])
            )
            gains = [one / other for one, other in zip(fixed, ranged, strict=True)]
            hours = f"{statistics.mean(fixed):.2f} h | {statistics.mean(ranged):.2f} h"
            print(
                f"| 1/{part} | {hours} | {statistics.mean(gains):.1f}x ({min(gains):.1f}-{max(gains):.1f}) |"
            )


if __name__ == "__main__":
    main()
