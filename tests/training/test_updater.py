import copy

import pytest
import torch
from torch import nn

from raysr.config.sections import TrainConfig
from raysr.errors import RunError
from raysr.storage.paths import StoredPath
from raysr.training.device.world import World
from raysr.training.interface.components import Components
from raysr.training.optim.optimizers import OptimizerConfig
from tests.harness import assert_same_weights, experiment_from, train
from tests.parts import TINY


def set_up(network, ema=0.0, precision="fp32", **optimizer):
    settings = TrainConfig(steps=9, precision=precision)
    components = Components(
        settings, world=World(torch.device("cpu")), folder=StoredPath("/"), steps_per_epoch=2
    )
    components.add_network("net", network, ema=ema)
    return components, components.add_updater("net", {"net": (network, OptimizerConfig(**optimizer))})


@pytest.mark.parametrize("name", ["Adam", "AdamW", "Adamax", "SGD", "ASGD", "RMSprop", "Rprop"])
def test_each_optimizer_steps_as_torch_does(name):
    ours, inputs = nn.Linear(3, 1), torch.randn(4, 5, 3)
    theirs = copy.deepcopy(ours)
    _, updater = set_up(ours, type=name, lr=0.1)
    optimizer = getattr(torch.optim, name)(theirs.parameters(), lr=0.1)
    for step, batch in enumerate(inputs, 1):
        updater.update(step, [batch], lambda x: {"square": ours(x).square().mean()})
        optimizer.zero_grad()
        theirs(batch).square().mean().backward()
        optimizer.step()
    assert_same_weights(ours.state_dict(), theirs.state_dict(), atol=1e-5)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_clipping_acts_on_the_unscaled_gradient(precision):
    network = nn.Linear(2, 1, bias=False)
    nn.init.zeros_(network.weight)
    _, updater = set_up(network, precision=precision, type="sgd", lr=1.0, clip=0.25)
    updater.update(1, [torch.tensor([0.3, 0.4])], lambda x: {"dot": (network.weight * x).sum()})
    assert network.weight[0].tolist() == pytest.approx([-0.15, -0.2], abs=1e-5)


def test_the_average_follows_parameters_and_copies_buffers():
    network = nn.BatchNorm1d(1)
    components, _ = set_up(network, ema=0.75)
    nn.init.constant_(network.weight, 5)
    network.running_mean.fill_(3)
    components.update_averages(10**6)
    assert (components.scored("net").weight.item(), components.scored("net").running_mean.item()) == (2, 3)


def test_a_plateau_schedule_watches_the_loss_of_each_epoch():
    network = nn.Linear(1, 1)
    components, updater = set_up(network, lr=1.0, schedule={"type": "plateau", "patience": 0, "factor": 0.5})
    rates = []
    for step, loss in enumerate([4, 4, 1, 6, 9, 1], 1):  # means 4, 3.5 and 5
        updater.update(step, [loss], lambda value: {"given": value + 0 * network.weight.sum()})
        rates.append(components.rates(step + 1)["net"])
    assert rates == [1, 1, 1, 1, 1, 0.5]


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize(
    ("fault", "workers"), [("nan", 1), ("inf", 1), pytest.param("inf", 2, marks=pytest.mark.slow)]
)
def test_an_update_that_is_not_finite_is_skipped_by_all_ranks(tmp_path, optimizer, fault, workers):
    faulty = f"generator={{type: 'tests.parts:Faulty', fault: {fault}, at: 5, rank: {workers - 1}}}"
    settings = (faulty, f"resources.workers={workers}", f"optimizers.generator.type={optimizer}")
    experiment = experiment_from(tmp_path, TINY, *settings, "losses.pixel.type=l1", "train.ema=0")
    before = train(experiment.with_overrides(["name=before", "train.steps=4"])).weights()
    after = train(experiment.with_overrides(["train.steps=5"]))
    assert_same_weights(after.weights(), before)
    assert after.logged("train/skipped_updates") == {1: 0, 2: 0, 3: 0, 4: 0, 5: 1}


@pytest.mark.parametrize("settings", [["generator.at=3", "train.max_skipped=4"], ["generator.at=0"]])
def test_a_loss_that_stays_not_finite_fails_the_trial_by_name(tmp_path, settings):
    experiment = experiment_from(
        tmp_path, TINY, "generator={type: 'tests.parts:Faulty', fault: nan_forever}", *settings
    )
    with pytest.raises(RunError, match=r"the loss pixel was not finite in the last [48] updates"):
        train(experiment)
