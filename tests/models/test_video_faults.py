"""`raysr upscale` on videos that change midway, are damaged, or hold more than a plain picture."""

import io
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from raysr.data.images.icc import display_profile
from tests.models.test_upscaling import save_nearest
from tests.models.test_video import frames_of, length_of, quarters_of, write_clip

av = pytest.importorskip("av")

RATE = 48000


@pytest.fixture
def upscale(raysr_command, tmp_path):
    save_nearest(tmp_path / "nearest.safetensors")
    return lambda *arguments, **options: raysr_command(
        "upscale", "nearest.safetensors", *arguments, **options
    )


@pytest.fixture
def media(shared):
    return shared / "faults/media"


def recording(pictures, *, start=0, aspect=1, layout=None, filters=(), codec="mpeg2video", sound_earlier=0):
    """The bytes of a broadcast at 25 frames a second, of which several can be joined. Its sound is a tone."""
    content, (height, width, _) = io.BytesIO(), pictures[0].shape
    graph = av.filter.Graph()
    source = graph.add_buffer(width=width, height=height, format="rgb24", time_base=Fraction(1, 25))
    chain = [("scale", "out_range=tv"), ("format", "yuv420p"), *filters, ("buffersink",)]
    graph.link_nodes(source, *(graph.add(*each) for each in chain)).configure()
    with av.open(content, "w", format="mpegts") as container:
        options = {"flags": "+ildct"} if filters else {}
        video = container.add_stream(codec, 25, options, width=width, height=height, bit_rate=10**7)
        video.sample_aspect_ratio = Fraction(aspect)
        audio = layout and container.add_stream("ac3", RATE, layout=layout, bit_rate=384_000)
        for index, pixels in enumerate(pictures, 25 * start):
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts = index
            graph.vpush(frame)
            container.mux(video.encode(graph.vpull()))
            if audio:
                tone = np.sin(np.arange(RATE // 25) * 2 * np.pi * 500 / RATE, dtype=np.float32) / 4
                samples = av.AudioFrame.from_ndarray(np.tile(tone, (audio.channels, 1)), "fltp", layout)
                samples.sample_rate, samples.pts = RATE, round((index / 25 - sound_earlier) * RATE)
                container.mux(audio.encode(samples))
        container.mux([*video.encode(), *(audio.encode() if audio else [])])
    return content.getvalue()


def flat(count, size=(32, 48), level=200):
    return [np.full((*size, 3), level, np.uint8)] * count


def rgb_of(name):
    return np.stack([frame.to_ndarray(format="rgb24") for frame in frames_of(name)]).astype(float)


def sound_packets(name):
    with av.open(str(name)) as container:
        return [(float(p.pts * p.time_base), bytes(p)) for p in container.demux(audio=0) if p.size]


def proportions(name):
    with av.open(name) as container:
        video = container.streams.video[0]
        return float(video.width * (video.sample_aspect_ratio or 1) / video.height)


@pytest.mark.parametrize("arguments", [("out.webm",), ("out.mkv", "--codec", "ffv1"), ("out.mkv",)])
def test_pixels_that_are_not_square_keep_the_proportions(upscale, arguments):
    write_clip("in.mkv", [0], sample_aspect_ratio=Fraction(32, 27))
    upscale("in.mkv", *arguments)
    assert proportions(arguments[0]) == pytest.approx(16 / 9, rel=0.01)


@pytest.mark.parametrize("name", ["jump.ts", "restart.ts"])
def test_a_clock_that_jumps_or_restarts_loses_nothing(upscale, media, name):
    assert "jumps at 0.97 s" in upscale(media / name, "out.mkv").err
    assert length_of("out.mkv") == pytest.approx(2, abs=0.02) and len(frames_of("out.mkv")) == 50
    assert [each for _, each in sound_packets("out.mkv")] == [each for _, each in sound_packets(media / name)]


def test_joined_recordings_keep_sound_and_picture_together(upscale):
    parts = [(20, "stereo"), (3, "5.1"), (900, "stereo"), (20, "stereo")]
    Path("in.ts").write_bytes(b"".join(recording(flat(40), start=s, layout=layout) for s, layout in parts))
    for out in ("out.mkv", "out.webm"):
        upscale("in.ts", out)
        times = [frame.time for frame in frames_of(out)]
        assert np.diff(times) == pytest.approx([0.04] * 159, abs=0.002)
        sound = [time for time, _ in sound_packets(out)]
        assert np.diff(sound).max() < 0.04 and sound[-1] == pytest.approx(times[-1], abs=0.06)


def test_sound_that_steps_back_alone_ends_with_the_picture(upscale):
    second = recording(flat(100), start=1, layout="stereo", sound_earlier=0.4)
    Path("in.ts").write_bytes(recording(flat(25), layout="stereo") + second)
    upscale("in.ts", "out.mkv")
    assert len(sound_packets("out.mkv")) == len(sound_packets("in.ts"))
    ends = [frames_of(name)[-1].time - sound_packets(name)[-1][0] for name in ("in.ts", "out.mkv")]
    assert ends[1] == pytest.approx(ends[0], abs=0.002)


def test_a_pause_in_a_container_that_stores_them_stays(upscale):
    write_clip("in.mkv", [0, 40, 60_000])
    assert upscale("in.mkv", "out.mkv").err == ""
    assert [frame.time for frame in frames_of("out.mkv")] == [0, 0.04, 60]


@pytest.mark.parametrize(
    ("later", "shown"),
    [({"aspect": Fraction(32, 27)}, (48, 96)), ({"size": (48, 32), "aspect": Fraction(9, 8)}, (64, 54))],
)
def test_frames_of_another_shape_keep_it_between_bars(upscale, later, shown):
    second = recording(flat(5, later.get("size", (32, 48))), start=1, aspect=later["aspect"], codec="libx264")
    Path("in.ts").write_bytes(recording(flat(25), aspect=Fraction(8, 9), codec="libx264") + second)
    assert "between bars" in upscale("in.ts", "out.mp4").err
    lit = rgb_of("out.mp4")[..., 1] > 100
    sizes = [(int(each.any(axis=1).sum()), int(each.any(axis=0).sum())) for each in lit]
    assert sizes == [(64, 96)] * 25 + [shown] * 5


def test_the_output_has_the_size_of_most_frames(upscale):
    long = recording(flat(275, (32, 64)), start=1)
    Path("in.ts").write_bytes(recording(flat(25, (16, 16))) + long)
    upscale("in.ts", "out.mkv", "--codec", "ffv1")
    assert {(frame.height, frame.width) for frame in frames_of("out.mkv")} == {(64, 128)}


@pytest.mark.parametrize("order", ["tff", "bff"])
def test_frames_are_deinterlaced_from_where_they_are_interlaced(upscale, order):
    moments = np.full((20, 32, 96, 3), 30, np.uint8)
    for index, moment in enumerate(moments):
        moment[:, 4 * index : 4 * index + 12] = 220
    woven, second = moments[::2].copy(), slice(int(order == "tff"), None, 2)
    woven[:, second] = moments[1::2, second]
    lines = np.full((25, 32, 96, 3), 30, np.uint8)
    lines[:, ::2] = 220  # which a deinterlacer must not see
    lines[::2] = 250 - lines[::2]
    Path("in.ts").write_bytes(recording(lines) + recording(woven, start=1, filters=[("setfield", order)]))
    assert "deinterlaced" in upscale("in.ts", "out.mkv", "--codec", "ffv1").err
    shown = rgb_of("out.mkv")[:, ::2, ::2]
    assert np.abs(shown[:25] - lines).mean() < 3
    assert np.abs(shown[26:-1] - moments[2:-2:2]).mean() < 3 < np.abs(woven - moments[::2].astype(int)).mean()


def test_a_bad_packet_costs_one_frame(upscale, media):
    assert (
        "1 frame(s) cannot be decoded and are left out, at 1.20 s"
        in upscale(media / "dropout.mp4", "o.mp4").err
    )
    assert [round(frame.time * 25) for frame in frames_of("o.mp4")] == [*range(30), *range(31, 75)]
    assert len(sound_packets("o.mp4")) == len(sound_packets(media / "dropout.mp4"))


@pytest.mark.parametrize(
    ("name", "codec", "where", "note"),
    [
        ("in.mkv", "libx264", "inside", "is damaged at 0.40 s"),
        ("in.avi", "mpeg4", "inside", "is damaged at 0.40 s"),
        ("in.mkv", "libx264", "before", "a part cannot be read and is left out, at 0.36 s"),
    ],
)
def test_damage_that_ffmpeg_passes_over_is_noted(upscale, name, codec, where, note):
    with av.open(name, "w") as container:
        video = container.add_stream(codec, 25, {"g": "5", "bf": "0"}, width=96, height=64, bit_rate=10**6)
        for pixels in np.random.default_rng(0).integers(0, 256, (30, 64, 96, 3), np.uint8):
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(video.encode())
    assert upscale(name, "whole.mp4").err == ""
    with av.open(name) as container:
        packet = list(container.demux())[10]
    content, start = bytearray(Path(name).read_bytes()), packet.pos + {"inside": 500, "before": -3}[where]
    content[start : start + 200] = bytes(200)
    Path(name).write_bytes(content)
    assert note in upscale(name, "out.mp4").err


def test_a_matroska_file_that_is_cut_short_is_noted(upscale):
    write_clip("whole.mkv", range(0, 5000, 200))
    assert upscale("whole.mkv", "whole.mp4").err == ""
    with av.open("whole.mkv") as container:
        end = [packet.pos for packet in container.demux()][10]
    Path("in.mkv").write_bytes(Path("whole.mkv").read_bytes()[:end])
    assert "is cut short: its last 3.0 s are missing" in upscale("in.mkv", "out.mp4").err
    assert len(frames_of("out.mp4")) == 10


@pytest.mark.parametrize(("bad", "status"), [([0, 4], 0), (range(1, 9), 2)])
def test_bad_packets_at_the_start_or_nearly_everywhere(upscale, bad, status):
    with av.open("in.mov", "w") as container:
        video = container.add_stream("png", 25, width=16, height=16, pix_fmt="rgb24")
        for index in range(10):
            frame = av.VideoFrame.from_ndarray(np.full((16, 16, 3), 20 * index, np.uint8))
            frame.pts = index
            for packet in video.encode(frame):
                if index in bad:
                    packet.update(bytes(packet.size))
                container.mux(packet)
    said = upscale("in.mov", "out.mkv", "--codec", "ffv1", status=status).err
    if status:
        assert "8 of its 10 frames cannot be decoded" in said and not Path("out.mkv").exists()
    else:
        assert "at 0.00 s, 0.16 s" in said
        assert list(rgb_of("out.mkv")[:, 0, 0, 0] / 20) == [1, 2, 3, 5, 6, 7, 8, 9]


@pytest.mark.parametrize("name", ["disc.webm", "disc.mov"])
def test_a_videos_alpha_is_kept_or_laid_over_white(upscale, media, name):
    def corner_and_middle(pixels):
        return np.asarray(pixels)[[0, 64], [0, 64]].astype(int)

    upscale(media / name, "out.apng")
    upscale(media / name, "out.mov", "--codec", "prores_ks")
    upscale(media / name, "out.webm")
    with av.open("out.webm") as container:  # only libvpx reads its alpha
        (webm,) = av.CodecContext.create("libvpx-vp9", "r").decode(next(container.demux()))
    videos = [frame.to_ndarray(format="rgba") for frame in (webm, frames_of("out.mov")[0])]
    for corner, middle in map(corner_and_middle, (Image.open("out.apng"), *videos)):
        assert corner[3] == 0 and middle[3] == 255 and np.abs(middle[:3] - (255, 0, 0)).max() < 6
    for codec in ("libx264", "libx265"):
        assert "becomes white" in upscale(media / name, f"{codec}.mp4", "--codec", codec).err
        shown = corner_and_middle(rgb_of(f"{codec}.mp4")[0])
        np.testing.assert_allclose(shown, [(255, 255, 255), (255, 0, 0)], atol=6)


def test_an_animations_profile_is_applied_for_a_video(upscale):
    linear = display_profile((0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06), (1.0,), grey=False)
    first, second = (Image.new("RGB", (16, 16), (level,) * 3) for level in (55, 200))
    first.save("in.png", save_all=True, append_images=[second], icc_profile=linear)
    upscale("in.png", "out.mkv", "--codec", "ffv1")
    np.testing.assert_allclose(rgb_of("out.mkv")[:, 0, 0, 0], [128, 229], atol=2)


@pytest.mark.parametrize("codec", ["libx264", "libx265", "libsvtav1"])
def test_hdr_keeps_its_mastering_data(upscale, codec):
    display = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
    with av.open("in.mkv", "w") as container:
        options = {"x265-params": f"log-level=error:bframes=0:master-display={display}:max-cll=900,300"}
        video = container.add_stream("libx265", 25, options, width=64, height=64, pix_fmt="yuv420p10le")
        video.color_trc, video.color_primaries, video.colorspace = 16, 9, 9
        container.mux([*video.encode(av.VideoFrame.from_ndarray(flat(1, (64, 64))[0])), *video.encode()])
    upscale("in.mkv", "out.mp4", "--codec", codec)
    stored = frames_of("out.mp4")[0].side_data
    fractions = np.frombuffer(bytes(stored["MASTERING_DISPLAY_METADATA"]), np.int32)[:20]
    expected = [0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.3127, 0.329, 0.005, 1000]
    np.testing.assert_allclose(fractions[::2] / fractions[1::2], expected, atol=1e-4)
    assert list(np.frombuffer(bytes(stored["CONTENT_LIGHT_LEVEL"]), np.uint32)) == [900, 300]
    assert "mastering data is left out" in upscale("in.mkv", "out.mkv", "--codec", "ffv1").err


def test_the_pictures_track_keeps_its_tags(upscale, media):
    def tags(name):
        with av.open(name) as container:
            return container.streams.video[0].metadata.items()

    for out in ("out.mkv", "out.webm"):
        upscale(media / "pair.mkv", out)
        assert tags(out) >= {"title": "Feature", "language": "jpn", "stereo_mode": "left_right"}.items()
        assert proportions(out) == 1.5
    assert "does not say that it is a stereo pair" in upscale(media / "pair.mkv", "out.mp4").err
    upscale("out.mp4", "again.mkv")
    assert tags("again.mkv") >= {"title": "Feature", "language": "jpn"}.items()


def test_text_subtitles_are_converted_for_each_container(upscale):
    cues = [(0.5, 1.25, "Grüße"), (2, 2.5, "Two\nlines"), (2.6, 2.8, "GPS(2.2950,48.8577,17)")]
    times = [[f"00:00:{time:06.3f}".replace(".", ",") for time in cue[:2]] for cue in cues]
    Path("in.srt").write_text(
        "".join(f"{n + 1}\n{' --> '.join(times[n])}\n{cue[2]}\n\n" for n, cue in enumerate(cues)), "utf-8"
    )
    with av.open("in.mkv", "w") as container, av.open("in.srt") as subtitles:
        video = container.add_stream("ffv1", 1, width=16, height=16)
        text = container.add_stream_from_template(subtitles.streams[0])
        text.metadata["language"] = "eng"
        for pixels in flat(3, (16, 16)):
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels)))
        for packet in filter(lambda each: each.size, subtitles.demux()):
            packet.stream = text
            container.mux(packet)
    for source, out in [("in.mkv", "a.mp4"), ("a.mp4", "b.mkv"), ("b.mkv", "c.webm"), ("c.webm", "d.mov")]:
        assert "subtitles, so they become" in upscale(source, out).err
        with av.open(out) as container:
            (stream,) = container.streams.subtitles
            found = [
                (float(each.pts * each.time_base), float((each.pts + each.duration) * each.time_base), words)
                for each in container.demux(stream)
                for line in (each.decode() if each.size else [])
                if (words := line.dialogue.decode().strip())
            ]
            assert found == cues[:2] and stream.language == "eng"


