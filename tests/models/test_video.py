"""`raysr upscale` on videos and animations."""

import ctypes
import gc
import platform
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

from tests.models.test_upscaling import doubled, save_nearest

av = pytest.importorskip("av")

RATE = 48000
# Y, U and V of four flat quarters, which are inside the RGB cube under every matrix and range.
QUARTERS = np.array([[[40, 128, 128], [220, 128, 128]], [[100, 100, 170], [150, 160, 100]]])


@pytest.fixture
def upscale(raysr_command, tmp_path):
    save_nearest(tmp_path / "nearest.safetensors")
    return lambda *arguments, **options: raysr_command(
        "upscale", "nearest.safetensors", *arguments, **options
    )


def write_clip(
    name,
    times=range(0, 400, 40),
    *,
    size=(32, 48),
    sound=None,
    form="yuv420p",
    turn=None,
    codec="libx264",
    **tags,
):
    """`times` are in milliseconds. Frame k is k levels brighter than `QUARTERS`, up to ten."""
    with av.open(name, "w") as container:
        video = container.add_stream(
            codec, 25, {"qp": "0"}, time_base=Fraction(1, 1000), height=size[0], width=size[1]
        )
        video.pix_fmt, depth = form, av.VideoFormat(form).components[0].bits
        for key, value in tags.items():
            setattr(video.codec_context, key, value)
        if turn:
            video.set_display_rotation(*turn)
        audio = sound and container.add_stream(sound, RATE, layout="mono")
        container.metadata["title"] = "Holiday"
        for index, time in enumerate(times):
            frame = av.VideoFrame(size[1], size[0], form)
            for plane, levels in zip(
                frame.planes, np.moveaxis(np.add(QUARTERS, [index % 10, 0, 0]), 2, 0), strict=True
            ):
                stored = np.frombuffer(plane, np.uint8 if depth == 8 else np.uint16).reshape(plane.height, -1)
                stored[:, : plane.width] = np.kron(
                    levels << depth - 8, np.ones((plane.height // 2, plane.width // 2))
                )
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(video.encode(frame))
        container.mux(video.encode())
        if audio:
            tone = np.sin(np.arange(RATE * (times[-1] + 40) // 1000) * 2 * np.pi * 440 / RATE) / 2
            samples = av.AudioFrame.from_ndarray(tone[None].astype(np.float32), "fltp", "mono")
            samples.sample_rate, samples.pts = RATE, 0
            container.mux([*audio.encode(samples), *audio.encode()])


def frames_of(name):
    with av.open(name) as container:
        return list(container.decode(video=0))


def quarters_of(frame):
    """In 8-bit levels."""
    depth, planes = frame.format.components[0].bits, []
    for plane in frame.planes:
        stored = np.frombuffer(plane, np.uint8 if depth == 8 else np.uint16).reshape(plane.height, -1)
        planes.append(
            stored[plane.height // 4 :: plane.height // 2, plane.width // 4 : plane.width : plane.width // 2]
        )
    return np.dstack(planes) / 2 ** (depth - 8)


def sound_of(name):
    with av.open(name) as container:
        frames = list(container.decode(audio=0))
        return np.concatenate([frame.to_ndarray()[0] for frame in frames]), frames[0].sample_rate


def length_of(name):
    with av.open(name) as container:
        return container.duration / av.time_base


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_clip_keeps_its_frames_times_length_and_sound(upscale, suffix):
    source, out = f"in{suffix}", f"out{suffix}"
    write_clip(source, [0, 40, 80, 200, 210, 400, 440], sound="aac")
    assert upscale(source, out).err == ""
    before, after = frames_of(source), frames_of(out)
    assert [frame.time for frame in after] == pytest.approx([frame.time for frame in before], abs=1e-3)
    assert [(frame.height, frame.width) for frame in after] == [(64, 96)] * 7
    assert length_of(out) == pytest.approx(length_of(source), abs=1024 / RATE)  # a packet of sound
    assert np.array_equal(sound_of(out)[0], sound_of(source)[0])
    with av.open(out) as container:
        assert container.metadata["title"] == "Holiday"
    write_clip(source, [0, 40, 80, 200, 210, 400, 440])  # the sound would hide a short last frame
    upscale(source, out, "--overwrite")
    assert length_of(out) == length_of(source)


def test_sound_that_does_not_fit_is_encoded_anew(upscale):
    write_clip("in.mkv", range(0, 1000, 200), sound="pcm_s16le")
    assert "encoded as libopus" in upscale("in.mkv", "out.webm").err
    samples, rate = sound_of("out.webm")
    assert len(samples) / rate == pytest.approx(0.84, abs=0.03)
    assert np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples) == pytest.approx(440, abs=2)
    assert "audio stream (pcm_s16le) is left out" in upscale("in.mkv", "out.gif").err


@pytest.mark.parametrize("sound", ["libopus", "flac"])
def test_sound_that_only_an_mp4_holds_is_encoded_anew_in_a_mov(upscale, sound):
    write_clip("in.mkv", sound=sound)
    assert "encoded as aac" in upscale("in.mkv", "out.mov").err
    samples, rate = sound_of("out.mov")
    assert len(samples) / rate == pytest.approx(0.4, abs=0.03)


def test_stereo_without_a_layout_is_copied_to_an_mp4(upscale):
    samples = np.arange(4000, dtype=np.int16)[None]
    with av.open("in.mkv", "w") as container:  # which, like an AVI, stores only the number of channels
        video = container.add_stream("ffv1", 25, width=32, height=32)
        audio = container.add_stream("pcm_s16le", RATE, layout="stereo")
        sound = av.AudioFrame.from_ndarray(samples, "s16", "stereo")
        sound.sample_rate, sound.pts = RATE, 0
        container.mux([*video.encode(av.VideoFrame(32, 32)), *video.encode(), *audio.encode(sound)])
    assert upscale("in.mkv", "out.mp4").err == ""
    assert np.array_equal(sound_of("out.mp4")[0], samples[0])


@pytest.mark.parametrize(
    ("form", "tags"),
    [
        ("yuv420p", {"color_range": 1, "colorspace": 1, "color_primaries": 1, "color_trc": 1}),
        ("yuv422p", {"color_range": 2, "colorspace": 5, "color_primaries": 5, "color_trc": 6}),
        ("yuv420p10le", {"color_range": 1, "colorspace": 9, "color_primaries": 9, "color_trc": 18}),
    ],
)
def test_colours_keep_their_numbers_and_their_tags(upscale, form, tags):
    write_clip("in.mp4", form=form, **tags)
    upscale("in.mp4", "out.mp4", "--crf", 0)
    for before, after in zip(frames_of("in.mp4"), frames_of("out.mp4"), strict=True):
        assert {key: getattr(after, key) for key in tags} == tags and after.format.name == before.format.name
        np.testing.assert_allclose(quarters_of(after), quarters_of(before), atol=0.3)


@pytest.mark.parametrize(
    ("tags", "red", "blue", "levels"),
    [
        ({}, 0.299, 0.114, (16, 219, 224)),
        ({"colorspace": 1, "color_range": 2}, 0.2126, 0.0722, (0, 255, 255)),
    ],
)
def test_the_model_sees_the_colours_that_a_player_shows(upscale, tags, red, blue, levels):
    write_clip("in.mp4", [0], **tags)
    upscale("in.mp4", "out.png")
    y, u, v = np.moveaxis((QUARTERS - [levels[0], 128, 128]) / [levels[1], levels[2], levels[2]], 2, 0)
    r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
    expected = np.dstack((r, (y - red * r - blue * b) / (1 - red - blue), b)) * 255
    np.testing.assert_allclose(np.asarray(Image.open("out.png"))[16::32, 24::48], expected, atol=1.5)
    upscale("in.mp4", "out.mp4")
    assert frames_of("out.mp4")[0].colorspace == tags.get("colorspace", 6)


def shown(upscale, name):
    upscale(name, "shown.png", "--overwrite")
    pixels = np.asarray(Image.open("shown.png"))
    return pixels[len(pixels) // 4 :: len(pixels) // 2, pixels.shape[1] // 4 :: pixels.shape[1] // 2]


@pytest.mark.parametrize("codec", ["prores_ks", "mpeg4"])
def test_full_range_keeps_its_contrast_in_a_codec_without_it(upscale, codec):
    write_clip("in.mp4", [0], color_range=2)
    upscale("in.mp4", "out.mov", "--codec", codec)
    np.testing.assert_allclose(shown(upscale, "out.mov"), shown(upscale, "in.mp4"), atol=4)


def test_grey_without_a_range_keeps_its_contrast(upscale):
    with av.open("in.mkv", "w") as container:
        video = container.add_stream("ffv1", 25, width=32, height=32, pix_fmt="gray")
        frame = av.VideoFrame.from_ndarray(np.full((32, 32), 40, np.uint8), "gray")
        container.mux([*video.encode(frame), *video.encode()])
    upscale("in.mkv", "out.mp4")
    np.testing.assert_allclose([shown(upscale, name) for name in ("in.mkv", "out.mp4")], 40, atol=1)


@pytest.mark.parametrize("turn", [(90,), (-90,), (180,), (0, True)])
def test_a_turned_clip_comes_out_upright(upscale, turn):
    write_clip("in.mp4", [0], turn=turn)
    upscale("in.mp4", "out.mp4", "--crf", 0)
    (frame,) = frames_of("out.mp4")
    assert frame.rotation == 0 and frame.height == (96 if turn[0] % 180 else 64)
    np.testing.assert_allclose(
        quarters_of(frame), QUARTERS[:, ::-1] if turn[1:] else np.rot90(QUARTERS, turn[0] // 90), atol=1
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ((), (96, 64, Fraction(4, 3))),
        (("--size", "x50"), (100, 50, 1)),
        (("--scale", 1.1), (52, 36, Fraction(4, 3))),
        (("--size", "51x33"), (51, 33, 1)),
    ],
)
def test_sizes_of_a_clip_whose_pixels_are_not_square(upscale, options, expected):
    write_clip("in.mp4", [0], sample_aspect_ratio=Fraction(4, 3))
    assert ("odd side" in upscale("in.mp4", "out.mp4", *options).err) == bool(expected[0] % 2)
    with av.open("out.mp4") as container:
        video = container.streams.video[0]
        assert (video.width, video.height, video.sample_aspect_ratio) == expected


@pytest.mark.parametrize("clear", [False, True])
@pytest.mark.parametrize(
    ("source", "out"), [("in.gif", "out.gif"), ("in.webp", "out.png"), ("in.png", "out.webp")]
)
def test_an_animation_keeps_its_frames_delays_and_loops(upscale, source, out, clear):
    frames = np.full((3, 16, 48, 4), (0, 0, 90, 0 if clear else 255), np.uint8)
    for index, colour in enumerate(((200, 0, 0, 255), (0, 200, 0, 255), (200, 200, 0, 255))):
        frames[index, :, 16 * index : 16 * index + 16] = colour
    first, *rest = map(Image.fromarray, frames)
    first.save(
        source,
        save_all=True,
        append_images=rest,
        duration=[50, 300, 120],
        loop=2,
        lossless=True,
        **({"disposal": 2} if source == "in.gif" else {}),
    )
    assert upscale(source, out).err == ""
    with Image.open(out) as image:
        assert image.info["loop"] == 2
        shown = [
            (np.array(each.convert("RGBA")), each.info["duration"]) for each in ImageSequence.Iterator(image)
        ]
    assert [delay for _, delay in shown] == [50, 300, 120]
    for (pixels, _), expected in zip(shown, frames, strict=True):
        middles = [each[16, 16::32].astype(int) for each in (pixels, doubled(expected))]
        np.testing.assert_allclose(*(each * (each[:, 3:] > 0) for each in middles), atol=4)


def test_a_gif_leaves_out_a_frame_that_it_has_no_time_for(upscale):
    write_clip("in.mp4", [0, 40, 44, 75, 80, 120])
    assert "hundredths of a second" in upscale("in.mp4", "out.gif").err
    assert [frame.time for frame in frames_of("out.gif")] == pytest.approx([0, 0.04, 0.08, 0.12])


def test_a_gif_of_a_fast_video_has_no_delay_that_browsers_would_stretch(upscale):
    write_clip("in.mp4", [round(index * 1000 / 60) for index in range(60)])
    assert "closer frames are left out" in upscale("in.mp4", "out.gif").err
    delays = [frame.info["duration"] for frame in ImageSequence.Iterator(Image.open("out.gif"))]
    assert min(delays) == 20 and sum(delays) == pytest.approx(1000, abs=20)


def test_a_folder_of_clips_and_images(upscale, tmp_path):
    (tmp_path / "in").mkdir()
    write_clip("in/a.mp4", [0, 40])
    write_clip("in/old.avi", codec="mpeg4", sound="pcm_s16le")
    Path("in/broken.mp4").write_bytes(Path("in/a.mp4").read_bytes()[:300])
    assert "skipped broken.mp4: is no readable video" in upscale("in", "out", status=2).err
    Image.new("RGB", (8, 8)).save("in/a.jpg")
    assert "wrote 3 file(s)" in upscale("in", "out", "--overwrite", status=2).out
    assert sorted(file.name for file in Path("out").iterdir()) == ["a.mp4", "a.png", "old.mkv"]
    assert [frame.time for frame in frames_of("out/old.mkv")] == pytest.approx(np.arange(10) * 0.04)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("out.jpg",), "must end in .mp4 or"),
        (("in.mp4",), "which is an input"),
        (("out.mp4", "--codec", "h246"), "no video encoder"),
        (("out.webm", "--codec", "libx264"), "cannot hold libx264"),
        (("out.mkv", "--codec", "ffv1", "--crf", 3), "has no --crf"),
        (("out.mp4", "--crf", 99), "from 0 to 51"),
    ],
)
def test_bad_arguments(upscale, tmp_path, arguments, message):
    write_clip("in.mp4", [0])
    assert message in upscale("in.mp4", *arguments, status=2).err
    assert not list(tmp_path.glob("*out*"))


needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs /proc and malloc_trim")


def peak_megabytes(work):
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or a leak would hide in the heap that earlier work has freed
    Path("/proc/self/clear_refs").write_text("5")
    work()
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1000


@pytest.mark.slow
@needs_glibc
def test_ten_times_the_frames_take_no_more_memory(upscale):
    def peak_of(count):
        return peak_megabytes(lambda: upscale(f"{count}.mp4", "out.mkv", "--codec", "mjpeg", "--overwrite"))

    for count in (120, 1200):  # enough to fill the batches and the queues between the threads
        write_clip(f"{count}.mp4", range(0, 40 * count, 40), size=(64, 96), sound="aac")
    peak_of(120)  # which imports, and fills caches
    few = peak_of(120)
    assert peak_of(1200) < few + 10  # 9 kB a frame, where an input has 18 as RGB. Runs differ by under 1 MB
