"""What makes a step fast must not change what it computes. Nothing here is timed."""

import json
import shutil
import threading
from unittest import mock

import pytest
import torch

from raysr.networks.discriminators.vgg import VGGDiscriminator
from raysr.records.folder import checkpoint_name
from raysr.records.reports import Saved, Started
from raysr.storage import paths as storage
from raysr.storage.paths import StoredPath
from raysr.styles.sr import style
from raysr.training import rehearsal
from raysr.training.checkpoint.files import read_checkpoint
from raysr.training.interface import validator
from raysr.training.telemetry import speed
from tests.harness import Outcome, assert_same_weights, experiment_from, train
from tests.parts import ADVERSARIAL, TINY

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
VGG = ("discriminator={type: vgg, num_feat: 2}", "data.train.patch=32", "train.steps=4")


@pytest.mark.parametrize(("loss", "passes"), [("relativistic", 4), ("vanilla", 3)])
@pytest.mark.parametrize("extra", ["train.precision=fp32", "train.precision=fp16"])
def test_two_discriminator_passes_learn_what_more_would(tmp_path, monkeypatch, loss, passes, extra):
    def run(name):
        experiment = experiment_from(tmp_path / name, TINY, *VGG, f"losses.adversarial={loss}", extra)
        with mock.patch.object(VGGDiscriminator, "forward", autospec=True, side_effect=forward) as counted:
            weights = train(experiment).weights()
        learned = {key: value for key, value in weights.items() if "running" not in key and "num_" not in key}
        return learned, counted.call_count / 8  # the rehearsal takes four steps too

    forward = VGGDiscriminator.forward
    shared, few = run("shared")
    monkeypatch.setattr(style, "VGGDiscriminator", type(None))
    apart, many = run("apart")
    assert (few, many) == (2, passes)
    assert_same_weights(shared, apart, atol=1e-6 if "fp16" in extra else 0)


def test_training_goes_on_during_a_save_which_holds_its_own_step(tmp_path, monkeypatch):
    stopped = train(experiment_from(tmp_path / "stopped", TINY), stop_at=4)
    later, write, send = threading.Event(), storage._write_local, Outcome.send

    def slow_write(path, content):
        assert (path.suffix == ".json" and "history" not in path.parts) or later.wait(30), (
            "training waited for the write"
        )
        write(path, content)

    def watch(self, report):
        if report.step == 7:
            later.set()
        assert not isinstance(report, Saved) or (self.folder / report.checkpoints["latest"]).is_file()
        send(self, report)

    monkeypatch.setattr(storage, "_write_local", slow_write)
    monkeypatch.setattr(Outcome, "send", watch)
    saved = read_checkpoint(train(experiment_from(tmp_path, TINY)).folder / checkpoint_name(4))
    assert_same_weights(saved["components"]["networks"], stopped.checkpoint()["components"]["networks"])


@pytest.mark.parametrize(
    ("settings", "chosen"),
    [([], "channels_last"), (["generator={type: 'tests.parts:Upscaler'}"], "contiguous")],
)
def test_auto_spares_a_users_network_channels_last(tmp_path, settings, chosen):
    outcome = train(experiment_from(tmp_path, TINY, *settings))
    assert outcome.of(Started)[0].memory_format == chosen
    assert outcome.weights()["networks/generator/body.0.weight"].is_contiguous() == (chosen == "contiguous")


@pytest.mark.parametrize("device", DEVICES)
def test_a_format_found_by_timing_stays_with_the_trial(tmp_path, monkeypatch, device):
    monkeypatch.setattr(rehearsal, "fixed_format", lambda config, device_type: None)
    experiment = experiment_from(tmp_path, TINY, *ADVERSARIAL)
    first = train(experiment, interrupt_at=2, device=device)
    seconds = json.loads((first.folder / "layout.json").read())["seconds"]
    faster, slower = sorted(seconds, key=seconds.get)
    monkeypatch.setattr(
        rehearsal, "seconds_a_step", lambda style, *_: style.components.memory_format != slower
    )
    second = train(experiment, device=device)
    assert [run.of(Started)[0].memory_format for run in (first, second)] == [faster, faster]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
