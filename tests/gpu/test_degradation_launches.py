"""Degradation on a GPU takes a fixed number of kernels, and never makes the host wait."""

import pytest

from tests.gpu.pretend import count_step

pytestmark = pytest.mark.slow


def test_real_esrgans_degradation_costs_no_more_launches_in_a_larger_batch():
    usual, larger = (count_step("experiments/real.yml", f"train.batch_size={size}") for size in (48, 96))
    assert larger.launches.total() <= usual.launches.total() <= 700, (str(usual), str(larger))
    assert any(line.startswith("data/degradation") for line in usual.launches)
    assert not usual.blocking and not larger.blocking, (str(usual), str(larger))


def test_a_list_of_steps_and_the_mixing_of_pairs_never_wait():
    resize = "{type: resize, factor: [0.5, 2], mode: [lanczos, nearest, bicubic]}"
    steps = (
        f"[{{type: sharpen, threshold: 2}}, {{type: shuffle, steps: [sinc, {resize}, poisson_noise, jpeg]}}]"
    )
    counts = count_step(
        "experiments/restore.yml",
        f"data.train.degradation={steps}",
        "data.augment={mixup: 0.25, cutmix: 0.25, resizemix: 0.25, cutblur: 0.25}",
    )
    assert not counts.blocking, counts
