import pytest
import safetensors.torch
import torch
from pydantic import ValidationError
from spandrel.architectures import ESRGAN, NAFNet, SwinIR
from torch.nn import functional

from raysr.errors import InputError
from raysr.models.load import load_model
from raysr.networks.catalog import GeneratorConfig
from raysr.records.card import ModelCard
from raysr.weights.files import encode_weights
from tests.harness import experiment_from, train
from tests.networks.small import FAMILIES, SMALL, save_small, small_network, smooth_image, supplied
from tests.parts import TINY

IMAGE = smooth_image(20, 24)


def detected(file, scale=2, **keys):
    return GeneratorConfig(weights=file, **keys).create(**supplied(scale)).eval().requires_grad_(False)


@pytest.mark.parametrize(
    "name", ["msrresnet_x4", "msrresnet_x3", "edsr_x4", "rrdbnet_x4", "rrdbnet_x2", "compact_x4"]
)
def test_basicsrs_files_give_basicsrs_output(shared, name):
    folder = shared / "reference/networks"
    known = safetensors.torch.load_file(folder / f"{name}.io.safetensors")
    hidden = {"res_scale": 0.1} if name == "edsr_x4" else {}
    network = detected(folder / f"{name}.pth", int(name[-1]), **hidden)
    torch.testing.assert_close(network(known["input"]), known["output"], atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", [*FAMILIES, "spandrel", "compact", "rrdbnet", "edsr", "msrresnet"])
def test_a_bare_state_dict_is_enough(tmp_path, name):
    network = small_network(name)[0]
    torch.save({"params_ema": network.state_dict()}, tmp_path / "net.pth")
    section = GeneratorConfig(weights=tmp_path / "net.pth")
    assert torch.equal(section.create(**supplied()).eval()(IMAGE), network(IMAGE))
    (tmp_path / "net.pth").unlink()  # a run describes its network at every save
    assert section.describe(**supplied())["type"] == name


def basicsr_rcan(groups=2, blocks=3, width=8, narrow=2):
    """Random weights under BasicSR's names, and what its x2 RCAN makes of `IMAGE` with them."""
    state = {}

    def conv(name, features, outputs=width, side=3):
        state[f"{name}.weight"] = torch.randn(outputs, features.shape[1], side, side) / (
            2 * side * width**0.5
        )
        state[f"{name}.bias"] = torch.randn(outputs)
        return torch.conv2d(features, state[f"{name}.weight"], state[f"{name}.bias"], padding=side // 2)

    mean = torch.tensor([0.4488, 0.4371, 0.4040]).view(3, 1, 1)
    first = features = conv("conv_first", (IMAGE - mean) * 255)
    for group in range(groups):
        entering = features
        for block in range(blocks):
            name = f"body.{group}.residual_group.{block}.rcab"
            residual = conv(f"{name}.2", conv(f"{name}.0", features).relu())
            squeezed = conv(f"{name}.3.attention.1", residual.mean((2, 3), keepdim=True), narrow, 1).relu()
            features = features + residual * conv(f"{name}.3.attention.3", squeezed, width, 1).sigmoid()
        features = entering + conv(f"body.{group}.conv", features)
    enlarged = functional.pixel_shuffle(
        conv("upsample.0", first + conv("conv_after_body", features), 4 * width), 2
    )
    return state, conv("conv_last", enlarged, 3) / 255 + mean


@pytest.mark.parametrize(
    "keys", [{}, {"type": "rcan", "n_feats": 8, "n_resgroups": 2, "n_resblocks": 3, "reduction": 4}]
)
def test_basicsrs_rcan_loads_under_spandrels_names(tmp_path, keys):
    state, output = basicsr_rcan()
    torch.save({"params": state}, tmp_path / "rcan.pth")
    torch.testing.assert_close(detected(tmp_path / "rcan.pth", **keys)(IMAGE), output, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("scale", "kind"), [(4, "rrdbnet"), (2, "spandrel"), (1, "spandrel")])
def test_the_first_esrgan_layout(tmp_path, scale, kind):
    theirs = ESRGAN.ESRGAN(num_filters=8, num_blocks=2, scale=scale).eval()
    torch.save(theirs.state_dict(), tmp_path / "old.pth")
    model = load_model(tmp_path / "old.pth")
    assert (model.card.values["network"]["type"], model.card.values["scale"]) == (kind, scale)
    torch.testing.assert_close(model.module.cpu()(IMAGE), theirs(IMAGE), atol=1e-6, rtol=0)


def test_the_layout_of_bsrgan(tmp_path):
    network = small_network("rrdbnet", 4)[0]
    names = {
        "conv_body": "trunk_conv",
        "body.": "RRDB_trunk.",
        "rdb": "RDB",
        "conv_up": "upconv",
        "conv_hr": "HRconv",
    }
    state = network.state_dict()
    for ours, theirs in names.items():
        state = {key.replace(ours, theirs): value for key, value in state.items()}
    torch.save(state, tmp_path / "bsrgan.pth")
    assert torch.equal(detected(tmp_path / "bsrgan.pth", 4)(IMAGE), network(IMAGE))


def test_a_restoration_network_has_scale_one(tmp_path):
    sizes = {"width": 4, "middle_blk_num": 1, "enc_blk_nums": [1], "dec_blk_nums": [1]}
    swin = {
        "embed_dim": 8,
        "depths": [2],
        "num_heads": [2],
        "window_size": 7,
        "img_size": 14,
        "img_range": 255.0,
    }
    for theirs in (NAFNet.NAFNet(**sizes), SwinIR.SwinIR(**swin)):
        torch.save(theirs.state_dict(), tmp_path / "net.pth")
        torch.testing.assert_close(detected(tmp_path / "net.pth", 1)(IMAGE), theirs.eval()(IMAGE))


def test_raysrs_own_file_keeps_what_weights_do_not_show(tmp_path, caplog):
    network = save_small(tmp_path / "own.safetensors", "edsr", res_scale=0.3)
    assert torch.equal(detected(tmp_path / "own.safetensors")(IMAGE), network(IMAGE))
    assert not caplog.text


def test_a_guess_is_announced_and_can_be_corrected(tmp_path, caplog):
    network = small_network("compact", act_type="relu")[0]
    torch.save(network.state_dict(), tmp_path / "net.pth")
    assert torch.equal(detected(tmp_path / "net.pth", act_type="relu")(IMAGE), network(IMAGE))
    assert not caplog.text
    assert not torch.equal(detected(tmp_path / "net.pth")(IMAGE), network(IMAGE))
    assert "Assumed: act_type=leakyrelu." in caplog.text
    with pytest.raises(InputError, match="Did you mean 'act_type'"):
        detected(tmp_path / "net.pth", act_typ="relu")


def test_another_scale_needs_strict_false(tmp_path):
    source = save_small(tmp_path / "x2.safetensors", "safmn")
    with pytest.raises(InputError, match=r"safmn of scale 2.*strict: false"):
        detected(tmp_path / "x2.safetensors", 4)
    network = detected(tmp_path / "x2.safetensors", 4, strict=False)
    assert network(IMAGE).shape[-2:] == (80, 96)
    assert torch.equal(network.to_feat.weight, source.to_feat.weight)


def test_fine_tuning_starts_from_the_file_and_saves_a_model_that_needs_it_no_more(tmp_path):
    source = small_network("realplksr")[0]
    safetensors.torch.save_file(source.state_dict(), tmp_path / "download.safetensors")
    values = TINY | {"generator": {"weights": str(tmp_path / "download.safetensors")}}
    outcome = train(experiment_from(tmp_path, values, "train.steps=2", "optimizers.generator.lr=1e-5"))
    (tmp_path / "download.safetensors").unlink()
    model = load_model(str(outcome.folder / "last.safetensors"))
    assert model.card.values["network"].items() >= {"type": "realplksr", **SMALL["realplksr"]}.items()
    assert 0 < (model.module.feats[0].weight.cpu() - source.feats[0].weight).abs().max() < 1e-4


def test_an_absent_file_fails_when_the_network_is_built_not_when_the_experiment_is_read(tmp_path):
    experiment = experiment_from(tmp_path, TINY, "generator={weights: /elsewhere/net.pth}")
    assert experiment.with_overrides(["generator.type=null"]).values["generator"]["type"] == "auto"
    with pytest.raises(InputError, match=r"generator: cannot open /elsewhere/net\.pth"):
        train(experiment)


@pytest.mark.parametrize("section", [{}, {"type": "auto"}, {"num_feat": 4}, "auto"])
def test_neither_type_nor_weights(section):
    with pytest.raises(ValidationError, match="needs a `type`, or `weights`"):
        GeneratorConfig.model_validate(section)


def test_what_cannot_be_detected_is_refused(tmp_path):
    file, state = tmp_path / "net.pth", small_network("swinir")[0].state_dict()
    torch.save({"fc.weight": torch.ones(1)}, file)
    with pytest.raises(InputError, match=r"no generator that raysr or spandrel knows.*'fc\.weight'"):
        detected(file)
    torch.save({key: value for key, value in state.items() if key != "norm.bias"}, file)
    with pytest.raises(InputError, match=r"resembles a known network.*norm\.bias"):
        detected(file)
    own = {"style": "sr", "scale": 2, "channels": 3, "network": {"type": "strangers_net:Net"}}
    for description, message in ((own, "class of your own"), ({"style": "metric"}, "is a metric model")):
        file.write_bytes(encode_weights(state, ModelCard(**description)))
        with pytest.raises(InputError, match=message):
            detected(file)
