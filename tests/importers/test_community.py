"""Against the published option files, and the values that traiNNer-redux computes."""

import json
import tarfile
from collections import Counter
from pathlib import Path

import pytest
import torch
import torchvision
from safetensors.torch import load_file
from spandrel import ModelLoader

import raysr
from raysr.errors import InputError
from tests.importers.files import REDUX
from tests.networks.small import SMALL, smooth_image, supplied

LOSSES = (
    *("charbonnier", "fft", "psnr", "color", "luma", "hsluv"),
    *("mssim", "cosim", "ff", "sobeledge", "perceptual"),
)
# A file for each family of networks, and the name of the network's small size.
FILES = {
    **{
        f"traiNNer-redux/{name}_fidelity.yml": name.lower()
        for name in (
            *(
                "ATD",
                "CRAFT",
                "DAT_light",
                "DCTLSA",
                "DITN_Real",
                "DRCT",
                "ESRGAN_lite",
                "FDAT_tiny",
                "GRL_T",
            ),
            *("HAT_S", "MoESR2", "MoSR_T", "OmniSR", "PLKSR_Tiny", "RCAN", "RealCUGAN", "RealPLKSR", "RGT_S"),
            *("SAFMN", "SeemoRe_T", "Swin2SR_S", "SwinIR_S", "UltraCompact"),
        )
    },
    "traiNNer-redux/SPAN_OTF_gan.yml": "span",
    "HAT/train_HAT_SRx2_ImageNet_from_scratch.yml": "hat",
    "HAT/train_Real_HAT_SRx4_mse_model.yml": "hat",
    "DAT/train_DAT_S_x3.yml": "dat",
    "SAFMN/train_DF2K_X4.yml": "safmn",
    "SAFMN/train_real_SAFMN_GAN_round2_x2.yml": "safmn",
}


@pytest.fixture(scope="session")
def community(shared):
    return shared / "reference/community"


@pytest.fixture(scope="session")
def option_files(community, tmp_path_factory):
    folder = tmp_path_factory.mktemp("options")
    with tarfile.open(community / "option_files.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def vgg19(tmp_path_factory):
    """The random weights that the reference values were made with."""
    torch.manual_seed(0)
    file = tmp_path_factory.mktemp("vgg") / "vgg19.pth"
    torch.save(torchvision.models.vgg19(weights=None).features.state_dict(), file)
    return file


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("by_default", [False, True])
def test_a_converted_loss_has_reduxs_value_and_gradient(community, request, name, by_default):
    wanted = json.loads((community / "losses.json").read_text())[f"{name}loss"]
    needed = {"loss_weight": 1} | ({"criterion": "charbonnier"} if name == "perceptual" else {})
    listed = {"type": f"{name}loss"} | (needed if by_default else wanted["arguments"])
    local = {"losses.perceptual.weights": request.getfixturevalue("vgg19")} if name == "perceptual" else {}
    options = REDUX | {"train": REDUX["train"] | {"losses": [listed]}}
    (loss,) = raysr.load(options, local).config.losses.values()
    pair = {key: images / 255 for key, images in load_file(community / "pair.safetensors").items()}
    value = loss.weight * loss.build()(pair["output"].requires_grad_(), pair["target"])
    value.backward()
    assert value.item() == pytest.approx(wanted["value"], rel=1e-4)
    assert pair["output"].grad.norm().item() == pytest.approx(wanted["gradient_norm"], rel=1e-4)


@pytest.mark.slow
def test_every_file_converts_unless_its_network_is_missing(community, option_files):
    networks = json.loads((community / "networks.json").read_text())
    converted, counts = [], {}
    for file in sorted(option_files.glob("*/*.yml")):
        try:
            config = raysr.load(file).config
        except InputError as error:
            assert "network_g.type: there is no generator" in str(error)
            continue
        converted.append(file.parent.name)
        if file.parent.name == "traiNNer-redux":
            is_gan = file.stem.endswith("_gan")
            assert set(config.losses) == (
                {"mssim", "perceptual", "hsluv", "adversarial"} if is_gan else {"charbonnier"}
            )
            assert (config.data.train.degradation is not None) == ("_OTF_" in file.name)
            counts.setdefault(config.generator.type, {})[
                config.generator.model_dump_json(exclude={"weights"})
            ] = config
    assert Counter(converted) == {"traiNNer-redux": 204, "HAT": 20, "DAT": 12, "SAFMN": 10}
    assert counts.keys() == networks.keys()
    for name, configs in counts.items():
        for config in configs.values():
            assert count_parameters(config) == networks[name]["parameters"], name


def count_parameters(config):
    network = config.generator.build(**supplied(config.scale))
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.slow
@pytest.mark.parametrize("file", FILES)
def test_a_file_trains_and_its_export_gives_the_same_in_spandrel(
    shared, option_files, command, request, file
):
    config = raysr.load(option_files / file).config
    photos = sorted((shared / "data/bsds200").iterdir())[:2]
    Path("list.txt").write_text("\n".join(photo.name for photo in photos))
    changes = {f"generator.{key}": value for key, value in SMALL[FILES[file]].items()}
    changes |= {f"data.train.{key}": None for key in ("lr", "lr_names")}
    changes |= {"data.train.hr": str(photos[0].parent), "data.train.list": "list.txt", "data.val": None}
    changes |= {"data.train.patch": 32 * config.scale, "name": "run", "tracking": False, "resources": None}
    changes |= {"train.steps": 2, "train.batch_size": 2, "train.accumulate": 1, "train.precision": "fp32"}
    changes |= {"generator.weights": None, "generator.weights_key": None, "generator.strict": True}
    if config.discriminator:
        changes |= {
            "discriminator.num_feat": 2,
            "losses.perceptual.weights": str(request.getfixturevalue("vgg19")),
        }
    command("train", "--local", option_files / file, *(f"{k}={json.dumps(v)}" for k, v in changes.items()))
    command("export", "runs/run", "model.pth")
    image = smooth_image(32, 48)
    with torch.no_grad():
        ours = raysr.load_model("runs/run")(image).clamp(0, 1)
        torch.testing.assert_close(
            ModelLoader().load_from_file("model.pth").eval()(image), ours, atol=1e-5, rtol=0
        )
