"""`raysr upscale` on DNG files, which are made here from a photograph without raysr's own camera model."""

import sys

import cv2
import numpy as np
import pytest
import tifffile
import torch
from skimage import data

from raysr.records.card import ModelCard
from raysr.styles.burst.config import BurstGeneratorConfig
from raysr.weights.files import encode_weights

rawpy = pytest.importorskip("rawpy")

PHOTO = data.astronaut() / 255 * 0.9
SCALE = 2
XYZ_TO_CAMERA = np.array([[0.6722, -0.0635, -0.0963], [-0.4287, 1.2460, 0.2028], [-0.0908, 0.2162, 0.5668]])
SRGB_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
NEUTRAL = np.array([0.5, 1.0, 0.625])
BLACK, WHITE = np.array([[250, 300], [350, 400]]), 4000
# What a file stores for each EXIF orientation, given the upright picture.
STORED = {1: lambda a: a, 3: lambda a: a[::-1, ::-1], 6: np.rot90, 8: lambda a: np.rot90(a, -1)}


def rationals(values):
    return [part for value in np.ravel(values) for part in (round(value * 10000), 10000)]


def write_dng(file, sensor, order, orientation=1, more_tags=()):
    """`sensor` is upright HWC, in the camera's linear colours."""
    sensor = STORED[orientation](sensor)
    height, width = sensor.shape[:2]
    pattern = np.array(["RGB".index(letter) for letter in order]).reshape(2, 2)
    colour, black = (np.tile(each, (height, width))[:height, :width] for each in (pattern, BLACK))
    mosaic = np.take_along_axis(sensor, colour[..., None], 2)[..., 0].clip(0, 1) * (WHITE - black) + black
    tags = [
        (274, "H", 1, orientation),
        (33421, "H", 2, (2, 2)),  # CFARepeatPatternDim
        (33422, "B", 4, bytes(pattern.ravel().tolist())),  # CFAPattern
        (50706, "B", 4, b"\1\4\0\0"),  # DNGVersion
        (50708, "s", 0, "Test camera"),  # UniqueCameraModel
        (50713, "H", 2, (2, 2)),  # BlackLevelRepeatDim
        (50714, "H", 4, BLACK.ravel().tolist()),
        (50717, "H", 1, WHITE),
        (50721, "2i", 9, rationals(XYZ_TO_CAMERA)),  # ColorMatrix1
        (50728, "2I", 3, rationals(NEUTRAL)),  # AsShotNeutral
        (50778, "H", 1, 21),  # CalibrationIlluminant1: D65
        *more_tags,
    ]
    file.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(file, mosaic.round().astype(np.uint16), photometric="cfa", extratags=tags, metadata=None)


def write_burst(
    folder, order="RGGB", *, frames=6, side=(96, 128), reach=6, noise=0.01, orientation=1, gain=1
):
    """Gives the part of the photograph that the first frame shows."""
    matrix = XYZ_TO_CAMERA @ SRGB_TO_XYZ
    linear = (0.5 - np.sin(np.arcsin(1 - 2 * PHOTO) / 3)) ** 2.2  # the tone curve and gamma, undone
    scene = linear @ (matrix / matrix.sum(axis=1, keepdims=True)).T * NEUTRAL * gain
    random = np.random.default_rng(0)
    for index in range(frames):
        top, left = 32 + (random.integers(-reach, reach + 1, 2) if index else np.zeros(2, int))
        seen = scene[top : top + side[0] : SCALE, left : left + side[1] : SCALE]
        write_dng(
            folder / f"IMG_{index + 8}.DNG", seen + random.normal(0, noise, seen.shape), order, orientation
        )
    return PHOTO[32 : 32 + side[0], 32 : 32 + side[1]]


def read(file):
    return cv2.imread(str(file), cv2.IMREAD_UNCHANGED)[..., ::-1] / 65535


def psnr(picture, truth):
    return -10 * np.log10(np.square(picture - truth).mean())


@pytest.fixture
def upscale(raysr_command, tmp_path):
    """With an untrained network, which aligns and merges the frames and adds nothing."""
    torch.manual_seed(0)
    section = BurstGeneratorConfig(type="burstnet", num_feat=4, num_group=1, num_block=1)
    description = {"style": "burst", "network": section.describe(scale=SCALE), "scale": SCALE, "frames": 6}
    content = encode_weights(section.create(scale=SCALE).state_dict(), ModelCard(**description))
    (tmp_path / "burst.safetensors").write_bytes(content)
    return lambda *arguments, **options: raysr_command("upscale", "burst.safetensors", *arguments, **options)


@pytest.mark.parametrize(
    ("order", "orientation"), [("RGGB", 1), ("BGGR", 3), ("GRBG", 6), ("GBRG", 8), ("BGGR", 1)]
)
def test_a_burst_beats_its_first_frame(upscale, tmp_path, order, orientation):
    truth = write_burst(tmp_path / "in/all", order, orientation=orientation)
    write_burst(tmp_path / "in/first", order, orientation=orientation, frames=1)
    (tmp_path / "in/all/IMG_8.JPG").touch()
    assert "gets 1 of a burst's 1" in upscale("in", "out").err
    merged, alone = read("out/all.png"), read("out/first.png")
    assert psnr(merged, truth) > psnr(alone, truth) + 2
    assert np.abs((merged - truth).mean(axis=(0, 1))).max() < 0.01
    nearby = [
        psnr(np.roll(merged, (y, x), (0, 1))[4:-4, 4:-4], truth[4:-4, 4:-4])
        for y in (-1, 0, 1)
        for x in (-1, 0, 1)
    ]
    assert np.argmax(nearby) == 4


def test_the_thumbnail_of_a_raw_file_is_not_taken_for_its_picture(raysr_command, tmp_path):
    with tifffile.TiffWriter(tmp_path / "shot.DNG") as file:  # as cameras lay it out
        file.write(np.zeros((12, 16, 3), np.uint8), subfiletype=1, subifds=1)
        file.write(np.zeros((96, 128), np.uint16), photometric="cfa")
    assert (
        "RAW file" in raysr_command("upscale", "bicubic", "shot.DNG", "out.png", "--scale", 2, status=2).err
    )


def test_tiles_follow_a_shaky_hand(upscale, tmp_path):
    truth = write_burst(tmp_path / "in", "GBRG", side=(64, 448), reach=6, frames=4)
    upscale("in", "whole.png")
    upscale("in", "tiled.png", "--tile", 16)
    assert psnr(read("tiled.png"), truth) > psnr(read("whole.png"), truth) - 0.2


def test_what_is_no_burst_is_said(upscale, tmp_path, monkeypatch):
    write_burst(tmp_path / "in", frames=2)
    write_burst(tmp_path / "darker", frames=1, gain=0.5)
    write_burst(tmp_path / "turned", frames=1, orientation=6)
    (tmp_path / "darker/IMG_8.DNG").rename("in/IMG_10.DNG")
    assert "IMG_10.DNG and IMG_8.DNG differ in brightness" in upscale("in", "out.png", status=2).err
    (tmp_path / "turned/IMG_8.DNG").replace("in/IMG_10.DNG")
    assert "differ in size, orientation" in upscale("in", "out.png", status=2).err
    (tmp_path / "in/IMG_10.DNG").write_bytes((tmp_path / "in/IMG_8.DNG").read_bytes()[:2000])
    assert "IMG_10.DNG is damaged" in upscale("in", "out.png", status=2).err
    monkeypatch.setitem(sys.modules, "rawpy", None)
    assert "raysr[raw]" in upscale("in", "out.png", status=2).err
