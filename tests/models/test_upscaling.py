import shutil
import struct
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageCms, ImageOps
from torch import nn

from raysr.data.images.codec import read_picture, to_float
from raysr.data.images.resize import resize_bicubic
from raysr.networks.catalog import GeneratorConfig
from raysr.records.card import ModelCard
from raysr.styles.burst.config import BurstGeneratorConfig
from raysr.styles.burst.data.camera import Camera, to_srgb
from raysr.weights.files import encode_weights
from tests.networks.small import save_small, small_network, smooth_image
from tests.styles.burst.parts import write_burstsr, write_synthetic_burst


def random_pixels(channels, dtype=np.uint8, size=(9, 14)):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (*size, channels), dtype).squeeze()


def doubled(pixels):
    return np.asarray(pixels).repeat(2, axis=0).repeat(2, axis=1)


def save_nearest(file, channels=3):
    """An untrained `compact` repeats each pixel, so its output is known without running it."""
    save_small(file, "compact", channels=channels, init="skip")


@pytest.fixture
def upscale(raysr_command, tmp_path):
    save_nearest(tmp_path / "nearest.safetensors")
    (tmp_path / "in").mkdir()
    return lambda *arguments, **options: raysr_command(
        "upscale", "nearest.safetensors", *arguments, **options
    )


@pytest.mark.parametrize("options", [(), ("--tile", 16)])
def test_the_output_is_the_networks_on_the_whole_image(raysr_command, tmp_path, options):
    network = small_network("compact", 3)[0]
    torch.save({"params": network.state_dict()}, tmp_path / "foreign.pth")
    levels = (smooth_image(117, 131) * 255).round()
    Image.fromarray(levels[0].permute(1, 2, 0).byte().numpy()).save("a.png")
    raysr_command("upscale", "foreign.pth", "a.png", "b.png", *options)
    expected = network(levels / 255)[0].clamp(0, 1).permute(1, 2, 0).numpy() * 255
    assert np.abs(np.asarray(Image.open("b.png")) - expected).max() < 0.501


def test_the_ensemble_commutes_with_a_turn(raysr_command, tmp_path):
    save_small(tmp_path / "net.safetensors", "compact")
    Image.fromarray(random_pixels(3)).save("a.png")
    Image.fromarray(np.rot90(random_pixels(3))).save("b.png")
    for options, most in ((["--ensemble"], range(2)), ([], range(10, 256))):
        for name in "ab":
            raysr_command("upscale", "net.safetensors", f"{name}.png", "out", "--overwrite", *options)
        a, b = (np.asarray(Image.open(f"out/{name}.png")).astype(int) for name in "ab")
        assert np.abs(np.rot90(a) - b).max() in most


@pytest.mark.parametrize("model_channels", [1, 3])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_channels_and_depth_are_kept(upscale, tmp_path, channels, dtype, model_channels):
    save_nearest(tmp_path / "nearest.safetensors", model_channels)
    pixels = random_pixels(channels, dtype)
    if channels == 4:
        pixels[:, :7, 3], pixels[:, 7:, 3] = 0, np.iinfo(dtype).max
    cv2.imwrite("a.png", pixels)
    upscale("a.png", "b.png")
    upscale("a.png", "b.tif")
    png, tiff = cv2.imread("b.png", cv2.IMREAD_UNCHANGED), tifffile.imread("b.tif")
    assert png.dtype == tiff.dtype == dtype
    assert np.array_equal(png, tiff if channels == 1 else tiff[..., [2, 1, 0, 3][:channels]])
    expected = doubled(pixels)
    if channels == 4:  # the edge of the mask is interpolated
        assert 0 < png[0, 13, 3] < png[0, 14, 3] < np.iinfo(dtype).max
        expected[:, :13, :3], expected[:, 13, :3] = (
            png[:, :13, :3],
            expected[:, 14, :3],
        )  # hidden, and the rim
        expected[:, 10:18, 3] = png[:, 10:18, 3]
    assert np.array_equal(png, expected)


