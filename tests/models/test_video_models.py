"""`raysr upscale` with models of clips."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import raysr
from tests.models.test_spreading import CLUSTER, cluster  # noqa: F401 (a fixture)
from tests.models.test_video import needs_glibc, peak_megabytes
from tests.networks.test_video import tiny

av = pytest.importorskip("av")

NAMES = ["edvr", "basicvsr"]


def save(name):
    """As BasicSR would. Gives the network."""
    network = tiny(name, scale=4)[0].eval()
    for key, layer in network.named_modules():  # or the neighbours would change less than a level
        if isinstance(layer, torch.nn.Conv2d) and not any(each in key for each in ("spynet", "offset")):
            torch.nn.init.kaiming_normal_(layer.weight, a=1 if name == "basicvsr" else 0.4)
    torch.save({"params": network.state_dict()}, "model.pth")
    return network


@pytest.fixture
def upscale(raysr_command):
    return lambda *arguments, **options: raysr_command("upscale", "model.pth", *arguments, **options)


def pan(seed, count, size=(32, 40)):
    """Over a picture of its own, by one pixel a frame."""
    coarse = np.random.default_rng(seed).integers(
        0, 256, (size[0] // 4, (size[1] + count) // 4 + 1, 3), np.uint8
    )
    picture = np.asarray(Image.fromarray(coarse).resize((4 * coarse.shape[1], size[0])))
    return [picture[:, left : left + size[1]].copy() for left in range(count)]


def write_lossless(name, frames):
    with av.open(name, "w") as container:
        height, width, _ = frames[0].shape
        video = container.add_stream("ffv1", 25, height=height, width=width, pix_fmt="bgr0")
        for pixels in frames:
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(video.encode())


def frames_in(name):
    with av.open(name) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


@torch.no_grad()
def expected(network, shot):
    """A recurrent network on the whole shot, or a window of three with BasicSR's `reflection_circle`."""
    clip = torch.from_numpy(np.stack(shot)).permute(0, 3, 1, 2) / 255
    if network.clip_form.is_recurrent:
        output = network(clip[None])[0]
    else:
        last = len(shot) - 1
        windows = [[2, 0, 1], *([n - 1, n, n + 1] for n in range(1, last)), [last - 1, last, last - 2]]
        output = network(clip[torch.tensor(windows)])
    return output.clamp(0, 1).permute(0, 2, 3, 1).numpy() * 255


@pytest.mark.parametrize("name", NAMES)
def test_each_shot_of_a_video_is_run_alone(upscale, name):
    network, shots = save(name), [pan(0, 5), pan(1, 4)]
    write_lossless("in.mkv", shots[0] + shots[1])
    upscale("in.mkv", "out.mkv", "--codec", "ffv1")
    apart = np.concatenate([expected(network, shot) for shot in shots])
    assert np.abs(frames_in("out.mkv") - apart).max() < 0.51
    assert np.abs(expected(network, shots[0] + shots[1]) - apart).max() > 2


@pytest.mark.parametrize(("name", "where"), [("edvr", CLUSTER), ("basicvsr", ())])
@pytest.mark.usefixtures("cluster")
def test_folders_of_frames_are_clips_also_when_going_on(upscale, name, where):
    network, clips = save(name), {"in/a": pan(0, 12), "in/b": pan(0, 3)}
    for folder, frames in clips.items():
        Path(folder).mkdir(parents=True)
        for number, pixels in enumerate(frames):
            Image.fromarray(pixels).save(f"{folder}/im{number}.png")
    Path("in/b/im3.png").write_bytes(b"no picture")

    def check():
        for folder, frames in clips.items():
            written = [Image.open(f"out/{folder[3:]}/im{number}.png") for number in range(len(frames))]
            assert np.abs(np.stack(written) - expected(network, frames)).max() < 0.51

    printed = upscale("in", "out", *where, status=2)
    assert "skipped b/im3.png" in printed.err and "wrote 15 image(s)" in printed.out
    check()
    kept = Path("out/a/im8.png").stat().st_mtime_ns
    for file in ("in/b/im3.png", "out/a/im7.png", "out/a/im9.png"):
        Path(file).unlink()
    assert "wrote 2 image(s)" in upscale("in", "out", "--skip-existing", *where).out
    check()
    assert Path("out/a/im8.png").stat().st_mtime_ns == kept


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.usefixtures("upscale")
def test_one_image_is_a_clip_that_stands_still(name):
    network, (pixels,) = save(name), pan(0, 1)
    still = expected(network, [pixels] * (2 if name == "basicvsr" else 3))[0]
    assert np.abs(raysr.upscale("model.pth", pixels) - still).max() < 0.51


