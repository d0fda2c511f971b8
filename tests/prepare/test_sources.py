"""The archives, videos and remote files that `raysr data prepare` reads."""

import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageFilter

from raysr.data.prepare import containers
from raysr.storage.paths import StoredPath
from tests.cluster.servers import ACCESS_KEY, s3_server
from tests.commands.processes import run
from tests.prepare.piles import column, contents, rows, save, scene, sets_of, write_scenes


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_gives_what_its_folder_does(prepare, kind):
    write_scenes("pile/cats", range(5))
    write_scenes("pile/dogs", range(4, 9))
    archive = shutil.make_archive("packed", kind, ".", "pile")
    prepare("pile", "plain", "--val", "0.3")
    prepare(archive, "out", "--val", "0.3")
    assert sets_of() == sets_of("plain") != {}
    assert "Measured 0 new" in prepare(archive, "out", "--val", "0.3").out


def test_an_archive_is_opened_again_once_a_further_format_can_be_read(prepare, monkeypatch):
    write_scenes("pile", range(2))
    save(scene(2), "pile/2.bmp")
    archive = shutil.make_archive("packed", "zip", "pile")
    with monkeypatch.context() as without_package:
        without_package.setattr(containers, "readable_extensions", lambda: (".png",))
        assert "1 ignored" in prepare(archive, "out").out
    prepare(archive, "out")
    assert contents("out/train") == contents("pile")


def test_a_bad_archive_loses_only_what_is_bad_and_writes_nowhere_else(prepare, tmp_path):
    write_scenes("loose", range(6))
    Path("pile").mkdir()
    with zipfile.ZipFile("pile/odd.zip", "w") as zipped:
        picture = Path("loose/0.png").read_bytes()
        for name in ("fine.png", "../../escaped.png", f"{tmp_path}/absolute.png", "__MACOSX/._fine.png"):
            zipped.writestr(name, picture)
    with tarfile.open("whole.tgz", "w:gz") as tar:
        link = tarfile.TarInfo("link.png")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "loose/5.png")
        tar.addfile(link)
        for seed in range(1, 5):
            tar.add(f"loose/{seed}.png", f"{seed}.png")
    Path("pile/cut.tgz").write_bytes(Path("whole.tgz").read_bytes()[:-5000])
    Path("pile/noise.zip").write_bytes(b"no archive")
    prepare("pile", "out")
    assert {*sets_of()} == {"train/odd/fine.png", *(f"train/cut/{seed}.png" for seed in (1, 2, 3))}
    unreadable = {Path(source).name for source, fate in column("fate").items() if fate == "unreadable"}
    assert unreadable == {"escaped.png", "absolute.png", "link.png", "cut.tgz", "noise.zip"}
    assert not [*tmp_path.rglob("escaped.png"), *tmp_path.rglob("absolute.png")]


def write_video(path, seeds):
    """Each scene lasts two seconds, and only its sixth frame is in focus."""
    Path(path).parent.mkdir(exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", rate=4, width=64, height=64, pix_fmt="yuv444p")
        for seed in seeds:
            for number in range(8):
                image = scene(seed).filter(ImageFilter.GaussianBlur(0 if number == 5 else 0.7))
                container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def test_a_video_gives_the_sharp_frame_of_each_scene_once_and_to_one_set(prepare):
    for number in range(8):
        write_video(f"pile/clip{number}.mkv", [10 * number + seed for seed in (0, 1, 0, 2)])
    Path("pile/broken.mp4").write_bytes(b"no video")
    shutil.make_archive("pile/more", "zip", "pile", "clip7.mkv")
    Path("pile/clip7.mkv").unlink()
    prepare("pile", "out", "--val", "0.5")
    table = rows()
    assert table.pop("pile/broken.mp4")["fate"] == "unreadable"
    videos = [*(f"pile/clip{number}.mkv" for number in range(7)), "pile/more.zip/clip7.mkv"]
    assert {*table} == {f"{video}#{frame}" for video in videos for frame in (5, 13, 29)}
    splits = [{table[f"{video}#{frame}"]["split"] for frame in (5, 13, 29)} for video in videos]
    assert {*map(tuple, splits)} == {("train",), ("val",)}
    frame = Image.open(Path("out", table["pile/clip0.mkv#13"]["output"]))
    assert frame.filename.endswith("clip0_000013.png")
    assert np.abs(np.asarray(frame, float) - scene(1)).mean() < 1.5


def test_names_that_collide_or_are_odd_lose_no_image(prepare):
    for seed, name in enumerate(
        ["a/x.png", "b/x.png", "b/X.bmp", "b/=1+1 <b>é.png", os.fsdecode(b"b/\xff.png")]
    ):
        save(scene(seed), name)
    prepare("b", "out")
    before = sets_of()
    prepare("a", "b", "a", "out")
    assert before.items() < sets_of().items()
    assert sorted(sets_of().values()) == sorted([*contents("a").values(), *contents("b").values()])
    assert "<b>é" not in Path("out/report.html").read_text()


@pytest.mark.cluster
def test_sources_and_output_can_lie_in_a_bucket(tmp_path, monkeypatch):
    import boto3

    monkeypatch.chdir(tmp_path)
    write_scenes("pile", range(8))
    write_scenes("packed", range(8, 12))
    for kind in ("tar", "zip"):
        shutil.make_archive(f"pile/{kind}", kind, "packed")
    write_video("pile/clip.mkv", [20, 21])
    flags, secret = ("--min-side", 16, "--val", "0.3"), "not-a-real-secret"
    run(tmp_path, "data", "prepare", "pile", "out", *flags)
    with s3_server(tmp_path, secret) as endpoint:
        keys = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": secret}
        client = boto3.Session().client("s3", endpoint_url=endpoint, region_name="us-east-1", **keys)
        client.create_bucket(Bucket="data")
        for name, content in contents("pile").items():
            client.put_object(Bucket="data", Key=f"pile/{name}", Body=content)
        options = f"?scheme=http&endpoint_override={endpoint.partition('//')[2]}&region=us-east-1"
        pile, out = (f"s3://{ACCESS_KEY}:{secret}@data/{name}{options}" for name in ("pile", "out"))
        printed = [run(tmp_path, "data", "prepare", pile, out, *flags) for _ in range(2)]
        written = {name: (StoredPath(out) / name).read() for name in StoredPath(out).walk()}
    assert "Measured 0 new" in printed[1]
    assert {name: each for name, each in written.items() if name.startswith(("train", "val"))} == sets_of()
    assert not any(secret.encode() in each for each in (*written.values(), "".join(printed).encode()))
