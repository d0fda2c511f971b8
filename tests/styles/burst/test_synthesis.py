import math

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from raysr.data.imageset import open_images
from raysr.data.stream import BatchStream
from raysr.networks.bayer import demosaic, enlarge_first_frame, flatten, pack
from raysr.styles.burst.data.camera import Camera, draw_camera, draw_noise_levels, to_sensor, to_srgb
from raysr.styles.burst.data.photos import TrainPhotos, ValPhotos
from raysr.styles.burst.data.synthesis import Synthesis, SynthesisConfig
from tests.styles.burst.parts import ASTRONAUT, make_burst

CPU = torch.device("cpu")
SMALL = Synthesis(SynthesisConfig(max_shift=4), frames=3, scale=4)


@pytest.mark.parametrize("seed", range(5))
def test_the_round_trip_returns_the_photograph(seed):
    camera, photo = draw_camera(np.random.default_rng(seed)), ASTRONAUT[:, ::2, ::2]
    linear = to_sensor(photo, camera)
    # Saturated: a highlight, or a colour that the sensor clips to zero.
    kept = (photo.mean(dim=0) < 0.97) & ((linear > 0) | (photo == 0)).all(dim=0)
    assert kept.float().mean() > 0.97
    assert (to_srgb(linear, camera) - photo)[:, kept].abs().max() < 0.1 / 255
    assert (linear - photo).abs().mean() > 0.1


def test_a_pixel_by_hand():
    camera = Camera(torch.tensor([[0.5, 0.5, 0], [0, 1, 0], [0, 0.25, 0.75]]), torch.tensor([2.5, 1.25, 2]))
    # 3x^2 - 2x^3 turns 0.25, 0.5 and 0.75 into these.
    photo = torch.tensor([[0.15625, 1.0], [0.5, 1.0], [0.84375, 1.0]])[:, None]
    red, green, blue = 0.25**2.2, 0.5**2.2, 0.75**2.2
    expected = [(red + green) / 2 / 2.5, green / 1.25, (green + 3 * blue) / 4 / 2]
    linear = to_sensor(photo, camera)
    assert linear[:, 0, 0].tolist() == pytest.approx(expected, abs=1e-6)
    assert linear[:, 0, 1].tolist() == pytest.approx([1, 1, 1], abs=1e-5)  # white is not dimmed


def test_cameras_and_noise_levels_follow_their_distributions():
    random = np.random.default_rng(0)
    cameras = [draw_camera(random) for _ in range(2000)]
    red, green, blue = torch.stack([camera.gains for camera in cameras]).T
    assert [*torch.std_mean(1 / green)] == pytest.approx([0.1, 0.8], abs=0.01)
    assert [*(red / green).aminmax(), *(blue / green).aminmax()] == pytest.approx(
        [1.9, 2.4, 1.5, 1.9], abs=0.01
    )
    assert cameras[0].rgb2cam.sum(dim=1).tolist() == pytest.approx([1, 1, 1])
    shot, read = np.log([draw_noise_levels(random) for _ in range(2000)]).T
    assert np.exp([shot.min(), shot.max()]) == pytest.approx([1e-4, 0.012], rel=0.02)
    assert np.polyfit(shot, read, 1) == pytest.approx([2.18, 1.2], abs=0.1)
    assert np.std(read - 2.18 * shot) == pytest.approx(0.26, abs=0.02)


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize("grey", [0.7, 0.9])
def test_the_measured_noise_variance_matches_the_model(position, grey):
    photo = torch.full((3, 260, 260), grey)
    settings = {"frames": 8, "scale": 1, "max_shift": 2, "max_rotation": 0, "position": position}
    noisy, clean = make_burst(photo, **settings), make_burst(photo, noise=False, **settings)
    shot, read = noisy["noise_levels"]
    measured = (noisy["burst"] - clean["burst"]).var(dim=(0, 2, 3))
    expected = shot * clean["burst"].mean(dim=(0, 2, 3)) + read
    assert (measured / expected).tolist() == pytest.approx([1] * 4, abs=0.02)


def test_read_noise_remains_where_there_is_no_shot_noise():
    draws = {key: value[None] for key, value in SMALL.draw(0, 0, 256, 256).items()}
    draws["noise_levels"] = torch.tensor([[0, 1e-4]])
    burst = SMALL.render(torch.full((1, 3, 264, 264), 0.7), draws)["burst"]
    assert burst[0, 0, 1].var().item() == pytest.approx(1e-4, rel=0.15)