def test_grey_with_alpha_and_palettes(upscale):
    grey = np.dstack((random_pixels(1), np.full((9, 14), 90, np.uint8)))
    Image.fromarray(grey).save("in/grey.png")
    palette = Image.fromarray(random_pixels(3)).quantize(8)
    palette.save("in/palette.png", transparency=0)
    upscale("in", "out")
    assert np.array_equal(Image.open("out/grey.png"), doubled(grey))
    assert Image.open("out/palette.png").mode == "RGBA"
    enlarged = np.asarray(Image.open("out/palette.png"))
    expected = doubled(Image.open("in/palette.png").convert("RGBA"))
    visible = expected[..., 3] > 0
    assert np.array_equal(enlarged[visible, :3], expected[visible, :3])


@pytest.mark.parametrize("options", [(), ("--tile", 16)])
def test_the_colour_under_alpha_0_leaves_no_rim(raysr_command, tmp_path, options):
    network, description = small_network("compact", init="skip", num_conv=0, act_type="relu")
    for index in (0, 2):  # it adds the difference between two neighbours, which is 0 on a flat colour
        network.body[index].weight.zero_()
    network.body[0].weight[0, 0, 1] = torch.tensor([1.0, 0, -1])
    network.body[2].weight[:, 0, 1, 1] = -1
    (tmp_path / "net.safetensors").write_bytes(encode_weights(network.state_dict(), ModelCard(**description)))
    disc = np.hypot(*np.ogrid[-70:70, -70:70]) < 50
    pixels = np.where(disc[..., None], (255, 255, 255, 255), (0, 200, 0, 0)).astype(np.uint8)
    Image.fromarray(pixels).save("a.png")
    raysr_command("upscale", "net.safetensors", "a.png", "b.png", *options)
    over_white = Image.alpha_composite(Image.new("RGBA", (280, 280), "white"), Image.open("b.png"))
    assert np.asarray(over_white).min() == 255
    assert Image.open("b.png").getpixel((0, 0)) == (0, 200, 0, 0)


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 16])
def test_a_grey_png_keeps_its_transparent_level(tmp_path, bits):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    levels = [1, 0, 1, 2**bits - 1, 0, 0, 1, 0]
    row = int("".join(f"{level:0{bits}b}" for level in levels), 2).to_bytes(bits, "big")
    header = chunk(b"IHDR", struct.pack(">II5B", 8, 1, bits, 0, 0, 0, 0))
    for clear in (0, 1):
        rest = chunk(b"tRNS", struct.pack(">H", clear)) + chunk(b"IDAT", zlib.compress(b"\0" + row))
        (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + rest + chunk(b"IEND", b""))
        alpha = read_picture(tmp_path / "a.png").pixels[0, :, 1]
        assert (alpha == 0).tolist() == [level == clear for level in levels]


