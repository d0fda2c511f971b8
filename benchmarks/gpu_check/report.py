"""The check's records as Markdown."""

from collections import Counter
from pathlib import Path

NETWORKS = ("compact", "span", "rrdbnet", "esrgan")
_STYLES = ("sr", "graph", "generative", "burst", "metric")
_OUTCOMES = ("passed", "failed", "skipped", "out of time")
_MISSING = "out of time"


def _tests(records):
    """Each test's last outcome."""
    return {record["name"]: record["outcome"] for record in records if record["kind"] == "test"}


def has_failed(records):
    """A slow compiler is no failure, but a test that never finished is."""
    outcomes = set(_tests(records).values())
    return any("error" in record for record in records) or _MISSING in outcomes or "passed" not in outcomes


def _table(heading, *rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (heading, ["---"] * len(heading), *rows))


def _styles(tests):
    columns = {
        "Trains with the defaults": "test_it_trains_with_the_defaults[{}]",
        "Resumes exactly in bf16": "test_it_resumes_exactly[{}-bf16]",
        "Resumes exactly in fp16": "test_it_resumes_exactly[{}-fp16]",
    }
    names = [f"tests/gpu/test_styles.py::{name}" for name in columns.values()]
    rows = ([style, *(tests.get(name.format(style), "not run") for name in names)] for style in _STYLES)
    return _table(["Style", *columns], *rows)


def _speeds(records):
    found = {record["name"]: record for record in records if record["kind"] == "speed"}

    def cell(name):
        record = found.get(name)
        return "not run" if record is None else "failed" if "error" in record else f"{record['rate']:.1f}"

    rows = []
    for network in NETWORKS:
        for mode in ("eager", "compiled"):
            ours, bare = (found.get(f"{network} {mode} {loop}", {}) for loop in ("raysr", "bare"))
            share = f"{ours['rate'] / bare['rate']:.0%}" if "rate" in ours and "rate" in bare else ""
            rates = [cell(f"{network} {mode} {loop}") for loop in ("raysr", "bare")]
            details = [ours.get(key, "") for key in ("settings", "data_share", "megabytes")]
            rows.append([network, mode, *rates, share, *details])
    heading = ["Step", "Mode", "raysr", "Bare loop", "Share", "Chosen", "Waiting for data", "Peak MB"]
    return _table(heading, *rows)


def write_report(machine, records):
    tests = _tests(records)
    counts = Counter(tests.values())
    sections = [
        f"# raysr's GPU check: {'FAILED' if has_failed(records) else 'passed'}",
        _table(["", ""], *machine.items()),
        "## Tests",
        ", ".join(f"{counts[outcome]} {outcome}" for outcome in _OUTCOMES) + ".",
        _styles(tests),
        "## Steps a second",
        _speeds(records),
    ]
    if _MISSING in counts or "not run" in sections[-1]:
        sections.append('To give what was not run more time: `make gpu-check OPTIONS="--minutes 20"`.')
    for record in (record for record in records if "error" in record):
        error = record["error"].replace(str(Path.home()), "~")  # the report is to be sent
        sections += [f"## Failed: {record['name']}", f"```\n{error}\n```"]
    return "\n\n".join(sections) + "\n"
