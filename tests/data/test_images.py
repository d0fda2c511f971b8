import io
import pickle
import struct
import zlib

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageCms, ImageOps

from raysr.data.images.codec import encode_png, read_image, to_float
from raysr.errors import InputError

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8)
DEEP = np.random.default_rng(0).integers(0, 65536, (6, 8, 4), dtype=np.uint16)


def deep_png(pixels, size=None, **chunks):
    """A 16-bit PNG written from the specification, since Pillow cannot."""
    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", *(size or (width, height)), 16, (0, 4, 2, 6)[channels - 1], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    encoded = b"\x89PNG\r\n\x1a\n"
    for name, body in {"IHDR": header, **chunks, "IDAT": rows, "IEND": b""}.items():
        chunk = name.encode() + body
        encoded += struct.pack(">I", len(body)) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return encoded


def over_white(pixels):
    white = np.iinfo(pixels.dtype).max
    alpha = pixels[..., -1:] / white
    return np.rint(pixels[..., :-1] * alpha + white * (1 - alpha))


def exif_with(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("name", ["a.png", "ü [1] 写真.PNG", "a.Bmp", "a.tif", "a.TIFF", "a.webp"])
def test_lossless_formats(tmp_path, name):
    Image.fromarray(RGB).save(tmp_path / name, lossless=True)
    pixels = read_image(tmp_path / name)
    assert pixels.dtype == np.uint8
    assert np.array_equal(pixels, RGB)


@pytest.mark.parametrize(
    ("mode", "colour", "name", "expected"),
    [
        ("RGB", (200, 30, 90), "a.JPG", (200, 30, 90)),
        ("CMYK", (255, 0, 55, 0), "a.jpg", (0, 255, 200)),
        ("CMYK", (255, 0, 55, 0), "a.tif", (0, 255, 200)),
        ("L", 77, "a.png", (77, 77, 77)),
        ("1", 1, "a.png", (255, 255, 255)),
        ("P", (9, 99, 199), "a.png", (9, 99, 199)),
        ("LA", (0, 51), "a.png", (204, 204, 204)),
    ],
)
def test_colour_modes(tmp_path, mode, colour, name, expected):
    Image.new(mode, (8, 8), colour).save(tmp_path / name)
    assert np.abs(read_image(tmp_path / name) - np.array(expected)).max() <= (2 if "j" in name.lower() else 0)


def test_alpha_and_transparent_palette_entries_lie_over_white(tmp_path):
    rgba = (DEEP >> 8).astype(np.uint8)
    Image.fromarray(rgba).save(tmp_path / "a.png")
    assert np.array_equal(read_image(tmp_path / "a.png"), over_white(rgba))
    Image.new("P", (2, 2), (9, 99, 199)).save(tmp_path / "p.png", transparency=0)
    assert (read_image(tmp_path / "p.png") == 255).all()


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_16_bit_png(tmp_path, channels):
    pixels = DEEP[..., :channels]
    (tmp_path / "ü.png").write_bytes(deep_png(pixels))
    read = read_image(tmp_path / "ü.png")
    assert (read.dtype, read.shape) == (np.uint16, (6, 8, 3))
    assert (read == (pixels if channels % 2 else over_white(pixels))).all()


@pytest.mark.parametrize("channels", [1, 3])
def test_16_bit_png_with_a_transparent_colour(tmp_path, channels):
    pixels = DEEP[..., :channels].copy()
    (tmp_path / "a.png").write_bytes(deep_png(pixels, tRNS=pixels[0, 0].astype(">u2").tobytes()))
    pixels[0, 0] = 65535
    assert np.array_equal(read_image(tmp_path / "a.png", channels), pixels)


@pytest.mark.parametrize(
    ("pixels", "options", "expected"),
    [
        (DEEP[..., 0], {}, DEEP[..., :1]),
        (DEEP[..., 0], {"byteorder": ">"}, DEEP[..., :1]),
        (DEEP[..., 0], {"photometric": "miniswhite"}, 65535 - DEEP[..., :1]),
        (DEEP[..., :3], {"photometric": "rgb", "compression": "zlib"}, DEEP[..., :3]),
        (DEEP[..., :3], {"photometric": "rgb", "byteorder": ">"}, DEEP[..., :3]),
        (DEEP, {"photometric": "rgb", "extrasamples": ["unassalpha"]}, over_white(DEEP)),
        (DEEP, {"photometric": "rgb", "extrasamples": ["unspecified"]}, DEEP[..., :3]),
        (np.full_like(DEEP, 999), {"photometric": "rgb", "extrasamples": ["assocalpha"]}, 65535),
    ],
)
def test_16_bit_tiff(tmp_path, pixels, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    read = read_image(tmp_path / "a.tif")
    assert (read.dtype, read.shape) == (np.uint16, (6, 8, 3))
    assert (read == expected).all()


def test_planar_16_bit_tiff_is_refused_rather_than_scrambled(tmp_path):
    planes = DEEP[..., :3].transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="rgb", planarconfig="separate")
    with pytest.raises(InputError, match="save it interleaved"):
        read_image(tmp_path / "a.tif")


def test_cmyk_with_a_leftover_rgb_profile(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.new("CMYK", (2, 2), (255, 0, 55, 0)).save(tmp_path / "a.tif", icc_profile=profile)
    assert (read_image(tmp_path / "a.tif") == (0, 255, 200)).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, orientation):
    exif = exif_with(orientation)
    for name in ("a.png", "a.jpg", "a.webp", "a.tif"):
        Image.fromarray(RGB).save(tmp_path / name, exif=exif, lossless=True)
    with Image.open(tmp_path / "a.jpg") as jpeg:
        assert np.array_equal(read_image(tmp_path / "a.jpg"), ImageOps.exif_transpose(jpeg))
    with Image.open(tmp_path / "a.png") as png:
        upright = np.asarray(ImageOps.exif_transpose(png))
    for name in ("a.png", "a.webp", "a.tif"):
        assert np.array_equal(read_image(tmp_path / name), upright), name

    deep = RGB.astype(np.uint16) * 257
    (tmp_path / "b.png").write_bytes(deep_png(deep, eXIf=exif.tobytes()[6:]))
    tifffile.imwrite(tmp_path / "b.tif", deep, photometric="rgb", extratags=[(274, "H", 1, orientation)])
    for name in ("b.png", "b.tif"):
        assert np.array_equal(read_image(tmp_path / name), upright.astype(np.uint16) * 257), name


def test_one_channel_is_luma(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    expected = np.asarray(Image.fromarray(RGB).convert("L"), dtype=int)[..., None]
    grey = read_image(tmp_path / "a.png", channels=1)
    assert grey.shape == expected.shape
    assert np.abs(grey - expected).max() <= 1


def encoded(image, kind):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, kind)
    return buffer.getvalue()


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "is empty"),
        (b"<html>", "not a readable"),
        (encoded(RGB, "PNG")[:-40], "truncated"),
        (encoded(np.tile(RGB, (8, 8, 1)), "JPEG")[:-200], "truncated"),
        (deep_png(DEEP)[:-100], "truncated"),
        (deep_png(DEEP, size=(13_000, 13_000)), "more than 160,000,000 pixels"),
        (deep_png(DEEP, size=(100_000, 100_000)), "more than 160,000,000 pixels"),
        (encoded(np.ones((4, 4), np.float32), "TIFF"), "floating-point"),
        (None, "cannot be opened"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named_with_the_reason(tmp_path, content, reason):
    if content is not None:
        (tmp_path / "bad.png").write_bytes(content)
    with pytest.raises(InputError, match=rf"bad\.png: .*{reason}") as raised:
        read_image(tmp_path / "bad.png")
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_floats_are_scaled_by_type_not_by_the_brightest_pixel():
    assert to_float(np.full((1, 2, 3), 51, np.uint8)).equal(torch.full((3, 1, 2), 0.2))
    assert to_float(np.full((1, 2, 1), 51, np.uint16)).equal(torch.full((1, 1, 2), 51 / 65535))


@pytest.mark.parametrize("channels", [1, 3])
def test_png_round_trip(channels):
    pixels = RGB[..., :channels]
    assert np.array_equal(np.atleast_3d(Image.open(io.BytesIO(encode_png(to_float(pixels))))), pixels)


def test_png_clamps():
    png = encode_png(torch.tensor([[[-1.0, 0.499, 2.0]]]))
    assert np.asarray(Image.open(io.BytesIO(png))).tolist() == [[0, 127, 255]]
