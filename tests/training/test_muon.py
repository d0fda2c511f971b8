import copy

import pytest
import torch
from torch import nn

from raysr.training.optim.muon import Muon, orthogonalise
from raysr.training.optim.optimizers import OptimizerConfig
from tests.harness import assert_same_weights
from tests.training.test_updater import set_up


def network():
    torch.manual_seed(0)
    sizes = [(3, 4, 3), (4, 4, 3), (4, 4, 3), (4, 12, 1), (12, 3, 3)]
    return nn.Sequential(*(nn.Conv2d(*size, padding="same") for size in sizes))


@pytest.mark.parametrize("shape", [(8, 72), (72, 8)])
@pytest.mark.parametrize("size", [1e-9, 1e3])
def test_singular_values_end_near_one_and_the_directions_stay(shape, size):
    matrices = size * torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    diagonal = left.mT @ orthogonalise(matrices) @ right.mT
    assert torch.allclose(diagonal, torch.diag_embed(diagonal.diagonal(dim1=1, dim2=2)), atol=1e-4)
    assert ((diagonal.diagonal(dim1=1, dim2=2) - 1).abs() < 0.35).all()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_it_steps_as_torchs_muon_on_flattened_inner_weights_and_as_adam_on_the_rest(layout):
    ours = network().to(memory_format=layout)
    optimizer = Muon(
        ours.parameters(), lr=0.02, momentum=0.9, weight_decay=0.1, adam_factor=0.1, betas=(0.9, 0.99)
    )
    inner = {"1.weight", "2.weight", "3.weight"}
    theirs = {
        name: nn.Parameter((p.flatten(1) if name in inner else p).detach().clone())
        for name, p in ours.named_parameters()
    }
    references = [
        torch.optim.Muon([theirs[name] for name in inner], lr=0.02, momentum=0.9, weight_decay=0.1),
        torch.optim.Adam([theirs[name] for name in theirs.keys() - inner], lr=0.002, betas=(0.9, 0.99)),
    ]
    for _ in range(4):
        for name, parameter in ours.named_parameters():
            parameter.grad = torch.randn_like(parameter)
            theirs[name].grad = parameter.grad.reshape(theirs[name].shape).clone()
        for each in (optimizer, *references):
            each.step()
    for (name, parameter), start in zip(ours.named_parameters(), network().parameters(), strict=True):
        expected = theirs[name].reshape(parameter.shape)
        # torch orthogonalises in bf16.
        assert (parameter - expected).norm() < (0.04 if name in inner else 1e-4) * (expected - start).norm()


def test_a_skipped_update_changes_neither_weights_nor_state():
    net, images = network(), torch.rand(2, 3, 8, 8)
    twin = copy.deepcopy(net)
    for module, batches in ((net, [images, images * torch.nan, images]), (twin, [images, images])):
        _, updater = set_up(module, type="muon")
        for batch in batches:
            updater.update(1, [batch], lambda x, module=module: {"square": module(x).square().mean()})
    assert_same_weights(net.state_dict(), twin.state_dict())


def test_its_rate_has_a_default_of_its_own():
    rates = [
        OptimizerConfig.model_validate(section).lr for section in ("Muon", {"type": "muon", "lr": 1}, "adam")
    ]
    assert rates == [0.02, 1, 2e-4]
