"""What `raysr data prepare` keeps of a spoilt pile, what that gains a model, and how its time grows."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.prepare import gain, rules, scaling


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["rules", "gain", "scaling"])
    parser.add_argument(
        "--data", type=Path, default=Path("../shared/data"), help="has bsds200, set5 and set14"
    )
    parser.add_argument("--half", choices=["counting", "setting"], default="counting", help="for `rules`")
    parser.add_argument("--photographs", type=int, help="for `rules`: only so many")
    parser.add_argument("--steps", type=int, default=1000, help="for `gain`")
    parser.add_argument("--seeds", type=int, default=3, help="for `gain`")
    parser.add_argument("--sizes", type=int, nargs="+", default=[20_000, 200_000], help="for `scaling`")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        {"rules": rules, "gain": gain, "scaling": scaling}[options.measure].report(options, Path(scratch))


if __name__ == "__main__":
    main()
