"""The real pyiqa. Its licence excludes commercial use, so only `make test-pyiqa` installs it."""

import pytest
import torch
from skimage import data

from raysr.training.device.precision import strict_fp32
from tests.metrics.test_perceptual_scores import as_tensor, metric

pyiqa = pytest.importorskip("pyiqa")


@pytest.fixture
def images():
    sharp = as_tensor(data.coffee())[:, :128, :128]
    return (255 * sharp).div(32).floor().mul(32) / 255, sharp


def test_it_says_which_way_is_better_and_what_a_metric_takes(images):
    output, target = images
    for name, options, direction, given in [
        ("gmsd", {}, "min", images),
        ("psnr", {"test_y_channel": True}, "max", images),
        ("piqe", {}, "min", [output]),
    ]:
        ours = metric(type="pyiqa", name=name, **options)
        theirs = pyiqa.create_metric(name, device="cpu", **options)(*(image[None] for image in given))
        assert ours.direction == direction
        assert ours.of_image(output, target) == pytest.approx(theirs.item(), rel=1e-5)


def test_what_it_cannot_make_is_named(tmp_path):
    for section, message in [
        ({"name": "musik"}, "mean 'musiq'"),
        ({"name": "fid"}, "folders"),
        ({"name": "niqe", "weights": str(tmp_path / "absent.mat")}, r"absent\.mat.*`weights`"),
    ]:
        with pytest.raises(ValueError, match=message):
            metric(type="pyiqa", **section)


def test_its_networks_run_without_tf32(images, monkeypatch):
    from pyiqa.archs.gmsd_arch import GMSD

    seen, forward = [], GMSD.forward

    def noting(network, *given):
        seen.append(torch.backends.cudnn.conv.fp32_precision)
        return forward(network, *given)

    monkeypatch.setattr(GMSD, "forward", noting)
    with strict_fp32():
        pyiqa.create_metric("gmsd", device="cpu")(*(image[None] for image in images))
        metric(type="pyiqa", name="gmsd").of_image(*images)
        seen.append(torch.backends.cudnn.conv.fp32_precision)
    assert seen[0] == "tf32" and set(seen[1:]) == {"ieee"}
