"""LPIPS, DISTS, MS-SSIM, NIQE and pyiqa's metrics, against their authors' code or values."""

import hashlib
import json
import math
import sys
import types
import warnings
from importlib import import_module

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from skimage import color, data

from raysr.errors import InputError
from raysr.losses.catalog import LOSSES
from raysr.metrics import niqe
from raysr.metrics.config import ScoreConfig
from raysr.metrics.learned import DISTS
from raysr.training.interface.added_metrics import AddedMetric


def metric(protocol=None, **section):
    return AddedMetric("score", ScoreConfig(**section), torch.device("cpu"), **(protocol or {}))


def as_tensor(pixels):
    return torch.from_numpy(np.array(pixels)).permute(2, 0, 1) / 255


def noisy_photograph(side):
    target = data.astronaut()[60 : 60 + side, 150 : 150 + side]
    noise = np.random.default_rng(0).normal(0, 20, target.shape)
    return as_tensor((target + noise).clip(0, 255).astype(np.uint8)), as_tensor(target)


@pytest.fixture(scope="module")
def backbones(tmp_path_factory):
    """Random AlexNet and VGG16, each as torchvision's model without its classifier, and as a file."""
    folder, made = tmp_path_factory.mktemp("backbones"), {}
    torch.manual_seed(0)
    for name in ("alexnet", "vgg16"):
        with torch.device("meta"):
            layers = torchvision.models.get_model(name).features
        for parameter in layers.to_empty(device="cpu").parameters():
            bound = math.sqrt(6 / parameter[0].numel()) if parameter.ndim > 1 else 0.1
            torch.nn.init.uniform_(parameter, -bound, bound)
        torch.save(
            layers.state_dict(prefix="features.") | {"classifier.0.bias": torch.ones(1)}, folder / name
        )
        made[name] = types.SimpleNamespace(features=layers, file=str(folder / name))
    return made


@pytest.mark.parametrize(("net", "backbone"), [("alex", "alexnet"), ("vgg", "vgg16")])
def test_lpips_agrees_with_its_authors_package(backbones, monkeypatch, net, backbone):
    import lpips

    ours = metric(type="lpips", net=net, weights=backbones[backbone].file)
    monkeypatch.setattr(torchvision.models, backbone, lambda **_: backbones[backbone])
    with warnings.catch_warnings(action="ignore"):
        theirs = lpips.LPIPS(net=net, verbose=False)
    output, target = noisy_photograph(48)
    expected = theirs(output[None], target[None], normalize=True).item()
    assert expected > 0.01 and ours.of_image(output, target) == pytest.approx(expected, rel=1e-5)
    grey = theirs(*(image[None, :1].expand(1, 3, -1, -1) for image in (output, target)), normalize=True)
    assert ours.of_image(output[:1], target[:1]) == pytest.approx(grey.item(), rel=1e-5)
    with pytest.raises(InputError, match="15x15 image is too small for LPIPS"):
        ours.of_image(*noisy_photograph(15))


def test_dists_agrees_with_torchmetrics(backbones, monkeypatch):
    ours = metric(type="dists", weights=backbones["vgg16"].file)
    library = import_module("torchmetrics.functional.image.dists")
    monkeypatch.setattr(library, "vgg16", lambda **_: backbones["vgg16"])
    output, target = noisy_photograph(48)
    expected = library.deep_image_structure_and_texture_similarity(output[None], target[None]).item()
    assert expected > 0.01 and ours.of_image(output, target) == pytest.approx(expected, rel=1e-5)


def test_the_dists_loss_is_the_mean_score_and_has_a_gradient_under_autocast(backbones):
    output, target = torch.rand(2, 2, 3, 32, 32).unbind()
    loss = LOSSES.find("dists")(backbones["vgg16"].file)
    with torch.autocast("cpu", torch.bfloat16):
        value = loss(output.requires_grad_(), target)
    score = DISTS(backbones["vgg16"].file)(output.detach(), target)
    assert value.item() == pytest.approx(score.mean().item(), rel=1e-5)
    assert torch.autograd.grad(value, output)[0].norm() > 0
    assert not any(parameter.requires_grad for parameter in loss.parameters())