@pytest.mark.parametrize("scale", [1, 2, 3, 4])
def test_frames_equal_opencvs_warp_shrink_and_mosaic(scale):
    photo = ASTRONAUT[:, 40:184, 120:312]
    made = make_burst(photo, scale=scale, frames=4, noise=False, max_rotation=5)
    linear = to_sensor(photo, Camera(made["rgb2cam"], made["gains"]))
    assert torch.equal(made["hr"], linear[:, 24:-24, 24:-24])
    truncated = (linear.permute(1, 2, 0).numpy() * 255).astype(np.uint8).astype(np.float32) / 255
    for frame, (x, y, angle) in zip(made["burst"], made["motion"].tolist(), strict=True):
        matrix = cv2.getRotationMatrix2D((95.5, 71.5), math.degrees(angle), 1) @ [
            [1, 0, x],
            [0, 1, y],
            [0, 0, 1],
        ]
        moved = cv2.warpAffine(truncated, matrix, (192, 144), flags=cv2.INTER_LINEAR)[24:-24, 24:-24]
        small = cv2.resize(moved, (144 // scale, 96 // scale), interpolation=cv2.INTER_LINEAR)
        planes = np.stack(
            [small[::2, ::2, 0], small[::2, 1::2, 1], small[1::2, ::2, 1], small[1::2, 1::2, 2]]
        )
        assert np.abs(frame.numpy() - planes).mean() < 3e-4  # OpenCV 4 rounds places to 1/32 pixel


def test_frame_0_is_centred_and_the_others_fill_their_range():
    motion = Synthesis(SynthesisConfig(), frames=500, scale=4).draw(0, 0, 8, 8)["motion"]
    assert motion[0].tolist() == [1.5, 1.5, 0]
    limits = [24, 24, math.radians(1)]
    assert motion.amax(dim=0).tolist() == pytest.approx(limits, rel=0.03)
    assert (-motion.amin(dim=0)).tolist() == pytest.approx(limits, rel=0.03)


def test_packing_and_demosaicing():
    planes = torch.arange(4.0).view(1, 4, 1, 1)
    assert flatten(planes).tolist() == [[[[0, 1], [2, 3]]]]
    assert torch.equal(pack(flatten(planes)), planes)
    mosaic = np.random.default_rng(0).integers(0, 60000, (12, 16), dtype=np.uint16)
    ours = demosaic(pack(torch.from_numpy(mosaic.astype(np.float32))[None, None]))[0].permute(1, 2, 0)
    theirs = cv2.cvtColor(mosaic, cv2.COLOR_BayerRGGB2RGB)
    assert np.abs(ours.numpy() - theirs)[1:-1, 1:-1].max() <= 0.5


def test_the_baseline_lines_up_with_the_ground_truth():
    smooth = torch.from_numpy(cv2.GaussianBlur(ASTRONAUT[0, :240, 100:340].numpy(), (0, 0), 4)).expand(
        3, -1, -1
    )
    made = make_burst(smooth, noise=False)
    baseline = enlarge_first_frame(made["burst"][None], 4)[0]
    errors = {
        (y, x): (baseline.roll((y, x), (1, 2)) - made["hr"])[:, 8:-8, 8:-8].square().mean()
        for y in (-1, 0, 1)
        for x in (-1, 0, 1)
    }
    assert min(errors, key=errors.get) == (0, 0)


def photos(seed=0):
    return TrainPhotos(open_images("builtin:photos/train"), SMALL, patch=32, seed=seed)


def test_a_sample_depends_on_the_seed_and_its_position_alone():
    (whole,) = next(BatchStream(photos(), batch_size=6, position=12))
    torch.manual_seed(1)
    shares = [
        next(BatchStream(photos(), batch_size=6, position=12, world_size=3, rank=rank, accumulate=2))
        for rank in range(3)
    ]
    for key in ("burst", "hr"):
        assert torch.equal(torch.cat([part[key] for share in shares for part in share]), whole[key])
    assert whole["burst"].shape == (6, 3, 4, 4, 4)
    mine, other = photos().batch(range(22)), photos(seed=1).batch(range(22))
    for key in ("photo", "rgb2cam", "gains", "motion", "noise", "noise_levels"):
        assert len(torch.cat([mine[key], other[key]]).unique(dim=0)) == 44


@pytest.mark.gpu
def test_a_gpu_makes_the_same_bursts():
    (here,), (there,) = (
        next(BatchStream(photos(), batch_size=8, device=device)) for device in ("cpu", "cuda")
    )
    assert there["burst"].is_cuda
    assert (there["burst"].cpu() - here["burst"]).abs().mean() < 1e-5


def test_validation_bursts_are_fixed_by_their_index_whatever_the_frame_count():
    def load(index, frames=3):
        synthesis = Synthesis(SynthesisConfig(), frames, 4)
        return ValPhotos(open_images("builtin:photos/val"), synthesis, patch=None).load(index, CPU)

    first, second = load(0), load(1)
    assert (first.name, first.hr.shape) == ("chelsea", (3, 248, 400))  # of 451x300
    assert torch.equal(load(0).burst, first.burst)
    assert torch.equal(load(0, frames=1).burst, first.burst[:1])
    assert not torch.equal(first.camera.gains, second.camera.gains)


def test_a_small_photograph_is_enlarged(tmp_path):
    Image.new("RGB", (13, 21), (200, 120, 90)).save(tmp_path / "small.png")
    crops = TrainPhotos(open_images(tmp_path), SMALL, patch=32, seed=0).batch(range(4))["photo"]
    assert torch.equal(crops, torch.tensor([200, 120, 90]).byte().view(3, 1, 1).expand(4, 3, 40, 40))
    assert ValPhotos(open_images(tmp_path), SMALL, patch=64).load(0, CPU).hr.shape == (3, 64, 64)