def test_no_frame_is_dropped_and_other_files_are_named_without_pyav(upscale, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    for name in ("moving.png", "film.webp", "pages.tif", "old.gif"):
        first.save(f"in/{name}", save_all=True, append_images=[second])
    first.save("in/camera.jpg", "MPO", save_all=True, append_images=[second])
    (tmp_path / "in/sub").mkdir()
    (tmp_path / "in/sub/notes.txt").touch()
    (tmp_path / "in/.DS_Store").touch()
    with tifffile.TiffWriter("in/scan.tif") as scan:
        scan.write(np.asarray(first))
        scan.write(np.asarray(second)[::2, ::2], subfiletype=1)  # a preview
    said = upscale("in", "out", status=2).err
    for name in ("moving.png", "film.webp", "old.gif"):
        assert f"skipped {name}: videos and animations need PyAV" in said
    assert "has several pages" in upscale("in/pages.tif", "one.png", status=2).err
    assert "Leaving out 1 file(s)" in said and "sub/notes.txt" in said
    assert sorted(file.name for file in Path("out").iterdir()) == ["camera.png", "pages.tif", "scan.png"]
    assert "raysr[video]" in upscale("in/old.gif", "new.gif", status=2).err
    assert Image.open("out/scan.png").getpixel((0, 0)) == (255, 0, 0)


def test_premultiplied_colours_are_straightened(upscale):
    pixels = np.full((4, 4, 4), (10000, 5000, 0, 20000), np.uint16)
    tifffile.imwrite("a.tif", pixels, photometric="rgb", extrasamples=["assocalpha"])
    upscale("a.tif", "b.tif")
    assert (tifffile.imread("b.tif") == (32768, 16384, 0, 20000)).all()


@pytest.mark.parametrize("name", ["b.png", "b.tif", "b.jpg", "b.webp"])
def test_orientation_and_colour_profile_are_kept(upscale, name):
    exif, profile = Image.Exif(), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif[0x0112] = 6
    ramps = np.dstack((*np.mgrid[:20, :30] * 6, np.full((20, 30), 99))).astype(np.uint8)
    Image.fromarray(ramps).save("a.jpg", exif=exif, icc_profile=profile)
    upscale("a.jpg", name)
    shown = [np.asarray(ImageOps.exif_transpose(Image.open(file))).astype(int) for file in ("a.jpg", name)]
    assert shown[1].shape == (60, 40, 3)
    assert np.abs(shown[1] - doubled(shown[0])).max() <= (0 if name in ("b.png", "b.tif") else 12)
    assert Image.open(name).info["icc_profile"] == profile


def test_what_jpeg_cannot_hold_is_said(upscale, tmp_path):
    cv2.imwrite("alpha.png", random_pixels(4))
    cv2.imwrite("deep.png", np.full((8, 8, 3), 100 * 257, np.uint16))
    assert "transparency" in upscale("alpha.png", "out/a.jpg", status=2).err
    assert "8 bits" in upscale("deep.png", "out/b.jpg").err
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["b.jpg"]
    assert (np.asarray(Image.open("out/b.jpg")) == 100).all()


def test_a_bad_file_does_not_stop_the_rest_and_no_two_share_an_output(upscale, tmp_path):
    (tmp_path / "in/sub").mkdir()
    for name in ("a.png", "a.jpg", "sub/z[1].bmp"):
        Image.fromarray(random_pixels(3)).save(f"in/{name}")
    (tmp_path / "in/broken.png").write_bytes((tmp_path / "in/a.png").read_bytes()[:100])
    printed = upscale("in", "out", status=2)
    assert "skipped broken.png: is truncated" in printed.err
    assert "wrote 3 image(s)" in printed.out
    written = {file.relative_to(tmp_path / "out").as_posix() for file in (tmp_path / "out").rglob("*.*")}
    assert written == {"a.jpg.png", "a.png.png", "sub/z[1].png"}


@pytest.mark.parametrize(
    ("source", "out"),
    [("in", "in"), ("in/a.png", "in/a.png"), ("in/a.png", "in"), ("in", "link"), ("in", "in/sub")],
)
def test_no_input_is_overwritten(upscale, tmp_path, source, out):
    (tmp_path / "in/sub").mkdir()
    (tmp_path / "link").symlink_to("in")
    for name in ("0.jpg", "a.png", "sub/a.png"):
        Image.fromarray(random_pixels(3)).save(f"in/{name}")
    before = {file: file.read_bytes() for file in (tmp_path / "in").rglob("*.*")}
    assert "which is an input" in upscale(source, out, status=2).err
    assert {file: file.read_bytes() for file in (tmp_path / "in").rglob("*.*")} == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("absent", "out"), "does not exist"),
        (("in", "out.png"), "must be a folder too"),
        (("in/a.png", "out.gif"), "must end in .png or"),
        (("in", "in/a.png/out"), "not a writable folder"),
        (("nearest.safetensors", "out"), "not a readable PNG"),
    ],
)
def test_bad_arguments(upscale, arguments, message):
    Image.fromarray(random_pixels(3)).save("in/a.png")
    assert message in upscale(*arguments, status=2).err


def test_model_input_and_output_on_remote_storage(raysr_command, tmp_path):
    save_nearest(tmp_path / "nearest.safetensors")
    (tmp_path / "in").mkdir()
    Image.fromarray(random_pixels(3)).save("in/a.png")
    model, source, out = (f"file://{tmp_path}/{name}" for name in ("nearest.safetensors", "in", "out"))
    raysr_command("upscale", model, source, out)
    assert np.array_equal(Image.open("out/a.png"), doubled(random_pixels(3)))
    assert "which is an input" in raysr_command("upscale", model, source, source, status=2).err


