import pytest
import torch
from pydantic import ValidationError

from raysr.errors import InputError
from raysr.networks.catalog import DiscriminatorConfig, GeneratorConfig
from raysr.records.card import ModelCard
from raysr.weights.files import encode_weights, read_card

SUPPLIED = {"scale": 2, "upscale": 2, "num_in_ch": 1, "num_out_ch": 1}


def test_a_description_spells_out_defaults_and_supplied_values():
    assert GeneratorConfig(type="Compact", num_feat=8).describe(**SUPPLIED) == {
        "type": "compact",
        "num_in_ch": 1,
        "num_out_ch": 1,
        "num_feat": 8,
        "num_conv": 16,
        "upscale": 2,
        "act_type": "prelu",
        "init": "skip",
    }


@pytest.mark.parametrize("name", ["msrresnet", "edsr", "rrdbnet"])
def test_a_weights_file_is_enough_to_rebuild_the_network(tmp_path, name):
    config = GeneratorConfig(type=name, num_feat=4, num_block=1)
    network, path = config.create(**SUPPLIED), tmp_path / "best.safetensors"
    path.write_bytes(encode_weights(network.state_dict(), ModelCard(**config.describe(**SUPPLIED))))
    rebuilt = GeneratorConfig(**read_card(path).values, weights=path).create()
    image = torch.rand(1, 1, 6, 6)
    assert torch.equal(rebuilt(image), network(image))


def test_starting_weights_follow_key_and_strict(tmp_path):
    section = {"type": "compact", "num_feat": 4, "num_conv": 1}
    trained = GeneratorConfig(**section).create(upscale=2)
    torch.save({"mine": trained.state_dict()}, tmp_path / "x2.pth")
    section |= {"weights": tmp_path / "x2.pth", "weights_key": "mine"}
    with pytest.raises(InputError, match="strict: false"):
        GeneratorConfig(**section).create(upscale=4)
    network = GeneratorConfig(**section, strict=False).create(upscale=4)
    assert torch.equal(network.body[0].weight, trained.body[0].weight)


def test_weights_options_without_weights_draw_a_warning(caplog):
    DiscriminatorConfig(type="unet", num_feat=1, weights_key="params").create()
    assert "no effect" in caplog.text


def test_a_users_class_gets_only_the_arguments_that_it_takes():
    config = GeneratorConfig(type="torch.nn:PixelShuffle", upscale_factor=2)
    assert config.create(**SUPPLIED).upscale_factor == 2
    assert config.describe(**SUPPLIED) == {"type": "torch.nn:PixelShuffle", "upscale_factor": 2}


def test_a_class_that_is_no_module_is_refused():
    with pytest.raises(InputError, match="gave a Fraction"):
        GeneratorConfig(type="fractions:Fraction").create()


@pytest.mark.parametrize("argument", [{"num_feat": 0}, {"act_type": "gelu"}, {"num_block": 2}])
def test_arguments_are_checked_before_building(argument):
    with pytest.raises(ValidationError, match=next(iter(argument))):
        GeneratorConfig(type="compact", **argument)
