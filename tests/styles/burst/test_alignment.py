"""Motion estimation, the network that uses it, and matching a misaligned ground truth."""

import cv2
import numpy as np
import pytest
import torch

from raysr.metrics.linear import linear_psnr
from raysr.metrics.registration import register
from raysr.networks.bayer import enlarge_first_frame
from raysr.networks.generators.burstnet import BurstNet, splat
from raysr.networks.motion import _search_shift, estimate_flow, pixel_grid
from tests.styles.burst.parts import ASTRONAUT, make_burst


def moved(image, flow):
    """By OpenCV: pixel p shows what `image` shows at p + flow."""
    x, y = (pixel_grid(flow) + flow).numpy()
    planes = [
        cv2.remap(plane, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT) for plane in image.numpy()
    ]
    return torch.from_numpy(np.stack(planes))


def flow_error(image, flow, **options):
    found = estimate_flow(moved(image, flow)[None], image[None], **options)[0]
    return (found - flow)[:, 16:-16, 16:-16].norm(dim=0).mean()


def test_a_shift_with_a_rotation_is_found():
    grey = ASTRONAUT[1:2, 30:250:2, 100:360:2]
    x, y = pixel_grid(grey)
    assert flow_error(grey, torch.stack((9.3 - 0.015 * y, -6.6 + 0.015 * x))) < 0.1


@pytest.mark.parametrize("shift", [(0, 0), (5, -2), (-5, 5), (1, -4)])
def test_the_search_finds_a_whole_shift_up_to_a_quarter_of_the_shorter_side(shift):
    scene, (x, y) = torch.rand(1, 40, 60, generator=torch.Generator().manual_seed(0)), shift
    pair = torch.stack((scene[:, 10 + y : 30 + y, 10 + x : 43 + x], scene[:, 10:30, 10:43]), dim=1)
    assert _search_shift(pair).tolist() == [[x, y]]


def test_local_motion_needs_the_local_steps():
    grey = ASTRONAUT[1:2, 256::2, 100:356:2]
    x, y = pixel_grid(grey)
    flow = torch.stack((2 + 1.5 * torch.sin(y / 16), 1.5 * torch.cos(x / 16)))
    assert flow_error(grey, flow) > 1
    assert flow_error(grey, flow, local=True) < 0.3


@pytest.mark.parametrize("level", [0.0, 0.5])
def test_a_blank_image_has_no_motion(level):
    blank = torch.full((1, 1, 40, 40), level)
    assert estimate_flow(blank, blank, local=True).abs().max() < 0.01


def test_splatting_shares_a_sample_among_four_cells_and_drops_what_leaves():
    samples, flows = torch.zeros(1, 2, 1, 2, 3), torch.zeros(1, 2, 2, 2, 3)
    samples[0, 0, 0, 0, 1] = 8
    flows[0, 0, :, 0, 1] = torch.tensor([0.125, 0.75])  # to x = 2.25, y = 1.5 on the finer grid
    samples[0, 1], flows[0, 1, 0], flows[0, 1, 1, 0] = 100, 50, -50
    expected = torch.zeros(4, 6)
    expected[1:3, 2:4] = torch.tensor([3.0, 1.0])
    assert torch.equal(splat(samples, flows, 2)[0, 0], expected)


@pytest.mark.parametrize(
    ("frames", "width", "scale", "size", "motion"),
    [
        (1, 1, 4, (1, 1), "affine"),
        (2, 5, 3, (1, 7), "local"),
        (14, 12, 2, (17, 9), "affine"),
        (3, 8, 1, (17, 19), "local"),
    ],
)
def test_any_number_of_frames_width_and_size(frames, width, scale, size, motion):
    network = BurstNet(scale, width, 1, 1, motion)
    output = network(torch.rand(2, frames, 4, *size))
    assert output.shape == (2, 3, size[0] * 2 * scale, size[1] * 2 * scale)
    output.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@torch.no_grad()
def test_frames_are_aligned_before_any_training(monkeypatch):
    made = make_burst(ASTRONAUT[:, :304, 100:404], frames=10, noise=False)
    torch.manual_seed(0)
    network, burst = BurstNet(4, 8, 1, 1), made["burst"][None]

    def psnr(output):
        return linear_psnr(output[0], made["hr"], 16)

    aligned = psnr(network(burst))
    assert aligned > psnr(network(burst[:, :1]))
    torch.testing.assert_close(network(burst[:, [0, *range(9, 0, -1)]]), network(burst))
    monkeypatch.setattr(
        "raysr.networks.generators.burstnet.estimate_flow",
        lambda image, *_, **__: image.repeat(1, 2, 1, 1) * 0,
    )
    assert psnr(network(burst)) < aligned - 5


@pytest.fixture(scope="module")
def scene():
    """What a phone saw, and a ground truth that is moved and has other colours."""
    made = make_burst(ASTRONAUT[:, :304, 100:404], frames=1, noise=False)
    x, y = pixel_grid(made["hr"])
    flow = torch.stack((5 + torch.sin(y / 50), 0.01 * x - 4))
    colours = torch.tensor([[1.3, 0.1, 0], [0.1, 0.8, 0], [0, -0.1, 1.4]])
    return (
        made["hr"][None],
        torch.einsum("ij,jhw->ihw", colours, moved(made["hr"], flow))[None],
        made["burst"],
    )


def matched_psnr(output, truth, first_frame):
    matched, valid = register(output, truth, first_frame)
    return linear_psnr(matched[0], truth[0], 16, valid[0])


def test_matching_forgives_the_other_cameras_place_and_colours_but_not_the_outputs_faults(scene):
    ideal, truth, first_frame = scene
    best = matched_psnr(ideal, truth, first_frame)
    assert linear_psnr(ideal[0], truth[0], 16) < 22
    assert best > 38
    assert matched_psnr(enlarge_first_frame(first_frame[None], 4), truth, first_frame) < best - 6
    assert matched_psnr(ideal * torch.tensor([1.5, 1, 1]).view(3, 1, 1), truth, first_frame) < best - 6


def test_what_only_the_ground_truth_shows_is_masked_and_the_rest_gives_gradients(scene):
    ideal, truth, first_frame = scene
    output, truth = ideal.clone().requires_grad_(), truth.clone()
    truth[:, 2, 96:128, 96:128] += 0.5
    matched, valid = register(output, truth, first_frame)
    assert not valid[..., 104:120, 104:120].any()
    assert not valid[..., -3:].any()  # moved in from outside
    assert valid.float().mean() > 0.85
    (matched * valid).sum().backward()
    assert (output.grad != 0).float().mean() > 0.85
