import copy

import pytest
import torch
from safetensors.torch import load_file

from raysr.errors import InputError
from raysr.networks.catalog import DiscriminatorConfig


def test_it_gives_what_redux_gives_from_its_weights(shared):
    folder = shared / "reference/community"
    network = DiscriminatorConfig(type="dunet", num_feat=4, weights=folder / "dunet_4.safetensors").create()
    given = load_file(folder / "dunet_4.io.safetensors")
    torch.testing.assert_close(network.eval()(given["input"]), given["output"], atol=1e-5, rtol=1e-4)
    fresh = DiscriminatorConfig(type="dunet", num_feat=4).create()
    assert torch.equal(fresh.up1[0].init_pos, network.up1[0].init_pos)


def test_its_upsampling_and_the_gradients_are_those_of_spandrels_dysample():
    from spandrel.architectures.__arch_helpers.dysample import DySample

    torch.manual_seed(0)
    ours, theirs = DiscriminatorConfig(type="dunet", num_feat=2).create().up2[0], DySample(8, 8, 2, 4, False)
    for parameter in ours.parameters():
        torch.nn.init.normal_(parameter)
    theirs.load_state_dict(ours.state_dict())
    features, weights = torch.randn(2, 8, 5, 7, requires_grad=True), torch.randn(2, 8, 10, 14)
    found, wanted = (
        torch.autograd.grad(
            (layer(features) * weights).sum(), [features, layer.offset.weight, layer.scope.weight]
        )
        for layer in (ours, theirs)
    )
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


def test_it_takes_odd_sizes_in_bf16_and_goes_backward_after_two_passes():
    network = (
        DiscriminatorConfig(type="dunet", num_feat=2)
        .create(num_in_ch=1)
        .to(memory_format=torch.channels_last)
    )
    with torch.autocast("cpu", torch.bfloat16):
        logits = network(torch.rand(2, 1, 19, 9)) + network(torch.rand(2, 1, 19, 9))
    assert logits.shape == (2, 1, 19, 9)
    logits.float().mean().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    assert copy.deepcopy(network).state_dict().keys() == network.state_dict().keys()


def test_an_odd_width_is_refused():
    with pytest.raises(InputError, match="num_feat: must be even"):
        DiscriminatorConfig(type="dunet", num_feat=3).create()
