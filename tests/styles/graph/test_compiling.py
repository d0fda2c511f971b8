"""A graph under `train.compile`."""

import pytest
import torch

from tests.harness import experiment_from
from tests.styles.graph.parts import GRAPH, OWN, style_and_stepper


def test_an_injector_that_takes_the_step_is_not_compiled_at_every_step(tmp_path):
    graphs = []

    def noting(graph, _inputs):
        graphs.append(graph)
        return graph

    split = f"steps.restore.injectors.split={{type: '{OWN}:Split', in: lq, out: [a, b]}}"
    _, take_step = style_and_stepper(experiment_from(tmp_path, GRAPH, split, "train.compile=true"))
    with torch.compiler.set_stance(force_backend=noting):
        take_step(4)
        first = len(graphs)
        take_step(5)
    torch.compiler.reset()
    assert len(graphs) == first > 0


@pytest.mark.slow
def test_a_gradient_penalty_gives_the_same_weights_when_the_generators_are_compiled(tmp_path):
    """`aot_eager` traces the backward pass as the default backend does, and needs no C++ compiler."""
    graphs, weights = [], []

    def noting(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    for compiled in ("false", "true"):
        changes = ("steps.judge.losses.gan.gradient_penalty=10", f"train.compile={compiled}")
        style, take_step = style_and_stepper(experiment_from(tmp_path / compiled, GRAPH, *changes))
        with torch.compiler.set_stance(force_backend=noting):
            take_step(4)
        weights.append(style.networks["critic"].state_dict())
    torch.compiler.reset()
    assert graphs
    torch.testing.assert_close(*weights)
