"""A graph under `train.compile`."""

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
