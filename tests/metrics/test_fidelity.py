import json
import math

import pytest
import torch
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from raysr.data.images.codec import read_image, to_float
from raysr.data.images.resize import resize_bicubic
from raysr.errors import InputError
from raysr.metrics.fidelity import Protocol, psnr, psnr_and_ssim, ssim

both_metrics = pytest.mark.parametrize("metric", [psnr, ssim])


def noisy_pair(*shape):
    generator = torch.Generator().manual_seed(0)
    target = torch.rand(shape, generator=generator)
    return target + 0.1 * torch.randn(shape, generator=generator), target


@pytest.mark.parametrize("name", ["set5/x2", "set5/x3", "set5/x4", "set14/x4"])
def test_bicubic_scores_equal_basicsr(shared, name):
    reference = json.loads((shared / "reference/bicubic_scores.json").read_text())[name]["images"]
    scale = int(name[-1])
    for file, scores in reference.items():
        low, high = (to_float(read_image(shared / "data" / name / kind / file)) for kind in ("lr", "hr"))
        enlarged = resize_bicubic(low, scale)
        for channel in ("y", "rgb"):
            protocol = Protocol(channel=channel).for_scale(scale)
            assert psnr(enlarged, high, protocol) == pytest.approx(scores[f"psnr_{channel}"], abs=1e-3), file
            assert ssim(enlarged, high, protocol) == pytest.approx(scores[f"ssim_{channel}"], abs=1e-4), file


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("shape", "border"), [((3, 150, 500), 4), ((3, 11, 11), None), ((1, 30, 17), 3)])
@pytest.mark.parametrize("channel", ["y", "rgb"])
def test_scores_equal_scikit_image(channel, shape, border, device):
    output, target = noisy_pair(*shape)

    def levels(image):
        pixels = (image.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).numpy()
        pixels = pixels[border:-border, border:-border] if border else pixels
        return rgb2ycbcr(pixels)[..., :1] if channel == "y" and shape[0] == 3 else pixels.astype(float)

    pair = levels(output), levels(target)
    similarity = structural_similarity(
        *pair, data_range=255, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    arguments = output.to(device), target, Protocol(channel=channel, border=border)
    assert psnr(*arguments) == pytest.approx(peak_signal_noise_ratio(*pair, data_range=255), abs=1e-8)
    assert ssim(*arguments) == pytest.approx(similarity, abs=1e-8)


def test_images_equal_at_8_bits_are_perfect():
    image = torch.randint(256, (3, 16, 16)) / 255
    assert psnr(image + 0.001, image, Protocol()) == math.inf
    assert ssim(image + 0.001, image, Protocol()) == pytest.approx(1)


@both_metrics
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_broken_pixel_gives_nan_even_in_the_border(metric, value):
    output, target = noisy_pair(3, 24, 24)
    output[1, 0, 0] = value
    assert math.isnan(metric(output, target, Protocol(border=4)))


@both_metrics
def test_autocast_and_half_precision_change_neither_score_nor_input(metric):
    output, target = noisy_pair(3, 24, 24)
    with torch.autocast("cpu", torch.bfloat16):
        score = metric(output.bfloat16(), target, Protocol())
    assert score == metric(output.bfloat16().float(), target, Protocol())
    assert torch.equal(target, noisy_pair(3, 24, 24)[1])


@both_metrics
@pytest.mark.parametrize(
    ("output", "target", "message"),
    [
        ((3, 24, 24), (3, 24, 25), "one shape"),
        ((1, 24, 24), (3, 24, 24), "one shape"),
        ((1, 3, 24, 24), (1, 3, 24, 24), "one shape"),
        ((3, 8, 24), (3, 8, 24), "24x8 image is too small"),
        ((4, 24, 24), (4, 24, 24), "channel: rgb"),
    ],
)
def test_unscorable_images_are_refused(metric, output, target, message):
    with pytest.raises(InputError, match=message):
        metric(torch.rand(output), torch.rand(target), Protocol(border=4))


def test_ssim_needs_room_for_its_window():
    with pytest.raises(InputError, match="19 pixels a side"):
        ssim(*noisy_pair(3, 18, 40), Protocol(border=4))


def test_the_scale_fills_in_only_an_absent_border():
    assert Protocol().for_scale(3).border == 3
    assert Protocol(border=0).for_scale(3).border == 0


@pytest.mark.parametrize("channel", ["y", "rgb"])
@pytest.mark.parametrize("kind", ["noise", "near white", "one level of blue", "far apart", "stripes"])
def test_large_images_are_scored_as_by_scikit_image_on_any_number_of_threads(kind, channel):
    """They are scored in float32, which bright or nearly equal images try the most."""
    output, target = noisy_pair(3, 301, 457)
    if kind == "near white":
        output, target = 1 - output / 20, 1 - target / 20
    elif kind == "one level of blue":
        target = torch.full_like(target, 251 / 255)
        output = target + torch.tensor([0, 0, 1 / 255])[:, None, None]
    elif kind == "far apart":
        output, target = torch.full_like(target, 249 / 255), torch.full_like(target, 49 / 255)
    elif kind == "stripes":
        target = torch.ones_like(target)
        output = target - torch.arange(457) % 2 * 14 / 255
    pair = [(image.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).numpy() for image in (output, target)]
    pair = [rgb2ycbcr(pixels)[..., :1] if channel == "y" else pixels.astype(float) for pixels in pair]
    settings = {"channel_axis": 2, "gaussian_weights": True, "use_sample_covariance": False}
    expected = {
        "psnr": peak_signal_noise_ratio(*pair, data_range=255),
        "ssim": structural_similarity(*pair, data_range=255, **settings),
    }
    found = psnr_and_ssim(output, target, Protocol(channel=channel))
    assert found == pytest.approx(expected, abs=1e-5)
    torch.set_num_threads(2)
    assert psnr_and_ssim(output, target, Protocol(channel=channel)) == found
