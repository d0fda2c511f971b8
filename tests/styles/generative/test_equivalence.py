"""Penalties and augmentation in mixed precision."""

import pytest

from tests.harness import experiment_from, train
from tests.styles.generative.parts import PENALTY, SMALL_DATA, TINY


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_trains_with_a_penalty(tmp_path, precision, device):
    settings = (PENALTY, "scoring=false", "n_dis=6", "train.steps=2")
    full = train(
        experiment_from(tmp_path / "full", TINY, *settings, "train.precision=fp32", "train.steps=1"),
        device=device,
    )
    mixed = train(
        experiment_from(tmp_path / "mixed", TINY, *settings, f"train.precision={precision}"), device=device
    )
    assert mixed.logged("loss/penalty")[1] != full.logged("loss/penalty")[1]
    assert 0 < mixed.logged("gradient_norm/discriminator")[2] < float("inf")
    assert mixed.logged("train/skipped_updates")[2] < 10  # of 14, while fp16 finds its scale


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_trains_with_augmentation_and_r1(tmp_path, precision, device):
    settings = (*SMALL_DATA, "scoring=false", "train.steps=10", "train.validate_every=10")
    mixed = train(experiment_from(tmp_path, TINY, *settings, f"train.precision={precision}"), device=device)
    for key in ("loss/r1", "gradient_norm/discriminator", "gradient_norm/generator"):
        assert 0 < mixed.logged(key)[10] < float("inf")
