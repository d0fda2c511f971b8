"""Every style on a CUDA device. `test_check.py` runs these on the pretend one."""

import math

import pytest
import torch

from raysr.records.reports import Logged, Started, Validated
from tests.harness import assert_same_weights, experiment_from, train
from tests.styles.test_contract import EXAMPLES

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def usual_algorithms_afterwards():
    yield
    torch.use_deterministic_algorithms(False)


def experiment(style, folder, *overrides):
    example = EXAMPLES[style]
    folder.mkdir(exist_ok=True)
    return experiment_from(folder, example.values, *example.write_data(folder), *example.stateful, *overrides)


@pytest.mark.parametrize("style", EXAMPLES)
def test_it_trains_with_the_defaults(tmp_path, style):
    outcome = train(experiment(style, tmp_path), device="cuda")
    assert (outcome.status, outcome.of(Started)[0].device) == ("finished", torch.cuda.get_device_name())
    assert all(map(math.isfinite, outcome.of(Validated)[-1].scores.values()))
    assert outcome.of(Started)[0].precision in ("bf16", "fp16")


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("style", EXAMPLES)
def test_it_resumes_exactly(tmp_path, monkeypatch, style, precision):
    if precision == "bf16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this GPU has no bf16")
    settings = (f"train.precision={precision}", "train.deterministic=true", "train.loaders=0")
    unbroken = train(experiment(style, tmp_path / "unbroken", *settings), device="cuda")
    broken = experiment(style, tmp_path / "broken", *settings)
    first = train(broken, interrupt_at=broken.config.train.validate_every + 1, device="cuda")
    halfway = first.weights()
    last = train(broken, device="cuda")

    assert (first.status, last.status, last.of(Started)[0].precision) == (
        "interrupted",
        "finished",
        precision,
    )
    assert_same_weights(last.weights(), unbroken.weights())
    assert last.of(Validated)[-1] == unbroken.of(Validated)[-1]
    losses = [value for key, value in last.of(Logged)[-1].values.items() if key.startswith("loss/")]
    assert losses and all(map(math.isfinite, losses))
    # Or every update may have been skipped, and the comparison would show nothing.
    trained = {key: value for key, value in last.weights().items() if key.startswith("networks/")}
    assert any(not torch.equal(value, halfway[key]) for key, value in trained.items())
