import numpy as np
import pytest
import torch
from torch import nn

from raysr.errors import InputError, RunError
from raysr.inference.pictures import self_ensemble
from raysr.networks.strips import CONTEXT, PROBE_SIDE, Enlargement, choose_tile, enlarged_strips
from tests.networks.small import small_network, smooth_image


def strips_of(network, image, scale, tile):
    def render(rows, columns):
        return network(image[..., rows, columns])[0]

    job = Enlargement(tuple(image.shape[-2:]), scale, image.shape[1], np.dtype(np.uint16), render)
    return list(enlarged_strips(job, tile))


def tiled(*arguments):
    return torch.from_numpy(np.concatenate(strips_of(*arguments)).astype(np.float32)).permute(2, 0, 1) / 65535


@pytest.mark.parametrize(("name", "scale", "tile"), [("compact", 3, 16), ("rrdbnet", 2, 45), ("edsr", 4, 32)])
def test_tiles_equal_the_whole_image_to_16_bits(name, scale, tile):
    network, image = small_network(name, scale)[0], smooth_image(131, 149)
    assert len(strips_of(network, image, scale, tile)) > (name != "rrdbnet")
    torch.testing.assert_close(
        tiled(network, image, scale, tile), network(image)[0].clamp(0, 1), atol=1e-5, rtol=0
    )


@pytest.mark.parametrize(("reach", "equal"), [(CONTEXT, True), (CONTEXT + 1, False)])
def test_the_context_is_as_wide_as_promised(reach, equal):
    def network(image):
        padded = nn.functional.pad(image, (reach,) * 4)
        return (padded[..., : -2 * reach, : -2 * reach] + padded[..., 2 * reach :, 2 * reach :]) / 2

    image = torch.rand(1, 1, 170, 190)
    assert torch.allclose(tiled(network, image, 1, 32), network(image)[0], atol=1e-5) == equal


def test_tiles_that_disagree_fade_into_each_other():
    def mean_of_the_tile(image):
        return image.mean().expand_as(image).clone()

    ramp = torch.linspace(0, 0.5, 300)
    output = tiled(mean_of_the_tile, (ramp + ramp[:, None])[None, None], 1, 64)[0]
    between_tiles = 0.5 * 64 / 299
    assert output.max() - output.min() > 4 * between_tiles
    assert max(output.diff(dim=axis).abs().max() for axis in (0, 1)) < between_tiles / 15


@pytest.mark.parametrize("size", [(1, 1), (96, 97), (112, 113), (1, 200)])
def test_every_pixel_lands_in_its_place(size):
    image = torch.rand(1, 2, *size)
    enlarge = nn.Upsample(scale_factor=2)
    torch.testing.assert_close(tiled(enlarge, image, 2, 16), enlarge(image)[0], atol=1e-5, rtol=0)


def test_a_wrong_or_broken_output_is_refused():
    with pytest.raises(InputError, match="at a scale of 2"):
        tiled(torch.clone, torch.rand(1, 1, 8, 8), 2, 16)
    with pytest.raises(RunError, match="not finite"):
        tiled(lambda image: image / 0, torch.rand(1, 1, 8, 8), 1, 16)


@pytest.mark.parametrize(("channels", "tile"), [(64, 512), (1024, 384), (2048, 256), (8192, 128)])
def test_a_network_that_takes_more_memory_gets_smaller_tiles(channels, tile):
    network = nn.Sequential(nn.Conv2d(1, channels, 1), nn.Conv2d(channels, 1, 1))
    assert choose_tile(network, torch.zeros(1, 1, PROBE_SIDE, PROBE_SIDE)) == tile


def test_the_ensemble_is_the_mean_over_turns_and_flips():
    network, image = small_network("compact")[0], smooth_image(9, 14)
    outputs = [network(image.rot90(k, (2, 3))).rot90(-k, (2, 3)) for k in range(4)]
    outputs += [network(image.flip(3).rot90(k, (2, 3))).rot90(-k, (2, 3)).flip(3) for k in range(4)]
    torch.testing.assert_close(self_ensemble(network)(image), torch.stack(outputs).mean(0))
