"""Mixed precision changes speed, and hardly what a graph learns."""

import pytest

from tests.harness import experiment_from, train
from tests.styles.graph.parts import EVERYTHING, GRAPH


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(experiment_from(tmp_path_factory.mktemp("whole"), GRAPH, *EVERYTHING))


def test_the_graph_that_uses_everything_both_rests_and_trains_its_critic(whole):
    assert set(whole.logged("loss_detail/judge/gan/resting").values()) == {0, 1}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_follows_fp32_closely_but_not_exactly(tmp_path, whole, precision, device):
    if device == "cuda":  # which draws other noise
        whole = train(
            experiment_from(tmp_path / "full", GRAPH, *EVERYTHING, "train.precision=fp32"), device=device
        )
    mixed = train(
        experiment_from(tmp_path, GRAPH, *EVERYTHING, f"train.precision={precision}"), device=device
    )
    for key in ("loss_total/restore", "loss_detail/judge/gan/penalty"):
        assert mixed.logged(key) != whole.logged(key)
        assert mixed.logged(key) == pytest.approx(whole.logged(key), rel=0.15)
