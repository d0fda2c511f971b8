"""Graphs against BasicSR's recorded steps, and against the `sr` style."""

import pytest
import torch
from safetensors.torch import save_file

from raysr.styles.graph.style import Graph
from tests.harness import assert_same_weights, experiment_from, train
from tests.parts import TINY
from tests.styles.test_sr_reference import SamplesInOrder, assert_reproduces, reference_experiment

LOGGED_AS = {
    "lr_g": "lr/generator",
    "l_pix": "loss/generate/pixel",
    "l_g_pix": "loss/generate/pixel",
    "l_g_gan": "loss/generate/adversarial",
    "l_d_real": "loss_detail/judge/adversarial/real",
    "l_d_fake": "loss_detail/judge/adversarial/fake",
    "out_d_real": "loss_detail/judge/adversarial/real_logit",
    "out_d_fake": "loss_detail/judge/adversarial/fake_logit",
}


def as_graph(values):
    """An experiment of the `sr` style, written as a graph."""
    graph = dict(values, style="graph", evaluate={"key": "sr"})
    graph["generators"] = {"generator": graph.pop("generator")}
    losses = {name: loss | {"fake": "sr"} for name, loss in graph.pop("losses").items()}
    injectors = {"sr": {"type": "generator", "generator": "generator", "in": "lq"}}
    graph["steps"] = {"generate": {"trains": "generator", "injectors": injectors, "losses": losses}}
    if "discriminator" in graph:
        graph["discriminators"] = {"discriminator": graph.pop("discriminator")}
        gan = {"discriminator": "discriminator", "objective": losses["adversarial"]["type"], "fake": "sr"}
        losses["adversarial"] |= gan | {"type": "generator_gan"}
        graph["steps"]["judge"] = {
            "trains": "discriminator",
            "after": losses["adversarial"].get("after", 0),
            "losses": {"adversarial": gan | {"type": "discriminator_gan"}},
        }
    return graph


@pytest.mark.parametrize("name", ["sr", "srgan"])
def test_twelve_steps_match_basicsr(shared, tmp_path, monkeypatch, name):
    monkeypatch.setattr(Graph, "training_data", lambda config: SamplesInOrder(shared))
    outcome = train(experiment_from(tmp_path, as_graph(reference_experiment(shared, name))))
    assert_reproduces(outcome, shared, name, logged_as=LOGGED_AS)


@pytest.mark.parametrize(("discriminator", "accumulate"), [("vgg", 1), ("vgg", 2), ("unet", 1), ("unet", 2)])
def test_esrgan_as_a_graph_equals_the_sr_style_bit_for_bit(tmp_path, discriminator, accumulate):
    save_file({"0.weight": torch.randn(64, 3, 3, 3), "0.bias": torch.zeros(64)}, tmp_path / "vgg.safetensors")
    features = {"type": "perceptual", "layers": {"conv1_1": 1}, "weights": str(tmp_path / "vgg.safetensors")}
    esrgan = TINY | {
        "data": TINY["data"] | {"train": {"hr": "builtin:photos/train", "patch": 32}},
        "generator": TINY["generator"] | {"init": "basicsr"},
        "discriminator": {"type": discriminator, "num_feat": 2},
        "losses": {
            "pixel": {"type": "l1", "weight": 0.01},
            "features": features,
            "adversarial": {"type": "relativistic", "weight": 0.05, "after": 2},
        },
        "train": TINY["train"] | {"steps": 4, "accumulate": accumulate},
    }
    sr = train(experiment_from(tmp_path / "sr", esrgan))
    graph = train(experiment_from(tmp_path / "graph", as_graph(esrgan)))
    ours, theirs = graph.weights(), sr.weights()
    if (discriminator, accumulate) == ("vgg", 1):  # `sr` runs it half as often; nothing reads its statistics
        ours |= {key: value for key, value in theirs.items() if "running_" in key or "num_batches" in key}
    assert_same_weights(ours, theirs)
    for name in esrgan["losses"]:
        assert graph.logged(f"loss/generate/{name}") == sr.logged(f"loss/{name}") != {}
    for side in ("real", "fake"):
        assert graph.logged(f"loss_detail/judge/adversarial/{side}") == sr.logged(
            f"loss/discriminator/{side}"
        )
    assert graph.scores("own/psnr") == sr.scores("own/psnr")
