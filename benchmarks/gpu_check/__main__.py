"""Runs the `gpu` tests and times four steps, and writes one report to send to raysr's developers."""

import argparse
import contextlib
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.gpu_check.report import has_failed, write_report

ROOT = Path(__file__).parents[2]
# Each part may run until this share of the time has gone. Compiling takes longest, and is last.
TESTS_END, EAGER_END, COMPILED_END = 0.4, 0.6, 0.97


def run_part(command, deadline, scratch):
    """The records of one part, which has its own process since a CUDA error spoils one."""
    records, output = scratch / "records.jsonl", scratch / "output.txt"
    records.write_text("")
    with output.open("w") as stream:
        process = subprocess.Popen(
            [*command, f"--records={records}"], cwd=ROOT, stdout=stream, stderr=stream, start_new_session=True
        )
    try:
        status = process.wait(max(0, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        status = None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with its loaders and compilers
        process.wait()
    found = [json.loads(line) for line in records.read_text().split("\n")[:-1]]
    if status is None:
        return found
    if status < 0 or (status and not any("error" in record for record in found)):
        error = f"It ended with status {status}.\n{output.read_text(errors='replace')[-3000:]}"
        found.append({"kind": "crash", "name": " ".join(command[1:4]), "error": error})
    return found


def files_with_gpu_tests():
    """Only those with `gpu` tests, since collecting the others would import Ray and MLflow."""
    files = sorted(ROOT.glob("tests/**/test_*.py"))
    return [str(file.relative_to(ROOT)) for file in files if "pytest.mark.gpu" in file.read_text()]


def describe_machine():
    git = ["git", "describe", "--always", "--dirty"]
    commit = subprocess.run(git, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    return {
        "GPU": f"{torch.cuda.get_device_name()}, the first of {torch.cuda.device_count()}",
        "Cores": torch.get_num_threads(),
        "torch": f"{torch.__version__}, CUDA {torch.version.cuda}",
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "raysr": commit or "not a git checkout",
    }


def main(arguments=None, python=(sys.executable,)):
    began = time.monotonic()
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu-check.md"))
    parser.add_argument("--minutes", type=float, default=8, help="what has not finished by then is left out")
    parser.add_argument("--tiny", action="store_true", help="time tiny networks, only to try this command")
    options = parser.parse_args(arguments)
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no CUDA device. Check `nvidia-smi`, and torch's build.")
    try:
        options.output.write_text("")
    except OSError as error:
        sys.exit(f"cannot write {options.output}: {error.strerror}. Choose another --output.")
    timing = [*python, "-m", "benchmarks.gpu_check.timing", *(["--tiny"] if options.tiny else [])]
    testing = [
        *python,
        "-m",
        "pytest",
        "-p",
        "benchmarks.gpu_check.records",
        "-m",
        "gpu",
        *files_with_gpu_tests(),
    ]
    parts = [
        ("Running the tests", testing, TESTS_END),
        ("Timing eager steps", timing, EAGER_END),
        ("Timing compiled steps", [*timing, "--compile"], COMPILED_END),
    ]
    machine, records = describe_machine(), []
    with tempfile.TemporaryDirectory() as scratch:
        for title, command, end in parts:
            print(f"{title}...", flush=True)
            records += run_part(command, began + 60 * options.minutes * end, Path(scratch))
            machine["Seconds taken"] = round(time.monotonic() - began)
            options.output.write_text(write_report(machine, records))
    print(f"\n{options.output.read_text()}\nThis is in {options.output}. Please send it to us.")
    return int(has_failed(records))


if __name__ == "__main__":
    sys.exit(main())
