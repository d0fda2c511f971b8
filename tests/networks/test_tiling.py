import weakref

import numpy as np
import pytest
import torch
from torch import nn

from raysr.errors import InputError, RunError
from raysr.models.upscale.pictures import self_ensemble
from raysr.models.upscale.tiles import Batches, Tiling
from raysr.networks.generators.rrdbnet import RRDBNet
from raysr.networks.tiling import (
    FOR_PICTURES,
    PROBE_SIDE,
    Enlargement,
    bytes_per_pixel,
    choose_tile,
    run_within_memory,
)
from tests.networks.small import small_network, smooth_image

CONTEXT = 40  # as docs/models.md promises


def double(image):
    return nn.functional.interpolate(image, scale_factor=2)


def with_room_for(side, exhaust):
    def network(image):
        if max(image.shape[-2:]) > side:
            exhaust()
        return double(image)

    return network


def exhaust_cpu():
    torch.empty(2**60, dtype=torch.uint8)


def exhaust_cuda():
    torch.empty(2**50, dtype=torch.uint8, device="cuda")


def pretend_cuda_is_full():
    raise torch.OutOfMemoryError


@pytest.mark.parametrize("tile", [19, 32, 100])
@pytest.mark.parametrize("scale", [1, 2, 3])
def test_tiles_equal_the_whole_image(scale, tile):
    network, image = RRDBNet(scale=scale, num_feat=4, num_block=0), torch.rand(2, 3, 85, 123)
    output, _ = run_within_memory(network, image, scale=scale, tile=tile)
    torch.testing.assert_close(output, network(image), atol=1e-6, rtol=0)
    assert not output.requires_grad


@pytest.mark.parametrize("tile", [None, 50])
def test_what_fits_is_not_split_further(tile):
    image = torch.rand(1, 1, 70, 90)
    output, used = run_within_memory(double, image, scale=2, tile=tile)
    assert torch.equal(output, double(image))
    assert used == tile


@pytest.mark.parametrize("start", [None, 4096, 100])
@pytest.mark.parametrize(
    "exhaust", [exhaust_cpu, pretend_cuda_is_full, pytest.param(exhaust_cuda, marks=pytest.mark.gpu)]
)
def test_the_tile_is_halved_until_it_fits(exhaust, start, caplog):
    image = torch.rand(1, 1, 150, 400)
    output, used = run_within_memory(with_room_for(130, exhaust), image, scale=2, tile=start)
    assert torch.equal(output, double(image))
    assert used == 50
    assert "tiles of 50 pixels" in caplog.text


def test_a_failed_attempt_is_freed_before_the_next():
    earlier = []

    def network(image):
        assert all(reference() is None for reference in earlier)
        activations = image.clone()
        earlier.append(weakref.ref(activations))
        return with_room_for(100, pretend_cuda_is_full)(activations)

    run_within_memory(network, torch.rand(1, 1, 8, 200), scale=2, tile=None)


def test_it_gives_up_at_the_smallest_tile():
    with pytest.raises(RunError, match="even in tiles of 16"):
        run_within_memory(with_room_for(0, exhaust_cpu), torch.rand(1, 1, 99, 99), scale=2, tile=None)


def test_other_errors_pass_through():
    with pytest.raises(RuntimeError, match="channels"):
        run_within_memory(RRDBNet(num_feat=2, num_block=0), torch.rand(1, 1, 40, 40), scale=4, tile=None)


@pytest.mark.parametrize("tile", [None, 16])
def test_a_wrong_scale_is_refused(tile):
    with pytest.raises(InputError, match="not a scale of 4"):
        run_within_memory(double, torch.rand(1, 1, 40, 40), scale=4, tile=tile)


def strips_of(network, image, scale, tile):
    def render(rows, columns):
        return network(image[..., rows, columns])[0]

    job = Enlargement(tuple(image.shape[-2:]), scale, image.shape[1], np.dtype(np.uint16), render)
    tiling = Tiling(job, tile, FOR_PICTURES)
    return list(tiling.joined(iter(Batches(0).run(list(tiling.tiles())))))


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
    with pytest.raises(InputError, match="not a scale of 2"):
        tiled(torch.clone, torch.rand(1, 1, 8, 8), 2, 16)
    with pytest.raises(InputError, match="does not have 3 channel"):
        tiled(lambda image: image[:, :1], torch.rand(1, 3, 8, 8), 1, 16)
    with pytest.raises(RunError, match="not finite"):
        tiled(lambda image: image / 0, torch.rand(1, 1, 8, 8), 1, 16)


@pytest.mark.parametrize(("channels", "tile"), [(64, 512), (1024, 384), (2048, 256), (8192, 128)])
def test_a_network_that_takes_more_memory_gets_smaller_tiles(channels, tile):
    network = nn.Sequential(nn.Conv2d(1, channels, 1), nn.Conv2d(channels, 1, 1))
    assert choose_tile(bytes_per_pixel(network, torch.zeros(1, 1, PROBE_SIDE, PROBE_SIDE))) == tile


def test_the_ensemble_is_the_mean_over_turns_and_flips():
    network, image = small_network("compact")[0], smooth_image(9, 14)
    outputs = [network(image.rot90(k, (2, 3))).rot90(-k, (2, 3)) for k in range(4)]
    outputs += [network(image.flip(3).rot90(k, (2, 3))).rot90(-k, (2, 3)).flip(3) for k in range(4)]
    torch.testing.assert_close(self_ensemble(network)(image), torch.stack(outputs).mean(0))