@pytest.mark.parametrize(
    ("inputs", "outputs", "command"),
    [
        (4, 4, ("upscale", "in", "out")),
        (6, 3, ("upscale", "in", "out")),
        (6, 3, ("eval", "--hr", "in")),
        (6, 3, ("export", "out.pth")),
        (6, 3, ("blend", "net.safetensors", "out.pth")),
    ],
)
def test_a_network_of_other_channels_is_refused(raysr_command, tmp_path, inputs, outputs, command):
    section = GeneratorConfig(type="rrdbnet", num_feat=8, num_block=1)
    arguments = {"scale": 2, "num_in_ch": inputs, "num_out_ch": outputs}
    card = ModelCard(style="sr", network=section.describe(**arguments), scale=2, channels=outputs)
    Path("net.safetensors").write_bytes(encode_weights(section.create(**arguments).state_dict(), card))
    Path("in").mkdir()
    Image.fromarray(random_pixels(3, size=(64, 64))).save("in/a.png")
    said = raysr_command(command[0], "net.safetensors", *command[1:], status=2).err
    assert f"net.safetensors takes {inputs} input channels" in said


class Cramped(nn.Upsample):
    """Runs out of memory on more than 130 pixels a side."""

    def __init__(self):
        super().__init__(scale_factor=2)
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, image):
        if max(image.shape[-2:]) > 130:
            raise torch.OutOfMemoryError("out of memory")
        return super().forward(image) * self.gain


def test_tiles_shrink_when_memory_runs_out(raysr_command, tmp_path):
    own = "tests.models.test_upscaling:Cramped"
    description = {"style": "sr", "scale": 2, "channels": 3, "network": {"type": own}}
    (tmp_path / "net.safetensors").write_bytes(
        encode_weights(Cramped().state_dict(), ModelCard(**description))
    )
    Image.fromarray(random_pixels(3, size=(20, 256))).save("a.png")
    assert "tiles of 32" in raysr_command("upscale", "net.safetensors", "a.png", "b.png", "--trust", own).err
    assert np.array_equal(Image.open("b.png"), doubled(Image.open("a.png")))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_memory_does_not_grow_with_the_output(raysr_command, tmp_path):
    def megabytes(key):
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(key)) / 1000

    save_small(tmp_path / "net.safetensors", "compact", 8, 1, num_feat=1, num_conv=0, init="skip")
    Image.new("L", (400, 6000), 7).save("tall.png")  # the output has 154 MB, and 614 as floats
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    raysr_command("upscale", "net.safetensors", "tall.png", "out.png", "--tile", 128)
    assert megabytes("VmHWM") - before < 120


@pytest.fixture
def burst_network(tmp_path):
    torch.manual_seed(0)
    section = BurstGeneratorConfig(type="burstnet", num_feat=4, num_group=1, num_block=1)
    network = section.create(scale=4).eval().requires_grad_(False)
    description = {"style": "burst", "network": section.describe(scale=4), "scale": 4, "frames": 3}
    (tmp_path / "burst.safetensors").write_bytes(
        encode_weights(network.state_dict(), ModelCard(**description))
    )
    return network


def test_bursts_become_pictures_in_their_cameras_colours(raysr_command, tmp_path, burst_network):
    made = write_synthetic_burst(tmp_path / "set")[1]
    (tmp_path / "set/bursts/0000/im_raw_01.png").write_bytes(b"")
    printed = raysr_command("upscale", "burst.safetensors", "set/bursts", "out", status=2)
    assert "skipped 0000" in printed.err
    assert "3 of a burst's 4" in printed.err
    picture = torch.from_numpy(cv2.imread("out/0001.png", cv2.IMREAD_UNCHANGED)[..., ::-1] / 65535).permute(
        2, 0, 1
    )
    camera = Camera(made["rgb2cam"], made["gains"])
    assert (picture - to_srgb(burst_network(made["burst"][None, :3])[0], camera)).abs().mean() < 2e-3
    # An untrained network only blurs, and it does so in linear light, before the tone curve.
    blurred = to_srgb(nn.functional.avg_pool2d(made["hr"], 8), camera)
    colour_cast = picture.mean(dim=(1, 2)) - blurred.mean(dim=(1, 2))
    assert colour_cast.abs().max() < 0.02


