"""`raysr upscale` keeps what says how a picture is shown, and all of a TIFF's pages."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageSequence, PngImagePlugin

from tests.models.test_upscaling import doubled, random_pixels, save_nearest

LINEAR = {b"gAMA": struct.pack(">I", 100000)}
PQ = {b"cICP": bytes((9, 16, 0, 1)), b"cLLI": struct.pack(">II", 10_000_000, 4_000_000)}
P3 = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
# The colour that is (180, 100, 60) in each space, converted to sRGB by the spaces' matrices and curves.
ORANGE, LINEAR_IN_SRGB, P3_IN_SRGB, ADOBE_IN_SRGB = (
    (180, 100, 60),
    (219, 168, 133),
    (193, 95, 49),
    (203, 100, 55),
)


@pytest.fixture
def upscale(raysr_command, tmp_path):
    save_nearest(tmp_path / "nearest.safetensors")
    return lambda *arguments, **options: raysr_command(
        "upscale", "nearest.safetensors", *arguments, **options
    )


def chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def save_png(name, chunks, image=None, **options):
    (image or Image.new("RGB", (16, 16), ORANGE)).save(name, **options)
    content, after_header = Path(name).read_bytes(), 33
    added = b"".join(chunk(*each) for each in chunks.items())
    Path(name).write_bytes(content[:after_header] + added + content[after_header:])


def chunks_of(name):
    with Path(name).open("rb") as file:
        file.seek(8)
        stream, found = PngImagePlugin.ChunkStream(file), {}
        while b"IDAT" not in found:
            kind, _, length = stream.read()
            found[kind] = file.read(length)
            stream.crc(kind, found[kind])
    return found


def shown(name):
    """The first pixel in sRGB, by LittleCMS."""
    with Image.open(name) as image:
        if profile := image.info.get("icc_profile"):
            screen = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB")
        return image.convert("RGB").getpixel((0, 0))


@pytest.mark.parametrize("chunks", [LINEAR | {b"cHRM": P3}, PQ, {b"sRGB": b"\1"}])
def test_a_png_keeps_its_colour_chunks_alone_and_in_a_folder(upscale, chunks):
    Path("in").mkdir()
    save_png("in/a.png", chunks | {b"tEXt": b"Author\0Private"})
    save_png("in/b.png", {})  # the same pixels
    upscale("in/a.png", "alone.png")
    upscale("in", "out")
    for name, expected in (("alone.png", chunks), ("out/a.png", chunks), ("out/b.png", {})):
        assert {kind: each for kind, each in chunks_of(name).items() if kind[:1] != b"I"} == expected


@pytest.mark.parametrize("out", ["b.jpg", "b.tif", "b.webp"])
@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        (LINEAR, LINEAR_IN_SRGB),
        ({b"cICP": bytes((12, 13, 0, 1))} | LINEAR, P3_IN_SRGB),
        ({b"cHRM": P3}, P3_IN_SRGB),
        ({b"sRGB": b"\0"} | LINEAR, ORANGE),
        ({b"cHRM": bytes(32), b"gAMA": bytes(4)}, ORANGE),
    ],
)
def test_other_formats_show_the_same_colours(upscale, chunks, expected, out):
    save_png("a.png", chunks)
    upscale("a.png", out)
    assert shown(out) == pytest.approx(expected, abs=2)


def test_grey_keeps_its_tone_through_every_format(upscale):
    save_png("a.png", LINEAR, Image.new("L", (8, 8), ORANGE[0]))
    for source, out in (("a.png", "b.jpg"), ("a.png", "b.webp"), ("b.jpg", "c.webp"), ("b.jpg", "c.png")):
        upscale(source, out)
        assert shown(out) == pytest.approx([LINEAR_IN_SRGB[0]] * 3, abs=2)


def test_hdr_is_not_written_where_it_would_look_pale(upscale):
    save_png("a.png", PQ)
    assert "Write a .png" in upscale("a.png", "b.jpg", status=2).err
    assert not Path("b.jpg").exists()


def test_colours_that_a_camera_or_an_avif_names_without_a_profile(upscale):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.IFD.Interop: {ExifTags.Interop.InteropIndex: "R03"}}
    Image.new("RGB", (16, 16), ORANGE).save("a.jpg", exif=exif, quality=100)
    upscale("a.jpg", "b.tif")
    assert shown("b.tif") == pytest.approx(ADOBE_IN_SRGB, abs=2)
    Image.new("RGB", (16, 16), ORANGE).save(avif := io.BytesIO(), "AVIF")
    Path("a.avif").write_bytes(avif.getvalue().replace(b"nclx\0\1\0\x0d", b"nclx\0\x09\0\x10"))
    upscale("a.avif", "b.png")
    assert chunks_of("b.png")[b"cICP"] == PQ[b"cICP"]


@pytest.mark.parametrize(
    ("source", "out"), [("a.png", "b.jpg"), ("a.jpg", "b.tif"), ("a.tif", "b.png"), ("a.bmp", "b.webp")]
)
def test_a_scan_keeps_its_size_on_paper(upscale, source, out):
    Image.new("RGB", (20, 10)).save(source, dpi=(204, 98))
    upscale(source, out, "--scale", 3)
    with Image.open(out) as image:
        dpi = image.info.get("dpi") or [float(image.getexif()[tag]) for tag in (282, 283)]
    assert dpi == pytest.approx((612, 294), abs=0.1)


@pytest.mark.parametrize("source", ["a.png", "a.jpg", "a.tif"])
def test_a_turn_exchanges_the_densities_and_none_is_made_up(upscale, source):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (20, 10)).save(source, exif=exif, dpi=(200, 100))
    upscale(source, "turned.png")
    assert Image.open("turned.png").info["dpi"] == pytest.approx((200, 400), abs=0.1)
    Image.new("RGB", (20, 10)).save(source, exif=exif)
    upscale(source, "plain.png")
    assert b"pHYs" not in chunks_of("plain.png")


def test_pixels_that_are_not_square_stay_so(upscale):
    save_png("a.png", {b"pHYs": struct.pack(">IIB", 2, 1, 0)})
    for source, out in (("a.png", "b.jpg"), ("b.jpg", "c.tif"), ("c.tif", "d.png")):
        upscale(source, out)
    assert Image.open("d.png").info["aspect"] == (2, 1)


@pytest.mark.parametrize("remote", [False, True])
def test_every_page_of_a_tiff_is_enlarged(upscale, tmp_path, remote):
    pages = [random_pixels(3), random_pixels(3, np.uint16, (5, 6)), random_pixels(1, size=(14, 9))]
    Path("in").mkdir()
    with tifffile.TiffWriter("in/book.tiff") as book:
        book.write(pages[0][::2, ::2], subfiletype=1)  # a preview
        book.write(pages[0], resolution=(300, 300))
        book.write(pages[1], resolution=(100, 100))
        book.write(pages[2], subfiletype=1)  # it is no smaller than the others, so it is no preview
    tifffile.imwrite("in/single.tif", pages[0])
    upscale((tmp_path / "in").as_uri() if remote else "in", "out")
    assert sorted(file.name for file in Path("out").iterdir()) == ["book.tiff", "single.png"]
    with tifffile.TiffFile("out/book.tiff") as book:
        for page, expected in zip(book.pages, pages, strict=True):
            assert page.dtype == expected.dtype and np.array_equal(page.asarray(), doubled(expected))
    with Image.open("out/book.tiff") as book:
        assert [page.tag_v2[282] for page in ImageSequence.Iterator(book)] == [600, 200, 1]
    assert "Write a .tif" in upscale("in/book.tiff", "book.png", status=2).err


def test_a_stack_that_lists_one_page_is_refused(upscale):
    tifffile.imwrite("stack.tif", np.zeros((5, 8, 8), np.uint8), imagej=True, truncate=True)
    assert "ImageJ stack" in upscale("stack.tif", "out.tif", status=2).err
