"""Scoring takes little memory beside the two images, says what to do without it, and takes any metric."""

from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.models import vgg

from raysr.data.images.resize import resize_bicubic
from raysr.data.pairs.config import PairsConfig
from raysr.data.pairs.datasets import ValPairs
from raysr.errors import RunError
from raysr.losses.perceptual import PerceptualLoss
from raysr.metrics import feature_distance, fidelity
from raysr.metrics.catalog import Metric
from raysr.metrics.linear import linear_psnr, linear_ssim
from raysr.styles.paired.validator import PairValidator
from raysr.training.interface import validator as validation
from raysr.training.interface.components import Components
from raysr.training.trial import describe_failure
from tests.harness import experiment_from, train
from tests.parts import TINY


class LargestTensor(TorchDispatchMode):
    """Measures the bytes of the largest tensor that is made inside the block. Views do not count."""

    size = 0

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        made = function(*arguments, **(named or {}))
        if isinstance(made, torch.Tensor) and not function.is_view:
            self.size = max(self.size, made.nbytes)
        return made


def noisy_pair(height, width, channels=3):
    target, noise = torch.rand(2, channels, height, width, generator=torch.Generator().manual_seed(0))
    return (target + 0.1 * noise).clamp(0, 1).mul(255).round() / 255, target.mul(255).round() / 255


@pytest.mark.parametrize(
    ("score", "reference"),
    [
        (
            partial(fidelity.psnr, protocol=fidelity.Protocol(channel="rgb", border=2)),
            peak_signal_noise_ratio,
        ),
        (partial(linear_psnr, boundary_ignore=2), peak_signal_noise_ratio),
        (partial(fidelity.ssim, protocol=fidelity.Protocol(channel="rgb", border=2)), structural_similarity),
        (partial(linear_ssim, boundary_ignore=2), structural_similarity),
    ],
)
def test_strips_give_the_whole_images_score(monkeypatch, score, reference):
    monkeypatch.setattr(fidelity, "_LARGE_STRIP_PIXELS", 1000)
    monkeypatch.setattr(fidelity, "_SMALL_STRIP_PIXELS", 1000)
    images = noisy_pair(401, 50)
    with LargestTensor() as largest:
        found = score(*images)
    settings = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0}
    inner = (image[:, 2:-2, 2:-2].double().numpy() for image in images)
    expected = reference(*inner, data_range=1, **(settings if reference is structural_similarity else {}))
    assert found == pytest.approx(expected, abs=1e-5)
    assert largest.size < images[0].nbytes / 2


@pytest.mark.slow
def test_tiles_give_the_whole_images_feature_distance(tmp_path, monkeypatch):
    layers = vgg.make_layers(vgg.cfgs["E"])
    for weight in list(layers.parameters())[::2]:
        torch.nn.init.kaiming_uniform_(weight)  # so that the deepest layer still depends on the image
    torch.save(layers.state_dict(prefix="features."), tmp_path / "vgg.pth")
    settings = {"layers": {"conv2_2": 0.5, "pool5": 2}, "weights": str(tmp_path / "vgg.pth")}
    monkeypatch.setattr(feature_distance, "_WHOLE_PIXELS", 0)
    monkeypatch.setattr(feature_distance, "_TILE", 200)
    untiled, tiled = PerceptualLoss(**settings), feature_distance.TiledDistance(**settings)
    for images in (noisy_pair(37, 590), noisy_pair(451, 33)):
        with LargestTensor() as whole:
            expected = untiled(*(image[None] for image in images))
        with LargestTensor() as largest:
            assert tiled(*(image[None] for image in images)).item() == pytest.approx(
                expected.item(), rel=1e-5
            )
        assert largest.size < whole.size


def validator_of(tmp_path, scorers, scale=3):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 600, 3), np.uint8)).save(
        tmp_path / "wide.png"
    )
    pairs, components = (
        ValPairs(PairsConfig(hr=str(tmp_path)), scale=scale),
        Components.for_scoring(torch.device("cpu")),
    )
    return PairValidator("set", components, pairs, scorers, fidelity.Protocol(), scale)


def test_the_baseline_is_the_same_in_tiles(tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "_BASELINE_TILE", 100)
    validator = validator_of(tmp_path, {})
    pair = validator.load(0)
    torch.testing.assert_close(validator.output(None, pair), resize_bicubic(pair.lr, 3), atol=1e-6, rtol=0)


def test_a_metric_without_a_reference_gets_the_output_alone(tmp_path):
    validator = validator_of(
        tmp_path, {Metric("width", "max", needs_reference=False): lambda image: image.shape[-1]}
    )
    assert validator.evaluate(partial(resize_bicubic, factor=3)) == {"width": 600}


def test_the_advice_fits_where_memory_ran_out(tmp_path):
    def advice(action):
        with pytest.raises((RunError, RuntimeError)) as raised:
            action()
        return describe_failure(raised.value).message

    def greedy(*images):
        return torch.empty(2**60, dtype=torch.uint8)

    scoring = advice(validator_of(tmp_path, {Metric("greedy", "max"): greedy}).baseline)
    assert "scoring wide in the validation set 'set'. Crop" in scoring and "accumulate" not in scoring
    assert "smaller network" in advice(greedy)
    faulty = "generator={type: 'tests.parts:Faulty', fault: memory, at: 1, num_feat: null, num_conv: null}"
    assert "`train.accumulate`" in advice(lambda: train(experiment_from(tmp_path / "run", TINY, faulty)))