def test_one_burst_needs_no_ground_truth(raysr_command, tmp_path, burst_network):
    write_synthetic_burst(tmp_path / "synthetic", count=1)
    shutil.rmtree(tmp_path / "synthetic/gt")
    write_burstsr(tmp_path / "phone", count=1)
    shutil.rmtree(tmp_path / "phone/0000_0000/canon")
    assert (
        "grey average" in raysr_command("upscale", "burst.safetensors", "synthetic/bursts/0000", "a.png").err
    )
    raysr_command("upscale", "burst.safetensors", "phone/0000_0000", "out")
    a, b = (cv2.imread(name).astype(int) for name in ("a.png", "out/0000_0000.png"))
    assert a.std() > 20
    assert np.abs(a - b).mean() < 2  # the same scene, in two layouts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("set/bursts/0000/im_raw_00.png", "out"), "takes a folder of frames"),
        (("set/gt", "out"), "there is no burst"),
        (("set", "out", "--ensemble"), "leave out --ensemble"),
        (("set/bursts/0000", "set/bursts/0000/im_raw_00.png"), "which is an input"),
    ],
)
def test_bad_arguments_for_a_burst_model(raysr_command, tmp_path, burst_network, arguments, message):
    write_synthetic_burst(tmp_path / "set", count=1)
    assert message in raysr_command("upscale", "burst.safetensors", *arguments, status=2).err


@pytest.mark.parametrize("scale", [3, 0.25, 1.5])
def test_bicubic_is_the_one_that_scores_are_compared_with(raysr_command, monkeypatch, scale):
    monkeypatch.setattr("raysr.models.upscale.sizing._VALUES_AT_ONCE", 900)  # a few rows at a time
    pixels = random_pixels(3, np.uint16, (132, 40))
    cv2.imwrite("a.png", pixels)
    raysr_command("upscale", "bicubic", "a.png", "b.png", "--scale", scale, "--tile", 16)
    expected = resize_bicubic(to_float(pixels), scale).clamp(0, 1).permute(1, 2, 0).numpy() * 65535
    assert np.abs(cv2.imread("b.png", cv2.IMREAD_UNCHANGED) - expected).max() < 0.55


@pytest.mark.parametrize(
    ("options", "size"),
    [(("--scale", 1.5), (45, 30)), (("--size", "70x33"), (70, 33)), (("--size", "x50"), (75, 50))],
)
def test_a_final_size_is_the_models_output_resized(upscale, options, size):
    pixels = random_pixels(3, size=(20, 30)) // 2 + 64
    Image.fromarray(pixels).save("a.png")
    upscale("a.png", "b.png", *options)
    expected = np.asarray(Image.fromarray(doubled(pixels)).resize(size, Image.Resampling.BICUBIC)).astype(int)
    assert np.abs(np.asarray(Image.open("b.png")) - expected)[2:-2, 2:-2].max() <= 1


def test_resizing_does_not_mix_in_hidden_colours(raysr_command):
    disc = np.hypot(*np.ogrid[-40:40, -40:40]) < 30
    Image.fromarray(np.where(disc[..., None], (255, 255, 255, 255), (0, 200, 0, 0)).astype(np.uint8)).save(
        "a.png"
    )
    raysr_command("upscale", "bicubic", "a.png", "b.png", "--scale", 0.4)
    result = np.asarray(Image.open("b.png"))
    assert len(np.unique(result[..., 3])) > 9 and (result[result[..., 3] > 0, :3] == 255).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "needs a --scale or a --size"),
        (("--scale", 2, "--size", "x9"), "Leave out one"),
        (("--scale", 0), "above 0"),
        (("--scale", 1e9), "a smaller one"),
        (("--size", "1080p"), "a width and a height"),
        (("--scale", 2, "--crf", 20), "are for videos"),
    ],
)
def test_bad_sizes(raysr_command, options, message):
    Image.fromarray(random_pixels(3)).save("a.png")
    assert message in raysr_command("upscale", "bicubic", "a.png", "b.png", *options, status=2).err
