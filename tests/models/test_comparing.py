"""`raysr eval` on other programs' weights and on several models, and `raysr list`."""

import json
import re

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data
from skimage.metrics import peak_signal_noise_ratio

import raysr
from raysr.config.fields import sections_in
from raysr.config.parts import Part
from raysr.records.card import ModelCard
from raysr.styles.burst.config import BurstGeneratorConfig
from raysr.weights.files import encode_weights
from tests.commands.processes import ROOT
from tests.networks.small import save_small, small_network

HR = data.astronaut()[100:148, 200:264]
LR = HR[::2, ::2]
RGB = {"protocol": {"channel": "rgb", "border": 3}}


@pytest.fixture
def evaluate(raysr_command, tmp_path):
    for name, pixels in (("hr", HR), ("lr", LR)):
        (tmp_path / name).mkdir()
        Image.fromarray(pixels).save(f"{name}/a.png")
    torch.save({"params": small_network("compact", init="skip")[0].state_dict()}, "nearest.pth")
    save_small(tmp_path / "own.safetensors", "msrresnet", facts=RGB)
    return lambda *more, **options: raysr_command("eval", *more, "--hr", "hr", "--lr", "lr", **options)


def test_another_programs_weights_are_scored(evaluate):
    report = json.loads(evaluate("nearest.pth", "--channel", "rgb", "--border", 0, "--json").out)
    assert report["psnr"] == pytest.approx(peak_signal_noise_ratio(HR, LR.repeat(2, 0).repeat(2, 1)))
    assert list(report) == ["model", "scale", "protocol", "psnr", "ssim", "images", "per_image", "baseline"]


def test_several_models_make_one_table_by_one_protocol(evaluate):
    models = ("own.safetensors", "nearest.pth", "bicubic")
    options = ("--scale", 2, "--channel", "rgb", "--border", 3, "--json")
    alone = [json.loads(evaluate(model, *options).out) for model in models]
    assert json.loads(evaluate(*models, "--json").out) == alone
    rows = [line.split() for line in evaluate(*models[:2]).out.splitlines()[3:]]
    assert [row[0] for row in rows] == [*models[:2], "bicubic"]
    assert np.allclose([float(row[1]) for row in rows], [report["psnr"] for report in alone], atol=1e-4)


def test_models_of_different_protocols_get_the_default(evaluate, tmp_path):
    save_small(tmp_path / "y.safetensors", "compact", facts={"protocol": {"channel": "y", "border": 3}})
    printed = evaluate("own.safetensors", "y.safetensors")
    assert "channel: y, border: 3" in printed.out
    assert "different `scoring.channel`" in printed.err


def save_burst(file, frames):
    section = BurstGeneratorConfig(type="burstnet", num_feat=2, num_group=1, num_block=1)
    description = {"style": "burst", "network": section.describe(scale=2), "scale": 2, "frames": frames}
    facts = {"synthesis": {"max_shift": 2}, "facts": {"protocol": {"boundary_ignore": 2}}}
    file.write_bytes(encode_weights(section.create(scale=2).state_dict(), ModelCard(**description | facts)))


def test_what_cannot_be_compared_is_refused(evaluate, tmp_path):
    save_small(tmp_path / "x3", "compact", 3)
    save_small(tmp_path / "grey", "compact", 2, 1)
    save_burst(tmp_path / "burst", 2)
    for other, message in (
        ("x3", "enlarges 3 times"),
        ("grey", "grey and of colour"),
        ("burst", "burst model, which does not give the same scores"),
    ):
        assert message in evaluate("own.safetensors", other, status=2).err


def test_burst_models_share_a_table(evaluate, raysr_command, tmp_path):
    save_burst(tmp_path / "two", 2)
    save_burst(tmp_path / "three", 3)
    table = raysr_command("eval", "two", "three", "--hr", "hr").out
    assert re.search(r"two \(frames: 2\) .*\nthree \(frames: 3\) .*\nbaseline", table)


def test_the_list_shows_arguments_and_defaults(raysr_command):
    listing = " ".join(raysr_command("list").out.split())
    assert re.search(r"hat_s HAT-S\. embed_dim: 144, depths: \[6, 6, 6, 6, 6, 6\]", listing)
    assert re.search(r"charbonnier .*? eps: ", listing)
    assert re.search(r"psnr .*? scoring\.channel: y", listing)
    assert "swinir" not in raysr_command("list", "losses").out
    assert "Did you mean 'burst'" in raysr_command("list", "--style", "brust", status=2).err


@pytest.mark.parametrize("style", ["sr", "graph", "generative", "burst", "metric"])
def test_the_list_has_every_type_and_score_of_a_styles_example(raysr_command, style):
    experiment = raysr.load(ROOT / f"experiments/{style}.yml")
    listing = raysr_command("list", "--style", style).out
    sections = [section for _, section in sections_in(experiment.config) if isinstance(section, Part)]
    types = {part.type for part in sections if hasattr(part, "weight") or hasattr(part, "weights_key")}
    assert types and types <= set(re.findall(r"^  (\w+)", listing, re.MULTILINE))
    for score in experiment.config.directions():
        families = r"(_at_|frechet_|kernel_|^(?:precision|recall)_(?!at_))(\d+|[a-z]{2,}\w*)$"
        assert re.sub(families, r"\1", score.partition("/")[2]) in listing
