"""Time every command and Python function, for every style, and print a Markdown table."""

import argparse
import importlib
import os
import re
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.commands.cases import SIZES, STYLES, shared_cases, style_cases, write_inputs
from benchmarks.commands.timing import in_fork, in_new_process

_IMPORTED = ("raysr.cli", "raysr.api", "raysr.model_api")
_FLOORS = {
    "`raysr --help`": ["-m", "raysr", "--help"],
    "`import torch`": ["-c", "import torch"],
    "The imports that the rows below leave out": ["-c", f"import {', '.join(_IMPORTED)}"],
}


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has bsds200, cifar5k and omniglot")
    parser.add_argument("--styles", nargs="+", choices=[*STYLES, "any"], default=[*STYLES, "any"])
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--only", default="", help="a pattern for the rows; most need `train` or `tune`")
    parser.add_argument("--cpu-time", action="store_true", help="on one thread, for a busy machine")
    parser.add_argument("--profiles", type=Path, help="a folder for a profile of each call, which slows it")
    parser.add_argument("--keep", type=Path, help="a new folder for the inputs and the runs")
    return parser.parse_args()


def measure(options, work):
    """Each row's timings by size."""
    rows = {}
    write_inputs(options.data, inputs := work / "inputs")
    for style in options.styles:
        for size in options.sizes:
            (folder := work / f"{style}-{size}").mkdir()
            os.chdir(folder)
            os.environ["RAYSR_CACHE"] = str(work / f"cache-{size}")
            arguments = size, options.data, inputs, folder
            for case in shared_cases(*arguments) if style == "any" else style_cases(style, *arguments):
                if not re.search(options.only, case.name):
                    continue
                stem = "-".join([style, size, *re.findall(r"\w+", case.name)])
                timing = in_fork(
                    case.call,
                    folder / f"{stem}.log",
                    cpu_time=options.cpu_time,
                    times_networks=case.times_networks,
                    profile=options.profiles and options.profiles / f"{stem}.prof",
                )
                rows.setdefault(case.name, {}).setdefault(style, {})[size] = timing
                print(stem, *(f"{seconds:.2f}" for seconds in timing), file=sys.stderr)
    return rows


def cell(timing):
    if timing is None:
        return "-"
    shares = zip(("imports", "networks"), timing[1:], strict=True)
    listed = ", ".join(f"{name} {seconds:.1f}" for name, seconds in shares if seconds >= 0.05)
    return f"{timing.total:.2f} ({listed})" if listed else f"{timing.total:.2f}"


def main():
    options = parse_options()
    options.data, options.profiles = options.data.resolve(), options.profiles and options.profiles.resolve()
    if options.cpu_time:
        torch.set_num_threads(1)
    floors = {name: in_new_process(arguments, options.cpu_time) for name, arguments in _FLOORS.items()}
    for module in _IMPORTED:
        importlib.import_module(module)
    with tempfile.TemporaryDirectory() as scratch:
        rows = measure(options, (options.keep or Path(scratch)).resolve())
    unit = "CPU seconds" if options.cpu_time else "seconds"
    print(f"| Call | Style | Small, {unit} | Large, {unit} |\n|---|---|---|---|")
    for name, timing in floors.items():
        print(f"| {name} | | {cell(timing)} | - |")
    for name, by_style in rows.items():
        for number, (style, timings) in enumerate(by_style.items()):
            print(
                "|",
                "" if number else name,
                "|",
                style,
                "|",
                " | ".join(map(cell, map(timings.get, SIZES))),
                "|",
            )


if __name__ == "__main__":
    main()
