"""A function as a loss or an injector, and a loss with an optimizer of its own."""

from pathlib import Path

import pytest
import torch
from torch import nn

import raysr
from raysr.errors import InputError
from raysr.losses.adversarial import AdversarialLoss, VanillaLoss
from raysr.training.device.world import World
from raysr.training.loop import take_step
from raysr.training.setup import TrialSetup
from tests.harness import assert_same_weights, experiment_from, train
from tests.parts import ADVERSARIAL, TINY
from tests.styles.graph.parts import GRAPH

EXAMPLES = Path(__file__).parents[2] / "experiments"
LEARNED = f"type: '{__name__}:Learned', optimizer: {{type: sgd, lr: 0.25}}"


def distance(fake, target, power: float = 1.0):
    return (fake - target).abs().pow(power).mean()


def make_distance(power):
    return lambda output, target: distance(output, target, power)


def make_adversarial() -> AdversarialLoss:
    return VanillaLoss()


def brighter(image, step, by=0.0):
    return image + by * step


class Learned(nn.Module):
    """A step of SGD at 0.25 halves the distance from `level` to 1."""

    def __init__(self, coupled: bool = False):
        super().__init__()
        self.level, self.coupled = nn.Parameter(torch.zeros(())), coupled

    def forward(self, output, target):
        error = (output - target).square().mean()
        return error * (1 + self.level if self.coupled else 1) + (self.level - 1).square()


def test_a_function_is_the_loss_or_makes_it(tmp_path):
    def weights(name, *overrides):
        return train(
            experiment_from(tmp_path / name, TINY, *ADVERSARIAL, "train.steps=4", *overrides)
        ).weights()

    plain, made = weights("plain"), f"losses.adversarial.type={__name__}:make_adversarial"
    for number, loss in enumerate(
        [f"{__name__}:distance', power: 2", f"{__name__}:make_distance', power: 2"]
    ):
        own = weights(str(number), f"losses.pixel={{type: '{loss}}}", made)
        assert_same_weights(own, plain, atol=1e-5)
    with pytest.raises(InputError, match="Did you mean 'power'"):
        weights("wrong", f"losses.pixel={{type: '{__name__}:distance', powr: 2}}")


def test_functions_in_a_graph(tmp_path):
    overrides = [
        f"steps.restore.injectors.noisy={{type: '{__name__}:brighter', in: lq, by: 0.5}}",
        "steps.restore.injectors.bent={type: 'torch:tanh', in: sr}",
        f"steps.restore.losses.own={{type: '{__name__}:distance', fake: noisy_too, real: lq}}",
        "steps.restore.injectors.noisy_too={type: copy, in: clean}",
        "steps.restore.losses.pixel={type: 'torch.nn.functional:mse_loss', fake: bent}",
        "generators.denoiser.init=skip",
        "train.steps=1",
    ]
    outcome = train(experiment_from(tmp_path, GRAPH, *overrides))
    assert outcome.logged("loss/restore/own")[1] == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("style", "key", "more"),
    [
        ("sr", "losses.mine", ["data.train.patch=16"]),
        ("burst", "losses.mine", []),
        ("generative", "losses.mine", []),
        ("graph", "steps.restore.losses.mine", ["steps.restore.losses.mine.fake=sr"]),
    ],
)
def test_an_optimizer_trains_a_loss_in_every_style_that_has_such_losses(tmp_path, caplog, style, key, more):
    small = ["tune=null", f"output={tmp_path}", "train.batch_size=2"]
    experiment = raysr.load(EXAMPLES / f"{style}.yml", [f"{key}={{{LEARNED}}}", *more, *small])
    setup = TrialSetup.load(experiment, World(torch.device("cpu")), experiment.run_folder)
    built, batches = setup.build(), setup.stream(0, 0)
    for step in (1, 2):
        take_step(built, step, batches)
    assert [level.item() for level in built.components.networks[key].parameters()] == [0.75]
    assert "never trained" not in caplog.text


@pytest.mark.slow
def test_a_trained_loss_continues_exactly_and_on_two_workers(tmp_path):
    loss = f"steps.restore.losses.pixel={{{LEARNED}, coupled: true, fake: sr}}"
    whole = train(experiment_from(tmp_path / "whole", GRAPH, loss))
    train(experiment_from(tmp_path, GRAPH, loss), interrupt_at=3)
    assert_same_weights(train(experiment_from(tmp_path, GRAPH, loss)).weights(), whole.weights())
    split = train(experiment_from(tmp_path / "split", GRAPH, loss, "resources.workers=2"))
    assert_same_weights(split.weights(), whole.weights(), atol=1e-5)
    assert whole.logged("lr/restore/losses/pixel")[8] == 0.25


def test_an_optimizer_for_a_loss_without_parameters_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"losses\.pixel\.optimizer: the loss is no nn\.Module with param"):
        train(experiment_from(tmp_path, TINY, "losses.pixel.optimizer=adam"))
