"""What one step asks of a GPU. A small network waits for launches, and not for arithmetic."""

import pytest
import torch

from tests.gpu.pretend import count, count_step, on_pretend_gpu
from tests.networks.small import small_network

pytestmark = pytest.mark.slow
RESNET_50 = ("trunk={type: timm, model: resnet50, pretrained: false}", "data.size=32", "tune=null")
ONLY_MAIN = ("losses.classes=null", "losses.triplets=null", "selectors=null", "tune=null")


@pytest.mark.parametrize(
    ("name", "most"), [("gan", 800), ("burst", 800), ("generative", 500), ("graph", 900)]
)
def test_a_step_takes_few_launches_and_never_waits(name, most):
    counts = count_step(f"experiments/{name}.yml")
    assert most / 4 < counts.launches.total() <= most and not counts.blocking, counts


def test_resnet_50_waits_only_for_the_loss_library():
    counts = count_step("experiments/metric.yml", *RESNET_50)
    assert counts.launches.total() <= 800, counts
    # The library takes triplets as lists, whose length the host must know, and averages those above zero.
    waits = sorted((key.split()[0].partition(":")[0], n) for key, n in counts.blocking.items())
    assert waits == [("backward", 1), ("losses/embedding.py", 1), ("losses/selectors.py", 1)], counts


@pytest.mark.parametrize(
    "collector", ["proxy", "global_proxy", "{type: memory_bank, size: 32}", "{type: moco, size: 64}"]
)
def test_a_metric_step_without_the_library_never_waits(collector):
    parts = (f"collectors.proxies={collector}", "losses.main={type: cross_entropy, collector: proxies}")
    counts = count_step("experiments/metric.yml", *ONLY_MAIN, *parts, "optimizers.proxies=null", warm_up=2)
    assert not counts.blocking, counts


def _blocking_in_a_second_pass(name, sizes):
    network, found = small_network(name)[0].requires_grad_().train().cuda(), {}
    for size in sizes:
        images = torch.rand(2, 3, *size).cuda()
        network(images)
        found |= count(lambda images=images: network(images).mean().backward()).blocking
    return found


@pytest.mark.parametrize("name", ["swinir_s", "dat_light", "hat", "drct", "grl_t", "rgt_s"])
def test_a_window_transformer_never_waits_at_any_patch(name):
    assert not on_pretend_gpu(_blocking_in_a_second_pass, name, [(16, 16), (20, 36)])