@pytest.mark.parametrize(
    ("codec", "suffix"),
    [("mpeg4", ".mp4"), ("mjpeg", ".mov"), ("mpeg2video", ".mkv"), ("libvpx", ".webm"), ("dnxhd", ".mov")],
)
def test_every_encoder_gives_a_good_picture(upscale, shared, codec, suffix):
    photograph = np.asarray(Image.open(min((shared / "data/bsds200").rglob("*.jpg"))))
    pictures = [photograph[index : index + 64, 3 * index : 3 * index + 128] for index in range(25)]
    Path("in.ts").write_bytes(recording(pictures))
    upscale("in.ts", "exact.mkv", "--codec", "ffv1")
    upscale("in.ts", f"out{suffix}", "--codec", codec)
    assert [frame.time for frame in frames_of(f"out{suffix}")] == pytest.approx(np.arange(25) / 25)
    assert 10 * np.log10(255**2 / np.square(rgb_of(f"out{suffix}") - rgb_of("exact.mkv")).mean()) > 36


@pytest.mark.parametrize("tags", [{}, {"colorspace": 1}, {"colorspace": 1, "color_range": 2}])
@pytest.mark.parametrize(
    ("codec", "suffix"),
    [("ffv1", ".mp4"), ("prores_ks", ".mov"), ("ffv1", ".mkv"), ("mjpeg", ".mp4"), ("mpeg4", ".mp4")],
)
def test_a_codec_that_cannot_state_its_colours_shows_the_same(upscale, codec, suffix, tags):
    write_clip("in.mp4", [0], **tags)
    upscale("in.mp4", f"out{suffix}", "--codec", codec, *(() if tags else ("--size", "1280x64")))
    frames = frames_of("in.mp4")[0], frames_of(f"out{suffix}")[0]
    assert frames[1].colorspace != 2  # or a player would guess by the new size
    shown = (quarters_of(frame.reformat(format="gbrp")) for frame in frames)
    np.testing.assert_allclose(*shown, atol=4)