def test_weights_that_are_wrong_or_out_of_reach_are_explained(backbones, monkeypatch, tmp_path):
    with pytest.raises(InputError, match=r"weights: .* does not hold the weights of torchvision's vgg16"):
        metric(type="dists", weights=backbones["alexnet"].file)
    with pytest.raises(InputError, match=r"weights: .* does not hold NIQE's pristine model"):
        metric(type="niqe", weights=backbones["alexnet"].file)

    def offline(*_, **__):
        raise OSError("no route")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)
    for kind in ("lpips", "dists", "niqe"):
        with pytest.raises(InputError, match=r"cannot get .* from https://.*no route.*its path as `weights`"):
            metric(type=kind)


def test_ms_ssim_agrees_with_torchmetrics():
    from torchmetrics.functional.image import multiscale_structural_similarity_index_measure as reference

    images = noisy_photograph(360)
    luma = [color.rgb2ycbcr(image.permute(1, 2, 0).numpy())[4:-4, 4:-4, 0] / 255 for image in images]
    expected = reference(*(torch.tensor(plane)[None, None] for plane in luma), data_range=1.0).item()
    score = metric({"channel": "y", "border": 4}, type="ms_ssim")
    assert expected < 0.98 and score.of_image(*images) == pytest.approx(expected, abs=2e-4)
    with pytest.raises(InputError, match="needs 184 pixels a side"):
        score.of_image(*noisy_photograph(183))


def test_niqe_agrees_with_basicsr(shared):
    folder = shared / "reference/niqe"
    score = metric({"border": 4}, type="niqe", weights=str(folder / "niqe_pris_params.npz"))
    expected = json.loads((folder / "scores.json").read_text())
    found = {
        name: score.of_image(as_tensor(Image.open(shared / "data" / name).convert("RGB")))
        for name in expected
    }
    assert len(found) == 19 and found == pytest.approx(expected, abs=0.01)
    assert hashlib.sha256((folder / "niqe_pris_params.npz").read_bytes()).hexdigest() == niqe.SHA256


def test_niqes_model_is_downloaded_once_and_checked(tmp_path, monkeypatch):
    published = tmp_path / "model.npz"
    np.savez(published, mu_pris_param=np.zeros((1, 36)), cov_pris_param=np.eye(36))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(niqe, "URL", published.as_uri())
    with pytest.raises(InputError, match="invalid hash"):
        metric(type="niqe")
    monkeypatch.setattr(niqe, "SHA256", hashlib.sha256(published.read_bytes()).hexdigest())
    metric(type="niqe")
    published.unlink()
    score = metric(type="niqe")
    assert math.isfinite(score.of_image(noisy_photograph(192)[0]))
    assert math.isnan(score.of_image(torch.ones(3, 96, 192)))
    with pytest.raises(InputError, match="191x191 image is too small for NIQE"):
        score.of_image(noisy_photograph(191)[0])


def test_without_pyiqa_the_way_to_get_it_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyiqa", None)
    monkeypatch.setitem(sys.modules, "pyiqa.default_model_configs", None)
    with pytest.raises(ValueError, match="pip install pyiqa"):
        metric(type="pyiqa", name="musiq")


def test_niqe_can_be_fitted_to_pristine_images(tmp_path):
    sharp = as_tensor(data.coffee())[:, :288, :384]
    blurred = torch.nn.functional.avg_pool2d(sharp, 5, stride=1)
    Image.fromarray(data.astronaut()).save(tmp_path / "one.png")
    with pytest.raises(InputError, match=r"pristine: these images hold 2\d textured squares"):
        metric(type="niqe", pristine=str(tmp_path))
    Image.fromarray(data.brick()).save(tmp_path / "two.png")
    score = metric(type="niqe", pristine=str(tmp_path))
    assert 1.5 * score.of_image(sharp) < score.of_image(blurred)