@pytest.mark.parametrize("device", DEVICES)
def test_compiled_training_learns_the_same_and_compiles_once(tmp_path, monkeypatch, device):
    from torch._dynamo.utils import counters
    from torch._inductor import config

    # Or inductor starts processes that import torch, to compile in and to try the processor's instructions.
    monkeypatch.setattr(config, "compile_threads", 1)
    monkeypatch.setattr(config.cpp, "vec_isa_ok", True)
    settings = ("optimizers.generator={type: sgd, lr: 0.5}", "train.precision=fp32")
    eager = train(experiment_from(tmp_path / "eager", TINY, *settings), device=device).weights()
    torch.compiler.reset()
    counters.clear()
    for name in ("first", "second"):  # with three sizes of validation image, and no average to score
        experiment = experiment_from(tmp_path / name, TINY, *settings, "train.compile=true", "train.ema=0")
        compiled = train(experiment, device=device).weights()
        assert_same_weights(compiled, {key: eager[key] for key in compiled}, atol=1e-4)
        assert counters["stats"]["unique_graphs"] == 1


@pytest.mark.parametrize(("steps", "traced"), [(12, [6, 7, 8, 9, 10]), (2, [1, 2])])
def test_the_profile_holds_whole_steps(tmp_path, steps, traced):
    outcome = train(experiment_from(tmp_path, TINY, "train.profile=true", f"train.steps={steps}"))
    names = {
        event["name"] for event in json.loads((outcome.folder / "profile/rank-0.json").read())["traceEvents"]
    }
    assert {name for name in names if name.startswith("step ")} == {f"step {step}" for step in traced}
    assert "aten::convolution_backward" in names


@pytest.mark.parametrize(
    ("waited", "loading", "count", "loaders", "advice"),
    [
        (20, 20, 100, 0, None),
        (50, 45, 100, 2, "Raise `train.loaders` from 2"),
        (50, 45, 100, 3, "No core is free"),
        (50, 5, 100, 0, "loaders cannot take over"),
        (50, 45, 20_000, 0, "Use a larger batch"),
    ],
)
def test_waiting_for_data_is_logged_with_advice_that_can_help(
    monkeypatch, caplog, waited, loading, count, loaders, advice
):
    batches = mock.Mock(position=0, waited=0.0, loading=0.0, count=0, loaders=loaders)
    meter = speed.Speedometer(batches, torch.device("cpu"))
    monkeypatch.setattr(speed, "time", mock.Mock(perf_counter=iter([0, 100]).__next__))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    with meter.timing(steps=1):
        batches.configure_mock(position=50, waited=waited, loading=loading, count=count)
    values = meter.read()
    assert (values["speed/samples_per_second"], values["speed/data_share"]) == (0.5, waited / 100)
    assert advice in caplog.text if advice else not caplog.text


@pytest.mark.skipif(not StoredPath("/proc/self/clear_refs").is_file(), reason="needs Linux")
def test_peak_memory_is_the_trials_own():
    def peak_with(size):
        meter = speed.Speedometer(mock.Mock(position=0, waited=0.0), torch.device("cpu"))
        with meter.timing(steps=1):
            torch.ones(size, dtype=torch.uint8)
        return meter.read()["speed/peak_memory_mb"]

    assert peak_with(400_000_000) - peak_with(1) > 200


def test_a_node_scores_bicubic_once_for_each_protocol(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSR_CACHE", str(tmp_path / "cache"))
    settings = ("data.val={photos: {hr: 'builtin:photos/val'}}", "train.steps=1", "scale=4")

    def baseline(name, *more):
        experiment = experiment_from(tmp_path / name, TINY, *settings, *more)
        with mock.patch.object(validator, "write_baseline", wraps=validator.write_baseline) as computed:
            return train(experiment).of(Started)[0].baseline["photos/psnr"], computed.called

    first, again, rgb = baseline("first"), baseline("again"), baseline("rgb", "scoring.channel=rgb")
    assert (first[1], again, rgb[1]) == (True, (first[0], False), True)
    assert rgb[0] < first[0] - 1
