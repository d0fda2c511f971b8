"""`raysr upscale` on GIFs and on animated PNGs and WebPs."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import GifImagePlugin, Image, ImageSequence

from raysr.data.images.icc import display_profile
from tests.models.test_appearance import (
    LINEAR,
    LINEAR_IN_SRGB,
    ORANGE,
    chunk,
    chunks_of,
    save_png,
    shown,
)
from tests.models.test_upscaling import doubled, save_nearest

av = pytest.importorskip("av")

PALETTE = (0, 255, 0, 220, 30, 30, 0, 0, 200)


@pytest.fixture
def upscale(raysr_command, tmp_path):
    save_nearest(tmp_path / "nearest.safetensors")
    return lambda *arguments, **options: raysr_command(
        "upscale", "nearest.safetensors", *arguments, **options
    )


def by_ffmpeg(name, form="rgba"):
    with av.open(name) as container:
        return np.stack([frame.to_ndarray(format=form) for frame in container.decode(video=0)])


def by_pillow(name):
    with Image.open(name) as image:
        return np.stack([np.asarray(frame.convert("RGBA")) for frame in ImageSequence.Iterator(image)])


def indexed(indices):
    image = Image.fromarray(np.asarray(indices, np.uint8))
    image.putpalette(PALETTE)
    return image


def write_apng(name, frames):
    """Each frame is its 16-bit RGBA pixels, its left edge, and how it is disposed of and blended."""
    height, width, _ = frames[0][0].shape
    parts = [chunk(b"IHDR", struct.pack(">II5B", width, height, 16, 6, 0, 0, 0))]
    parts.append(chunk(b"acTL", struct.pack(">II", len(frames), 0)))
    for index, (pixels, left, *ways) in enumerate(frames):
        control = (max(2 * index - 1, 0), pixels.shape[1], len(pixels), left, 0, 1, 10, *ways)
        rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
        parts.append(chunk(b"fcTL", struct.pack(">5I2H2B", *control)))
        parts.append(chunk(b"fdAT", struct.pack(">I", 2 * index) + rows) if index else chunk(b"IDAT", rows))
    Path(name).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts) + chunk(b"IEND", b""))


@pytest.mark.parametrize("out", ["out.png", "out.gif", "out.webp"])
def test_a_palette_animation_keeps_its_colours_where_only_a_part_moves(upscale, out):
    frames = np.ones((3, 24, 48), np.uint8)
    frames[0, 8:16, 8:16], frames[1, 8:16, 24:32], frames[2, 16:, 40:] = 2, 0, 2
    first, *rest = map(indexed, frames)
    first.save("in.png", save_all=True, append_images=rest, duration=200, default_image=False)
    upscale("in.png", out)
    expected = np.reshape(PALETTE, (3, 3))[frames[:, 4::8, 4::8]]
    for read in (by_pillow,) if out == "out.webp" else (by_pillow, by_ffmpeg):
        np.testing.assert_allclose(read(out)[:, 8::16, 8::16, :3], expected, atol=4 * (out == "out.webp"))


@pytest.mark.parametrize("out", ["out.png", "out.gif", "out.webp"])
def test_an_opaque_frame_leaves_no_ghost(upscale, out):
    whole, square = indexed(np.ones((24, 48))), indexed(np.full((12, 12), 2))
    options = {"duration": 200, "disposal": 2, "include_color_table": True}
    frames = [(whole, (0, 0), {"disposal": 1}), (whole, (0, 0), {"transparency": 0})]
    frames += [(square, (left, 6), {"transparency": 0}) for left in (6, 30)]
    parts = (b"".join(GifImagePlugin.getdata(image, place, **options | own)) for image, place, own in frames)
    Path("in.gif").write_bytes(b"GIF89a" + struct.pack("<2H3B", 48, 24, 0, 0, 0) + b"".join(parts) + b";")
    upscale("in.gif", out)
    for read in (by_pillow,) if out == "out.webp" else (by_pillow, by_ffmpeg):
        visible = (read(out)[..., 3] > 127).mean(axis=(1, 2))
        assert visible == pytest.approx([1, 1, 0.125, 0.125], abs=0.005)


def test_what_no_frame_of_a_webp_covers_is_transparent(upscale):
    frames = np.zeros((2, 16, 32, 4), np.uint8)
    frames[0, :, :16], frames[1, :, 16:] = (200, 0, 0, 255), (0, 0, 200, 255)
    first, second = map(Image.fromarray, frames)
    first.save("in.webp", save_all=True, append_images=[second], lossless=True)
    content = bytearray(Path("in.webp").read_bytes())
    content[20] &= ~0x10  # libwebp leaves out the flag for alpha where each frame's rectangle is opaque
    Path("in.webp").write_bytes(content)
    upscale("in.webp", "out.png")
    assert by_ffmpeg("out.png")[:, 16, 16::32, 3].tolist() == [[255, 0], [0, 255]]


def test_a_pngs_frames_are_blended_and_disposed_of_in_16_bits(upscale):
    def flat(width, *colour):
        return np.full((8, width, 4), colour)

    red, faint_blue = (60001, 0, 0, 65535), (0, 0, 50000, 13107)
    frames = [(flat(32, *red), 0, 0, 0), (flat(16, *faint_blue), 0, 2, 1), (flat(16, *red), 16, 1, 0)]
    write_apng("in.png", [*frames, (flat(16, *faint_blue), 16, 0, 1)])
    upscale("in.png", "out.png")
    expected = [[red, red], [(48001, 0, 10000, 65535), red], [red, red], [red, faint_blue]]
    np.testing.assert_allclose(by_ffmpeg("out.png", "rgba64le")[:, 8, 16::32], expected, atol=1)
    Path("cut.png").write_bytes(Path("in.png").read_bytes().rpartition(b"fcTL")[0][:-4])
    assert "frames are missing" in upscale("cut.png", "never.png", status=2).err


def test_a_still_for_programs_that_do_not_animate_is_no_frame(upscale):
    still, *frames = (indexed(np.full((4, 4), index)).convert("RGB") for index in range(3))
    still.save("in.png", save_all=True, append_images=frames, default_image=True)
    upscale("in.png", "out.png")
    assert np.array_equal(by_ffmpeg("out.png", "rgb24"), [doubled(frame) for frame in frames])


@pytest.mark.parametrize("out", ["out.png", "out.gif", "out.webp"])
@pytest.mark.parametrize("source", ["in.webp", "in.png", "in.gif"])
def test_an_animation_is_shown_in_the_same_colours(upscale, source, out):
    profile = display_profile((0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06), [1], grey=False)
    first, frames = Image.new("RGB", (16, 16), ORANGE), {"append_images": [Image.new("RGB", (16, 16))]}
    if source == "in.png":
        save_png(source, LINEAR, first, save_all=True, **frames)
    else:
        first.save(source, save_all=True, icc_profile=profile, lossless=True, **frames)
    if source == "in.gif":
        pieces = (profile[start : start + 255] for start in range(0, len(profile), 255))
        extension = b"!\xff\x0bICCRGBG1012" + b"".join(bytes([len(each)]) + each for each in pieces) + b"\0"
        content = Path(source).read_bytes()
        end = 13 + (3 << (content[10] & 7) + 1)  # of the palette
        Path(source).write_bytes(content[:end] + extension + content[end:])
    upscale(source, out)
    if (source, out) == ("in.png", "out.png"):
        assert chunks_of(out)[b"gAMA"] == LINEAR[b"gAMA"] and shown(out) == ORANGE
    else:
        assert shown(out) == pytest.approx(LINEAR_IN_SRGB, abs=3)
