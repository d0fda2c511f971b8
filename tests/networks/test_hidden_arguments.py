"""Arguments that weights do not show: the table, the probe, and the warning of an output unlike its input."""

import inspect
import json
import re
from pathlib import Path

import pytest
import torch
from PIL import Image
from spandrel.architectures import Swin2SR
from torch.nn import functional

from raysr.models.load import load_model
from raysr.networks.catalog import GENERATORS, GeneratorConfig
from raysr.networks.hidden_arguments import HIDDEN_ARGUMENTS
from raysr.networks.resemblance import UNLIKE, mismatch
from tests.harness import experiment_from, train
from tests.networks.small import FAMILIES, small_network, smooth_image, supplied
from tests.parts import TINY

PHOTOS = ("--hr", "builtin:photos/val")


def trained(name, **arguments):
    """A few steps are enough for an output that resembles the input."""
    torch.manual_seed(0)
    network = GeneratorConfig(type=name, **arguments).create(**supplied())
    optimizer = torch.optim.Adam([each for each in network.parameters() if each.requires_grad], 0.01)
    for step in range(100):
        hr = smooth_image(24, 24, seed=step)
        optimizer.zero_grad()
        functional.mse_loss(network(functional.avg_pool2d(hr, 2)), hr).backward()
        optimizer.step()
    return network.eval().requires_grad_(False)


@pytest.fixture(scope="module")
def span(tmp_path_factory):
    """A file of a SPAN that was trained with `img_range: 1`, and the network."""
    network, file = (
        trained("span", feature_channels=8, img_range=1),
        tmp_path_factory.mktemp("span") / "a.pth",
    )
    torch.save({"params": network.state_dict()}, file)
    return file, network


def test_the_table_covers_every_detected_type_and_is_the_one_in_the_docs():
    page = (Path(__file__).parents[2] / "docs/models.md").read_text()
    rows = page.partition("### Arguments that weights do not show")[2].partition("\n#")[0].splitlines()
    assert {*FAMILIES, "msrresnet", "edsr", "rrdbnet", "compact", "spandrel"} == HIDDEN_ARGUMENTS.keys()
    for name, hidden in HIDDEN_ARGUMENTS.items():
        (row,) = (row for row in rows if row.startswith("|") and f"`{name}`" in row.split("|")[1])
        assert re.findall(r"`(\w+)` \(", row) == list(hidden)
        assert (
            name == "spandrel" or hidden.keys() <= inspect.signature(GENERATORS.find(name)).parameters.keys()
        )


@pytest.mark.slow
def test_the_probe_finds_the_range(span, caplog):
    (file, network), image = span, smooth_image(20, 24)
    torch.testing.assert_close(load_model(file).module.cpu()(image), network(image))
    assert "A probe image shows img_range=1.0. Assumed: rgb_mean=[0.4488" in caplog.text
    section = GeneratorConfig(weights=file)
    torch.testing.assert_close(section.create(**supplied()).eval()(image), network(image))
    assert section.describe(**supplied())["img_range"] == 1


@pytest.mark.slow
def test_a_stated_value_is_kept_and_every_command_warns_of_its_result(span, raysr_command):
    Image.new("RGB", (20, 20), (200, 60, 20)).save("a.png")
    for before, after in (([], PHOTOS), (["a.png", "b.png"], []), (["b.safetensors"], [])):
        command = "eval" if after else "upscale" if len(before) == 2 else "export"
        assert "nothing like" not in raysr_command(command, span[0], *before, *after).err
        said = raysr_command(command, span[0], *before, "img_range=255", *(after or ["--overwrite"])).err
        assert said.count("nothing like its enlarged input") == 1
        assert "probe" not in said


@pytest.mark.slow
def test_a_run_that_has_begun_keeps_the_value_that_it_trained_with(span, tmp_path):
    values = TINY | {"generator": {"weights": str(span[0])}}
    train(experiment_from(tmp_path, values, "generator.img_range=255", "train.steps=2"), interrupt_at=1)
    outcome = train(experiment_from(tmp_path, values, "train.steps=2"))
    assert load_model(outcome.folder.local / "last.safetensors").card.values["network"]["img_range"] == 255


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("span", {}), ("edsr", {}), ("rcan", {}), ("swinir", {}), ("compact", {"act_type": "relu"})],
)
def test_untrained_weights_keep_the_defaults(tmp_path, caplog, name, arguments):
    torch.save(small_network(name, **arguments)[0].state_dict(), tmp_path / "a.pth")
    section = load_model(tmp_path / "a.pth").card.values["network"]
    assert all(section[key] == usual[0] for key, usual in HIDDEN_ARGUMENTS[name].items())
    assert "Assumed" in caplog.text and "probe" not in caplog.text


def test_the_range_of_any_other_network_can_be_stated(tmp_path, caplog):
    sizes = {"embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 8, "img_size": 16, "upscale": 2}
    theirs = Swin2SR.Swin2SR(**sizes, upsampler="pixelshuffledirect", img_range=255.0).eval()
    torch.save(theirs.state_dict(), tmp_path / "a.pth")
    load_model(tmp_path / "a.pth")
    assert "Assumed: img_range=1.0" in caplog.text
    model, image = load_model(tmp_path / "a.pth", changes={"img_range": 255}), smooth_image(16, 16)
    torch.testing.assert_close(model.module.cpu()(image), theirs(image))


def test_detail_and_strong_noise_are_no_mismatch_but_a_shift_is():
    torch.manual_seed(0)
    clean = smooth_image(33, 47)
    enlarged = functional.interpolate(clean, scale_factor=3)
    assert mismatch(clean + torch.randn_like(clean) * 50 / 255, enlarged) < UNLIKE
    assert mismatch(clean * 0.5, enlarged * 0.5 + 0.2) == pytest.approx(0.2)
    assert mismatch(clean, enlarged * torch.nan) > UNLIKE


def test_the_score_of_a_real_span(shared, raysr_command):
    pairs = ("--hr", shared / "data/set5/x4/hr", "--lr", shared / "data/set5/x4/lr", "--json")
    file = shared / "faults/span_range/span.pth"
    printed = raysr_command("eval", file, file, "img_range=1", file, "img_range=255", *pairs)
    found, stated, wrong = (report["psnr"] for report in json.loads(printed.out))
    assert found == stated > wrong + 10
