"""Weights under any key or prefix, and raysr's own checkpoints and folders as `weights:`."""

import json
import shutil

import pytest
import torch
from PIL import Image

from raysr.errors import InputError
from raysr.models.load import load_model
from raysr.networks.catalog import DiscriminatorConfig, GeneratorConfig
from raysr.training.device.world import World
from raysr.training.setup import TrialSetup
from tests.harness import assert_same_weights, experiment_from, train
from tests.networks.small import SMALL, small_network, supplied
from tests.parts import TINY
from tests.styles.burst.parts import TINY as BURST
from tests.styles.generative.parts import TINY as GENERATIVE
from tests.styles.graph.parts import GRAPH
from tests.styles.metric.parts import TINY as METRIC

RIGHT = small_network("compact")[0].state_dict()
WRONG = {key: tensor + 1 for key, tensor in RIGHT.items()}
OTHER = {"linear.weight": torch.ones(2, 2)}
GAN = TINY | {
    "generator": {"type": "edsr", "num_feat": 4, "num_block": 1, "res_scale": 0.3},
    "discriminator": {"type": "unet", "num_feat": 2},
    "losses": {"pixel": {"type": "l1"}, "adversarial": {"type": "vanilla"}},
}


def prefixed(**states):
    return {f"{prefix}.{key}": tensor for prefix, state in states.items() for key, tensor in state.items()}


@pytest.mark.parametrize("section", [{}, {"type": "compact", **SMALL["compact"]}], ids=["auto", "stated"])
@pytest.mark.parametrize(
    ("content", "key"),
    [
        ({"net": RIGHT, "epoch": 3}, None),
        ({"G": RIGHT, "D": OTHER, "optimizer": {"state": {0: {"step": torch.ones(())}}}}, None),
        ({"state_dict": prefixed(generator=WRONG, generator_ema=RIGHT, discriminator=OTHER)}, None),
        ({"state_dict": prefixed(generator=RIGHT, generator_ema=WRONG)}, "generator"),
        ({"state_dict": prefixed(generator=RIGHT, generator_ema=WRONG)}, "state_dict.generator."),
        ({"model": WRONG, "ema": {"online_model": WRONG, "ema_model": prefixed(module=RIGHT)}}, None),
        (prefixed(**{"model.net_g": RIGHT}), None),
        ({"teacher": WRONG, "student": RIGHT}, "student"),
    ],
    ids=range(8),
)
def test_weights_are_found_under_any_key_or_prefix(tmp_path, content, key, section):
    torch.save(content, tmp_path / "a.pth")
    network = GeneratorConfig(**section, weights=tmp_path / "a.pth", weights_key=key).create(**supplied())
    assert_same_weights(network.state_dict(), RIGHT)


def test_every_command_that_advises_the_key_takes_it(raysr_command):
    torch.save({"teacher": WRONG, "student": RIGHT}, "a.pth")
    Image.new("RGB", (20, 20)).save("a.png")
    for command, *rest in (["eval", "--hr", "."], ["upscale", "a.png", "out/b.png"], ["export", "b.pth"]):
        advice = raysr_command(command, "a.pth", *rest, status=2).err
        assert "teacher, student" in advice and "weights_key=NAME" in advice
        raysr_command(command, "a.pth", *rest, "weights_key=student")
    assert_same_weights(torch.load("b.pth")["params"], RIGHT)
    for command, *rest in (["sample", "c.png"], ["embed", ".", "c.npz"]):
        assert "no model that raysr saved" in raysr_command(command, "a.pth", *rest, status=2).err
    assert "must come after" in raysr_command("eval", "bicubic", "weights_key=a", "--hr", ".", status=2).err


@pytest.mark.parametrize(
    ("values", "sections"),
    [
        (GAN, ["generator", "discriminator"]),
        (GENERATIVE, ["generator", "discriminator"]),
        (BURST, ["generator"]),
        (METRIC, ["trunk", "embedder"]),
        (GRAPH, ["generators.denoiser", "generators.upscaler", "discriminators.critic"]),
    ],
    ids=["sr", "generative", "burst", "metric", "graph"],
)
def test_a_checkpoint_or_a_folder_starts_every_network(tmp_path, values, sections):
    outcome = train(experiment_from(tmp_path / "first", values, "train.steps=2", "train.ema=0.5"))
    saved, run = outcome.checkpoint()["components"], outcome.folder.local.parent
    (outcome.folder / "best.safetensors").delete()
    trials = [{"id": "t001", "weights": {"last": "t001/last.safetensors"}}]
    record = {"format": 1, "name": "first", "kind": "single", "style": "any", "metric": "none", "mode": "max"}
    (run / "result.json").write_text(json.dumps(record | {"best_trial": "t001", "trials": trials}))
    for place in (run, f"file://{run}/t001", run / "t001/checkpoints/step-000000002.pt"):
        experiment = experiment_from(
            tmp_path, values, "seed=9", *(f"{key}.weights={place}" for key in sections)
        )
        style = TrialSetup.load(
            experiment, World(torch.device("cpu")), experiment.run_folder / "t001"
        ).build()
        for name in (key.rpartition(".")[2] for key in sections):
            expected = saved["averages"].get(name, saved["networks"][name])
            assert_same_weights(style.components.networks[name].state_dict(), expected)


def test_what_a_checkpoint_holds_beyond_the_model(tmp_path):
    outcome = train(experiment_from(tmp_path, GAN, "train.steps=2", "train.ema=0.5"))
    file = outcome.folder.local / "checkpoints/step-000000002.pt"
    assert load_model(file).card.values["network"]["res_scale"] == 0.3
    raw = GeneratorConfig(weights=file, weights_key="raw.generator").create(**supplied())
    assert_same_weights(raw.state_dict(), outcome.checkpoint()["components"]["networks"]["generator"])
    content, tensor = file.read_bytes(), raw.conv_first.bias.detach().numpy().tobytes()
    file.write_bytes(content.replace(tensor, bytes(len(tensor))))
    with pytest.raises(InputError, match="damaged"):
        load_model(file)
    file.unlink()
    shutil.rmtree(outcome.folder.local / "discriminators")
    with pytest.raises(InputError, match=r"holds no 'discriminator', and .*step-000000002\.pt"):
        DiscriminatorConfig(type="unet", num_feat=2, weights=outcome.folder.local).create()
