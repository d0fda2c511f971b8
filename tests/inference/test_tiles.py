import weakref

import pytest
import torch
from torch.nn import functional as F

from raysr.errors import InputError, RunError
from raysr.networks.generators.rrdbnet import RRDBNet
from raysr.networks.tiles import run_tiled, run_within_memory


def double(image):
    return F.interpolate(image, scale_factor=2)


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


@pytest.mark.parametrize("tile", [13, 32, 100])
@pytest.mark.parametrize("scale", [1, 2, 3])
def test_tiles_equal_the_whole_image(scale, tile):
    network, image = RRDBNet(scale=scale, num_feat=4, num_block=0), torch.rand(2, 3, 45, 63)
    tiled = run_tiled(network, image, scale=scale, tile=tile, overlap=20)
    torch.testing.assert_close(tiled, network(image), atol=1e-6, rtol=0)
    assert not tiled.requires_grad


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


@pytest.mark.parametrize(("tile", "overlap"), [(0, 8), (8, -1)])
def test_impossible_tiles_are_refused(tile, overlap):
    with pytest.raises(InputError, match="at least"):
        run_tiled(double, torch.rand(1, 1, 8, 8), scale=2, tile=tile, overlap=overlap)
