"""What `raysr check` says of a sweep's cost, and of the networks."""

import re
import shutil
from pathlib import Path

import pytest

import raysr
from raysr.styles.catalog import STYLES
from raysr.training import rehearsal
from raysr.views.wording import format_bytes
from tests.harness import experiment_from, write_experiment
from tests.parts import TINY
from tests.sweeps.parts import CLIMB, LR, Level, outcomes, rates, sweep

ROOT = Path(__file__).parents[2]
NOW = [0.0]


class Timed(Level):
    """Moves the tests' clock: by `seconds` in a step, and by `scoring` for an image."""

    def __init__(self, seconds: int = 1, scoring: int = 0):
        super().__init__()
        self.seconds, self.scoring = seconds, scoring

    def forward(self, image):
        NOW[0] += self.seconds if self.training else self.scoring
        return super().forward(image)


def slow_loss(output, target):
    NOW[0] += 2
    return (output - target).abs().mean()


@pytest.fixture
def check(raysr_command, tmp_path, monkeypatch):
    """The lines of the command by their first word, on a clock that only `Timed` and `slow_loss` move."""
    monkeypatch.setattr(rehearsal, "clock", lambda: NOW[0])
    monkeypatch.setattr("raysr.views.report.reporter.report_html", lambda study: None)

    def lines(tune, *overrides, base=CLIMB):
        file = write_experiment(tmp_path, base | {"tune": {"max_concurrent": 1} | tune})
        printed = raysr_command("check", file, *overrides)
        return dict(line.split(": ", 1) for line in printed.out.splitlines()[:-1]) | {"notes": printed.err}

    return lines


TIMED = f"generator.type={__name__}:Timed"


def test_the_time_is_that_of_the_busiest_step_of_the_kinds_of_trial(check, tmp_path):
    space = {"generator.seconds": {"grid": [1, 3]}}
    late = f"losses.late={{type: '{__name__}:slow_loss', after: 13}}"
    lines = check({"space": space, "seeds": 3}, TIMED, late)
    assert lines["sweep"] == "6 trials (2 settings x 3 seeds), judged by grey/psnr"
    assert lines["steps"] == "at most 96"
    # A step takes 1 or 3 s for the network, and 2 s for the late loss.
    assert re.fullmatch(r"about 6m24s on \d+ CPU thread\(s\)", lines["time"])
    assert not (tmp_path / "runs").exists()


def test_validations_count_unless_one_is_too_long_to_wait_for(check):
    tune, images = (
        {"scheduler": "none", "space": rates(0.01, 0.02)},
        "data.val.grey.type=tests.parts:Gradients",
    )
    # Two trials have 16 steps and 4 validations each. One of those scores three images and draws them,
    # and its save probes the network twice.
    assert check(tune, TIMED, images, "generator.scoring=1")["time"].startswith("about 1m36s on")
    slow = check(tune, TIMED, images, "generator.scoring=4")["time"]
    assert slow.startswith("about 0m32s on") and slow.endswith("without up to 8 validations of over 5 s each")


def test_each_trial_counts_with_its_own_length(check):
    tune = {"scheduler": "none", "space": {"train.steps": {"grid": [16, 32]}}, "step_budget": 1000}
    assert check(tune)["steps"] == "at most 48; tune.step_budget is 1,000"


def test_a_large_sweep_in_epochs_is_counted_from_a_sample(check):
    tune = {"trials": 1000, "scheduler": "none", "space": {LR: {"uniform": [0.1, 1]}}}
    lines = check(tune, "data.train.type=tests.parts:Gradients", "train={epochs: 5, batch_size: 1}")
    assert lines["steps"] == "at most 15,000"


def test_a_sweep_that_has_begun_is_asked_only_for_what_is_left(check, tmp_path):
    first, grown = ({"scheduler": "none", "space": rates(0.01, 0.02, *more)} for more in ([], [0.03]))
    begun = outcomes(sweep(tmp_path, first, interrupt_when=lambda trial, report: trial.id == "t002"))
    left = 32 - sum(steps for _, steps in begun)
    stored = {file: file.read_bytes() for file in tmp_path.glob("runs/**/*") if file.is_file()}
    assert check(first)["sweep"].endswith("; 1 left to run") and check(first)["steps"] == f"at most {left}"
    lines = check(grown)
    assert lines["sweep"] == "3 trials, judged by grey/psnr; 2 left to run, with --accept-changes"
    assert lines["steps"] == f"at most {left + 16}"
    assert "could not be compared" in check(first, "scoring.border=0")["notes"]
    assert stored == {file: file.read_bytes() for file in tmp_path.glob("runs/**/*") if file.is_file()}
    sweep(tmp_path, first)
    assert check(first)["sweep"].endswith("; 0 left to run") and "time" not in check(first)


def test_the_disk_is_near_what_the_sweep_then_takes(check, tmp_path, monkeypatch, capsys):
    tune = {"scheduler": "none", "space": {"generator.num_feat": {"grid": [64, 96]}}}
    changes = ("train.steps=6", "train.validate_every=3", "train.keep_every=2")
    said = re.fullmatch(r"about ([\d.]+) MB", check(tune, *changes, base=TINY)["disk"])
    raysr.run(experiment_from(tmp_path, TINY | {"tune": tune}, *changes), sweep=True, local=True)
    size = sum(file.stat().st_size for file in tmp_path.glob("runs/**/*") if file.is_file())
    assert float(said[1]) * 1e6 == pytest.approx(size, rel=0.05)
    capsys.readouterr()
    usage = shutil.disk_usage(tmp_path)._replace(free=10**6)
    monkeypatch.setattr("raysr.launch.estimate.shutil", type("shutil", (), {"disk_usage": lambda _: usage}))
    assert "but 1.0 MB are free" in check(tune, *changes, "name=other", base=TINY)["notes"]


def test_sizes_are_short():
    assert list(map(format_bytes, [420, 9_940_000, 123.4e9])) == ["0.4 kB", "9.9 MB", "123 GB"]


@pytest.mark.slow
@pytest.mark.parametrize("style", [*STYLES, "own_style"])
def test_every_style_has_its_layers_printed_and_its_sweep_estimated(raysr_command, monkeypatch, style):
    monkeypatch.syspath_prepend(ROOT)
    file = ROOT / f"experiments/{'gan' if style == 'sr' else style}.yml"
    out = raysr_command("check", file, "tune={trials: 1}", "tracking=false", "--networks").out
    assert re.search(r"^sweep: 1 .*\nsteps: at most [\d,]+\ntime: about .*\ndisk: about ", out, re.MULTILINE)
    networks = re.findall(r"^([\w.]+): ([\d,]+) parameters\n((?:  .*\n)+)", out, re.MULTILINE)
    assert len(networks) == out.count(" parameters\n") > 0
    assert any(
        re.search(r"Conv2d\(\d+, \d+, kernel|Linear\(in_features=\d+", layers) for *_, layers in networks
    )


def test_the_layers_are_those_of_the_file_and_come_only_when_asked_for(raysr_command, tmp_path):
    file = write_experiment(tmp_path, TINY)
    assert "Conv2d" not in raysr_command("check", file).out
    out = raysr_command("check", file, "--networks", "generator.num_feat=5").out
    assert re.findall(r"Conv2d\((\d+), (\d+)", out) == [("3", "5"), ("5", "5"), ("5", "12")]
