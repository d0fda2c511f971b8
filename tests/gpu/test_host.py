"""The host's work in a step, for which a GPU would wait. None of this needs a GPU."""

from contextlib import closing

import pytest
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parametrizations, spectral_norm

import raysr
from raysr.config.sections import TrainConfig
from raysr.storage.paths import StoredPath
from raysr.training.device.walking import Contents
from raysr.training.device.world import World
from raysr.training.interface.components import Components
from raysr.training.loop import take_step
from raysr.training.setup import TrialSetup
from raysr.training.updater import _Objective, synchronised
from tests.gpu.pretend import ROOT, on_pretend_gpu
from tests.harness import on_ranks
from tests.networks.small import small_network


def _ids(tensors):
    return sorted(map(id, tensors))


def test_contents_are_those_that_torch_lists():
    shared, tied = nn.BatchNorm1d(2), nn.Linear(2, 2, bias=False)
    normed = [spectral_norm(nn.Linear(2, 2)), parametrizations.spectral_norm(nn.Linear(2, 2))]
    network = nn.Sequential(shared, nn.Sequential(tied, shared, nn.Linear(2, 2)), *normed)
    network[1][2].weight = tied.weight
    network.register_module("absent", None)
    network.register_buffer("unset", None)
    contents = Contents([network, network[1]])
    assert _ids(contents.parameters()) == _ids(network.parameters())
    assert _ids(contents.buffers()) == _ids(network.buffers())
    named = [normed[0].weight_u, normed[1].parametrizations.weight[0]._u]
    assert _ids(contents.buffers(ending=("weight_u", "._u"))) == _ids(named)


def test_a_gan_step_never_takes_torchs_slow_walk(tmp_path, monkeypatch):
    changes = ["train.batch_size=2", "discriminator.type=vgg"]
    experiment = raysr.load(ROOT / "experiments/gan.yml", changes)
    setup = TrialSetup.load(experiment, World(torch.device("cpu")), StoredPath(tmp_path))
    style = setup.build()
    monkeypatch.delattr(nn.Module, "named_modules")  # behind `parameters`, `buffers` and `modules`
    with closing(setup.stream(position=0, loaders=0)) as batches:
        take_step(style, experiment.config.train.total_steps, batches)
    assert {"loss/pixel", "loss/discriminator/real"} <= style.components.meter.take().keys()


def _copies_and_mean_gradient(layers):
    world = World(torch.device("cpu"))
    weights = [nn.Parameter(torch.ones(3)) for _ in range(layers)]
    objective = synchronised(weights, world)
    with torch.profiler.profile() as profile:
        objective(lambda: (torch.cat(weights) * (world.rank + 1)).sum()).backward()
    copies = sum(event.name.endswith("copy_bucket_to_grad") for event in profile.events())
    storages = {weight.grad.untyped_storage().data_ptr() for weight in weights}
    return copies, len(storages), torch.cat([weight.grad for weight in weights]).unique().tolist()


@pytest.mark.slow
def test_averaged_gradients_are_not_copied_back():
    assert list(on_ranks(2, _copies_and_mean_gradient, 20)) == [(0, 1, [1.5])] * 2


def _trained_in_buckets(as_views):
    """Five accumulated and clipped updates: one is skipped, and a layer is used on and off."""
    world = World(torch.device("cpu"))
    components = Components(TrainConfig(steps=5), world=world, folder=StoredPath("."), steps_per_epoch=1)
    torch.manual_seed(0)
    layers = components.add_network("net", nn.ModuleList(nn.Linear(3, 3) for _ in range(2)))
    objective = synchronised(layers.parameters(), world)
    if not as_views:
        objective = DistributedDataParallel(_Objective(layers.parameters()), find_unused_parameters=True)
    updater = components.add_updater("net", raysr.OptimizerConfig(lr=0.1, clip=0.1), objective)
    torch.manual_seed(world.rank)

    def loss(place):
        step, micro_batch = place
        inputs = torch.rand(2, 3) * (torch.nan if (*place, world.rank) == (2, 0, 1) else 1)
        uses_both = step != 3 and (step + micro_batch + world.rank) % 3 == 0
        return {"loss": sum(layer(inputs).square().mean() for layer in layers[: 1 + uses_both])}

    for step in range(1, 6):
        updater.update(step, [(step, 0), (step, 1)], loss)
    return updater.skipped, nn.utils.parameters_to_vector(layers.parameters()).tolist()


@pytest.mark.slow
def test_gradients_that_stay_in_buckets_train_as_copied_ones_do():
    expected = on_ranks(2, _trained_in_buckets, False)[0]
    assert expected[0] == 1 and on_ranks(2, _trained_in_buckets, True) == [expected] * 2


@pytest.mark.slow
def test_a_compiled_transformer_holds_its_masks_and_serves_the_next_trial():
    graphs, images = [], torch.rand(2, 3, 20, 36)

    def noting(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    def gradient(*, compiled):
        network = small_network("swinir_s", depths=[4])[0].train()  # two shifted blocks, recomputed
        first = next(network.parameters()).requires_grad_()
        if compiled:
            network.compile(backend=noting, dynamic=False, fullgraph=True)
        network(images).square().mean().backward()
        return first.grad

    try:
        for _ in range(2):
            torch.testing.assert_close(gradient(compiled=True), gradient(compiled=False))
    finally:
        torch.compiler.reset()
    (graph,) = graphs
    assert "softmax" in graph.print_readable(False) and "masked_fill" not in graph.print_readable(False)


def _first_pass(name):
    network = small_network(name)[0].cuda()
    before, images = network.mean, torch.rand(1, 3, 16, 16).cuda()
    network(images)
    return before.is_cuda, network.mean is before


@pytest.mark.slow
@pytest.mark.parametrize("name", ["span", "swinir", "seemore_t"])
def test_the_first_pass_leaves_spandrels_mean_as_it_was(name):
    """Or `torch.compile` would compile the network again for the second."""
    assert on_pretend_gpu(_first_pass, name) == (True, True)
