import pytest
import torch

import raysr
from raysr.records.card import ModelCard
from raysr.weights.files import encode_weights, read_card
from tests.networks.small import save_small, small_network


def save_tuned(file, name, noise=0.01, **changes):
    """The network of `save_small`, as if it had been trained further."""
    network, description = small_network(name, **changes)
    for parameter in network.parameters():
        parameter += noise * torch.randn_like(parameter)
    file.write_bytes(
        encode_weights(network.state_dict(), ModelCard(**description | {"step": 9, "scores": {"psnr": 30}}))
    )
    return network


@pytest.mark.parametrize(("name", "changes"), [("rrdbnet", {}), ("dat", {"drop_path_rate": 0.3})])
def test_each_weight_is_interpolated(raysr_command, tmp_path, name, changes):
    first = save_tuned(tmp_path / "a.safetensors", name, **changes).state_dict()
    second = save_small(tmp_path / "b.safetensors", name).state_dict()
    printed = raysr_command("blend", "a.safetensors", "b.safetensors", "out.safetensors", "--weight", 0.8)
    assert "little in common" not in printed.err
    expected = {
        key: (0.2 * first[key] + 0.8 * second[key]).to(first[key])
        if first[key].is_floating_point()
        else first[key]
        for key in first
    }
    torch.testing.assert_close(raysr.load_model("out.safetensors").state_dict(), expected)
    card = read_card("out.safetensors")
    assert (card.step, card.scores) == (None, {})


def test_other_programs_files_and_the_ends(raysr_command, tmp_path):
    first = save_small(tmp_path / "a.safetensors", "compact").state_dict()
    second = save_tuned(tmp_path / "unused", "compact", noise=9).state_dict()
    torch.save({"params_ema": second}, "b.pth")
    for weight, expected in enumerate((first, second)):
        raysr_command("blend", "a.safetensors", "b.pth", "out.pth", "--weight", weight, "--overwrite")
        torch.testing.assert_close(torch.load("out.pth")["params"], dict(expected), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("changes", "rest", "message"),
    [
        ({"num_feat": 6}, ["out.pth"], "network.num_feat: 4 and 6"),
        ({"res_scale": 0.1}, ["out.pth"], "used differently:\n  network.res_scale: 1.0 and 0.1"),
        ({}, ["b.safetensors"], "which is an input"),
        ({}, ["out.pth", "--weight", 80], "from 0 to 1"),
    ],
)
def test_what_cannot_be_blended(raysr_command, tmp_path, changes, rest, message):
    save_small(tmp_path / "a.safetensors", "edsr")
    save_tuned(tmp_path / "b.safetensors", "edsr", noise=0.1, **changes)
    assert message in raysr_command("blend", "a.safetensors", "b.safetensors", *rest, status=2).err
    assert not (tmp_path / "out.pth").exists()
