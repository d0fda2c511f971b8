"""`train.precision: auto` on a CPU."""

import json

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from raysr.networks.generators.prelu import PReLU2d
from raysr.records.reports import Started
from raysr.records.result import RunRecord
from raysr.records.trial import TrialRecord
from raysr.storage.paths import StoredPath
from raysr.training import rehearsal
from raysr.training.auto.precision import layer_work
from raysr.training.optim.muon import Muon
from tests.harness import assert_same_weights, experiment_from, train, write_experiment
from tests.parts import TINY

# TINY's three layers take 4 x 8 x 8 x 9 x (12 + 16 + 48) / 3 multiplications on average.
TINY_WORK = 58368


@pytest.fixture
def processor(monkeypatch):
    """Sets whether the processor says that it has bf16, and how much work is enough for it."""

    def pretend(*, bf16, least=TINY_WORK):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": bf16})
        monkeypatch.setattr(rehearsal, "LEAST_WORK_FOR_BF16", least)

    return pretend


def precision(outcome):
    return outcome.of(Started)[0].precision


@pytest.mark.parametrize(
    ("bf16", "least", "changes", "expected"),
    [
        (True, TINY_WORK, [], "bf16"),
        (True, TINY_WORK, ["train.accumulate=2"], "bf16"),
        (True, TINY_WORK + 1, [], "fp32"),
        (False, 0, [], "fp32"),
        (True, 0, ["train.precision=fp32"], "fp32"),
        (True, 0, ["losses.pixel={type: 'torch.nn:L1Loss'}"], "fp32"),
    ],
)
def test_bf16_needs_the_instructions_enough_work_and_built_in_parts(
    tmp_path, processor, bf16, least, changes, expected
):
    processor(bf16=bf16, least=least)
    assert precision(train(experiment_from(tmp_path, TINY, "train.steps=1", *changes))) == expected


@pytest.mark.parametrize(("first", "then"), [(0, 1e99), (1e99, 0)])
def test_a_run_keeps_its_precision_and_ends_as_one_that_named_it(tmp_path, processor, first, then):
    processor(bf16=True, least=first)
    experiment = experiment_from(tmp_path, TINY, "optimizers.generator={type: muon}")
    began = precision(train(experiment, interrupt_at=3))
    processor(bf16=True, least=then)
    continued = train(experiment)
    named = experiment_from(
        tmp_path / "named", TINY, "optimizers.generator={type: muon}", f"train.precision={began}"
    )
    assert precision(continued) == began == ("fp32" if first else "bf16")
    assert_same_weights(continued.weights(), train(named).weights())


def test_a_run_that_moves_to_a_processor_without_bf16_says_so(tmp_path, processor, caplog):
    processor(bf16=True)
    experiment = experiment_from(tmp_path, TINY)
    train(experiment, interrupt_at=3)
    processor(bf16=False)
    assert precision(train(experiment)) == "fp32"
    assert "began in bf16, which this device lacks" in caplog.text


def test_a_run_that_recorded_no_precision_stays_in_fp32(tmp_path, processor, raysr_command):
    file = write_experiment(tmp_path, TINY | {"tracking": {"enabled": False}})
    processor(bf16=False)
    raysr_command("train", file, "--local", "train.steps=4")
    result = tmp_path / "runs/tiny/result.json"
    record = json.loads(result.read_text())
    del record["trials"][0]["precision"]
    result.write_text(json.dumps(record | {"format": 1}))
    (tmp_path / "runs/tiny/t001/started.json").unlink()
    processor(bf16=True)
    raysr_command("train", file, "--local", "--accept-changes")
    (entry,) = json.loads(result.read_text())["trials"]
    assert (entry["steps"], entry["precision"]) == (8, "fp32")


@pytest.mark.parametrize(
    ("begun", "expected"), [([], False), ([None], True), (["fp32"], False), (["fp32", None], True)]
)
def test_new_trials_are_bound_only_in_a_sweep_that_recorded_no_precision(tmp_path, begun, expected):
    trials = [TrialRecord(id=f"t00{n}", steps=5, precision=each) for n, each in enumerate(begun, 1)] + [
        TrialRecord(id="t009")
    ]
    record = RunRecord(name="a", kind="sweep", style="sr", metric="psnr", mode="max", trials=trials)
    (tmp_path / "result.json").write_text(json.dumps(record.model_dump() | {"format": 1}))
    assert RunRecord.read(StoredPath(str(tmp_path))).cpu_precision == ("fp32" if expected else None)


def test_the_work_of_layers_is_torchs_own_count():
    network = nn.Sequential(nn.Conv2d(4, 6, (3, 5), stride=2, groups=2), nn.Linear(3, 7))
    with FlopCounterMode(display=False) as counter:
        work = layer_work([network], lambda: network(torch.rand(2, 4, 9, 9)))
    assert 2 * 2 * work == counter.get_total_flops()


def test_prelu_in_bf16_has_torchs_gradients():
    features, weights = torch.randn(2, 4, 6, 6).bfloat16(), torch.randn(2, 4, 6, 6)
    gradients = []
    for layer in (PReLU2d(4), nn.PReLU(4)):
        given = features.clone().requires_grad_()
        with torch.autocast("cpu", torch.bfloat16):
            (layer(given) * weights).sum().backward()
        gradients.append((given.grad, layer.weight.grad))
    torch.testing.assert_close(*gradients, rtol=0.02, atol=0.02)


def test_muon_in_bf16_takes_nearly_the_step_of_fp32():
    gradient, steps = torch.randn(8, 8, 3, 3), []
    for dtype in (torch.float32, torch.bfloat16):
        layers = [nn.Parameter(torch.zeros(8, 8, 3, 3)) for _ in range(3)]
        muon = Muon(layers, lr=1.0, momentum=0.9, weight_decay=0, adam_factor=1, betas=(0.9, 0.99))
        muon.dtype, layers[1].grad = dtype, gradient
        muon.step()
        steps.append(layers[1].detach())
    assert 0 < (steps[0] - steps[1]).norm() / steps[0].norm() < 0.05
