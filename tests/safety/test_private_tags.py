"""What `raysr upscale` writes does not say where, when or with what its input was made."""

from fractions import Fraction
from pathlib import Path

import pytest
from PIL import ExifTags, Image

PRIVATE = {
    "location": "+48.8577+002.2950/",
    "com.apple.quicktime.location.ISO6709": "+48.8577+002.2950+035.000/",
    "com.apple.quicktime.model": "Phone 48.8577",
    "comment": "at 48.8577 N",
    "creation_time": "2021-03-04T05:06:07Z",
}
TELEMETRY = (
    "HOME(2.2950,48.8577) GPS(2.2950,48.8577,17)",
    "[iso: 100] [latitude: 48.8577] [longitude: 2.2950]",
    "F/2.8, SS 320, GPS (2.2950, 48.8577, 19)",
)


def write_video(av, name):
    cues = enumerate(("Turn the GPS off", *TELEMETRY))
    Path("in.srt").write_text(
        "".join(f"{n + 1}\n00:00:0{n},000 --> 00:00:0{n},500\n{t}\n\n" for n, t in cues)
    )
    with av.open(name, "w") as container, av.open("in.srt") as subtitles:
        container.metadata.update(PRIVATE, title="Holiday")
        video = container.add_stream("libx264", 25, width=16, height=16)
        audio = container.add_stream("aac", 48000, layout="mono")
        for stream in (video, audio):
            stream.metadata.update(PRIVATE, language="fra")
        if name.endswith(".mkv"):
            text = container.add_stream_from_template(subtitles.streams[0])
            container.add_attachment("route.gpx", "application/gpx+xml", b'<trkpt lat="48.8577"/>')
            container.add_attachment("face.ttf", "font/ttf", b"a typeface")
            span = {"id": 1, "start": 0, "end": 1, "time_base": Fraction(1, 25)}
            container.set_chapters([span | {"metadata": PRIVATE | {"title": "Arrival"}}])
        sound = av.AudioFrame("fltp", "mono", 2048)
        sound.planes[0].update(bytes(sound.planes[0].buffer_size))
        sound.sample_rate, sound.pts = 48000, 0
        container.mux([*video.encode(av.VideoFrame(16, 16)), *video.encode()])
        container.mux([*audio.encode(sound), *audio.encode()])
        if name.endswith(".mkv"):
            for packet in subtitles.demux():
                if packet.size:
                    packet.stream = text
                    container.mux(packet)


@pytest.mark.parametrize(
    ("source", "out"),
    [("in.mp4", "out.mp4"), ("in.mov", "out.mov"), ("in.mp4", "out.webm"), ("in.mkv", "out.mkv")],
)
def test_a_video_keeps_its_titles_and_languages_and_nothing_private(raysr_command, source, out):
    av = pytest.importorskip("av")

    def all_tags(name):
        with av.open(name) as container:
            return str(
                [container.metadata, *(each.metadata for each in container.streams), container.chapters()]
            )

    write_video(av, source)
    assert "48.857" in all_tags(source) and "2021-03" in all_tags(source)
    raysr_command("upscale", "bicubic", source, out, "--scale", 2)
    tags, content = all_tags(out), Path(out).read_bytes()
    assert "48.857" not in tags and "2021-03" not in tags and b"48.857" not in content
    assert "Holiday" in tags and "'fra'" in tags
    if out.endswith(".mkv"):
        assert "Arrival" in tags and b"a typeface" in content and b"Turn the GPS off" in content


@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("a.jpg", "b.jpg"),
        ("a.jpg", "b.tif"),
        ("a.png", "b.png"),
        ("a.webp", "b.webp"),
        ("moving.webp", "b.webp"),
    ],
)
def test_an_image_loses_its_exif_and_xmp(raysr_command, source, out):
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = "Private"
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (48.0, 51.0, 27.0)}
    frames = {}
    if source.startswith("moving"):
        pytest.importorskip("av")
        frames = {"save_all": True, "append_images": [Image.new("RGB", (8, 8), "blue")]}
    Image.new("RGB", (8, 8), "red").save(source, exif=exif, xmp=b"<x>Private</x>", **frames)
    assert Image.open(source).getexif().get_ifd(ExifTags.IFD.GPSInfo)
    raysr_command("upscale", "bicubic", source, out, "--scale", 2)
    assert not Image.open(out).getexif().get_ifd(ExifTags.IFD.GPSInfo)
    assert b"Private" not in Path(out).read_bytes()
