"""The frozen networks of losses run in fp32 unless told otherwise, and are compiled with the trained ones."""

import pytest
import torch
from skimage import data
from torch import nn
from torchvision.models import vgg

from raysr.config.sections import TrainConfig
from raysr.metrics.config import ScoreConfig
from raysr.records.migrate import former_defaults
from raysr.storage.paths import StoredPath
from raysr.styles.sr.config import LossConfig
from raysr.training.device.world import World
from raysr.training.interface.components import Components
from tests.harness import experiment_from
from tests.parts import TINY

LOSSES = ("perceptual", "style", "dists")


@pytest.fixture(scope="module")
def sections(tmp_path_factory):
    """Each loss, with random weights."""
    folder = tmp_path_factory.mktemp("vgg")
    torch.manual_seed(0)
    for name, layers in {
        "19": vgg.make_layers([64, 64, "M", 128]),
        "16": vgg.make_layers(vgg.cfgs["D"]),
    }.items():
        for weight in list(layers.parameters())[::2]:
            nn.init.kaiming_uniform_(weight)
        torch.save(layers.state_dict(prefix="features."), folder / name)
    shallow = {"weights": str(folder / "19"), "layers": {"conv1_2": 1, "conv2_1": 1}}
    return {"perceptual": shallow, "style": shallow, "dists": {"weights": str(folder / "16")}}


def in_training(name, sections, **keys):
    components = Components(
        TrainConfig(steps=1, **keys),
        world=World(torch.device("cpu")),
        folder=StoredPath("."),
        steps_per_epoch=1,
    )
    return components.add_losses({name: LossConfig(type=name, **sections[name])})[name]


def value_and_gradient(loss, autocast=True):
    target = torch.from_numpy(data.astronaut()[100:132, 200:232]).permute(2, 0, 1)[None] / 255
    output = (target + target.roll(2, -1)).div(2).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16, autocast):
        value = loss(output, target)
    return value, torch.autograd.grad(value, output)[0].flatten()


def types_computed_in(loss):
    seen = set()
    for layer in loss.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_hook(lambda _, __, output: seen.add(output.dtype))
    value_and_gradient(loss)
    return seen


@pytest.mark.parametrize("name", LOSSES)
def test_autocast_changes_no_gradient_by_default(sections, name):
    loss = in_training(name, sections)
    (value, gradient), (expected, expected_gradient) = (value_and_gradient(loss, on) for on in (True, False))
    assert value == expected and torch.equal(gradient, expected_gradient)


@pytest.mark.parametrize("name", ["perceptual", "style"])
def test_a_mixed_loss_follows_autocast_and_stays_near_its_value(sections, name):
    mixed, exact = in_training(name, sections, feature_losses="mixed"), in_training(name, sections)
    assert (types_computed_in(mixed), types_computed_in(exact)) == ({torch.bfloat16}, {torch.float32})
    (value, gradient), (expected, expected_gradient) = map(value_and_gradient, (mixed, exact))
    assert value.dtype == torch.float32 and value.item() == pytest.approx(expected.item(), rel=0.03)
    assert torch.cosine_similarity(gradient, expected_gradient, dim=0) > 0.97  # at these shallow layers


def test_dists_and_a_score_are_never_mixed(sections):
    assert types_computed_in(in_training("dists", sections, feature_losses="mixed")) == {torch.float32}
    score = ScoreConfig(type="feature_distance", **sections["perceptual"]).create()
    assert types_computed_in(score) == {torch.float32}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["perceptual", "dists"])
def test_a_loss_is_compiled_whole_with_the_networks(sections, monkeypatch, name):
    graphs, real = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda f, **keys: real(f, backend=backend, fullgraph=True, **keys))
    expected, _ = value_and_gradient(in_training(name, sections))
    value_and_gradient(in_training(name, sections, compile=True, feature_losses="uncompiled"))
    assert not graphs
    assert value_and_gradient(in_training(name, sections, compile=True))[0] == expected
    assert graphs


def test_a_run_of_a_release_keeps_them_uncompiled(sections, tmp_path):
    plain = experiment_from(tmp_path / "plain", TINY).values
    perceptual = TINY | {"losses": {"vgg": {"type": "perceptual", **sections["perceptual"]}}}
    values = experiment_from(tmp_path / "vgg", perceptual).values
    assert former_defaults(1, values)["train.feature_losses"] == "uncompiled"
    searched = plain | {"tune": {"space": {"losses.pixel.type": {"choice": ["l1", "dists"]}}}}
    assert former_defaults(1, searched)["train.feature_losses"] == "uncompiled"
    assert "train.feature_losses" not in former_defaults(1, plain) | former_defaults(2, values)