@pytest.mark.parametrize("name", NAMES)
def test_an_animation_with_an_alpha_at_another_size(upscale, name):
    network, frames = save(name), pan(0, 4)
    alpha = np.full((32, 40), 255, np.uint8)
    alpha[:, 30:] = 100
    first, *rest = (Image.fromarray(np.dstack((pixels, alpha))) for pixels in frames)
    first.save("in.png", save_all=True, append_images=rest, duration=40)
    upscale("in.png", "out.png")
    upscale("in.png", "half.png", "--scale", 2, "--ensemble")
    with Image.open("out.png") as whole, Image.open("half.png") as half:
        assert (half.size, half.n_frames) == ((80, 64), 4)
        for index, colours in enumerate(expected(network, frames)):
            whole.seek(index)
            pixels = np.asarray(whole.convert("RGBA"))
            assert np.abs(pixels[..., :3] - colours).max() < 0.51 and list(pixels[9, [9, -1], 3]) == [
                255,
                100,
            ]


@pytest.mark.parametrize("name", NAMES)
def test_tiles_meet_without_a_seam(upscale, name):
    network, frames = save(name), pan(0, 3, (32, 192))
    write_lossless("in.mkv", frames)
    upscale("in.mkv", "out.mkv", "--codec", "ffv1", "--tile", 64)
    difference = np.abs(frames_in("out.mkv") - expected(network, frames))
    assert difference.mean(axis=(0, 1, 3)).max() < 1


def blending(name):
    """A model that is called as that one is, and cheaply blends each frame with its neighbours."""
    save(name)
    model, lengths = raysr.load_model("model.pth"), []

    def forward(clip):
        lengths.extend([clip.shape[1]] if clip.shape[-1] != 32 else [])  # which is the probe's width
        padded = torch.cat((clip[:, :1], clip, clip[:, -1:]), dim=1)
        blended = (padded[:, :-2] + clip + padded[:, 2:]) / 3
        enlarged = blended.repeat_interleave(4, -1).repeat_interleave(4, -2)
        return enlarged if name == "basicvsr" else enlarged[:, 1]

    model.forward = forward
    return model, lengths


@pytest.mark.usefixtures("upscale")
def test_a_long_shot_goes_in_spans_that_overlap():
    (model, lengths), frames = blending("basicvsr"), pan(0, 70)
    write_lossless("in.mkv", frames)
    raysr.upscale(model, "in.mkv", "out.mkv", codec="ffv1")
    assert lengths == [32, 32, 22]
    assert np.abs(frames_in("out.mkv") - expected(model, frames)).max() < 0.51


@pytest.mark.usefixtures("upscale")
def test_going_on_repeats_only_the_spans_that_are_missing():
    model, lengths = blending("basicvsr")
    blend = model.forward
    model.forward = lambda clip: blend(clip) / 2 + blend(clip)[:, :1] / 2  # it shows where a span starts
    Path("in").mkdir()
    for number, pixels in enumerate(pan(0, 90)):
        Image.fromarray(pixels).save(f"in/{number}.png")
    raysr.upscale(model, "in", "out")
    written = {file: file.read_bytes() for file in Path("out").iterdir()}
    for number in (40, 89):
        Path(f"out/{number}.png").unlink()
    lengths.clear()
    raysr.upscale(model, "in", "out", skip_existing=True)
    assert lengths == [32, 32, 18, 18] and all(file.read_bytes() == each for file, each in written.items())


@pytest.mark.usefixtures("upscale")
def test_a_window_that_repeats_is_run_once():
    model, lengths = blending("edvr")
    write_lossless("in.mkv", pan(0, 1) * 9)
    raysr.upscale(model, "in.mkv", "out.mkv", codec="ffv1")
    assert lengths == [3] and len(frames_in("out.mkv")) == 9


@pytest.mark.slow
@needs_glibc
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.usefixtures("upscale")
def test_ten_times_the_frames_take_no_more_memory(name):
    def peak_of(count):
        options = {"codec": "mjpeg", "overwrite": True}
        return peak_megabytes(lambda: raysr.upscale(model, f"{count}.mkv", "out.mkv", **options))

    model, _ = blending(name)
    for count in (70, 700):
        write_lossless(f"{count}.mkv", pan(0, count, (32, 64)))
    few = max(peak_of(70), peak_of(70))
    assert peak_of(700) < few + 35  # the outputs are 69 MB as levels, and 275 as floats
