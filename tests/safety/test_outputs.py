"""No command replaces a file unless it is told to, and none ever replaces an input or a run's file."""

import hashlib
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import raysr
from tests.networks.small import save_small

RELEASED = Path(__file__).parents[1] / "released/project"
EXPERIMENT = """
scale: 2
data: {train: {hr: photos/hr, patch: 8}}
generator: {type: compact, num_feat: 4, num_conv: 1}
losses: {pixel: l1}
train: {steps: 2}
"""
# Each command with OUT for its output, and the output's extension.
COMMANDS = {
    "upscale": ("upscale net.safetensors a.png OUT", ".png"),
    "export": ("export net.safetensors OUT", ".safetensors"),
    "blend": ("blend net.safetensors other.safetensors OUT", ".safetensors"),
    "compare": ("compare net.safetensors --set photos/hr --size 8x8 -o OUT", ".csv"),
    "embed": ("embed metric.safetensors photos/classes/val OUT", ".csv"),
    "sample": ("sample generative.safetensors OUT --count 2", ".png"),
    "preview": ("preview e.yml --count 1 -o OUT", ".png"),
    "convert": ("convert basicsr.yml -o OUT", ".yml"),
}


@pytest.fixture
def command(raysr_command, tmp_path):
    shutil.copytree(RELEASED / "photos", "photos")
    shutil.copytree(RELEASED / "runs/sr", "run")
    shutil.copy(RELEASED / "basicsr.yml", ".")
    for style in ("metric", "generative"):
        shutil.copy(RELEASED / f"runs/{style}/t001/last.safetensors", f"{style}.safetensors")
    for name in ("net", "other"):
        save_small(tmp_path / f"{name}.safetensors", "compact")
    Image.new("RGB", (8, 8), "red").save("a.png")
    Path("e.yml").write_text(EXPERIMENT)
    return lambda line, status=0: raysr_command(*line.split(), status=status)


def contents(folder="."):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.fixture
def refused(command):
    """Gives the error of a command that must leave every file as it was."""

    def run(line):
        before = contents()
        error = command(line, status=2).err
        assert contents() == before
        return error

    return run


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("name", COMMANDS)
def test_an_existing_output_needs_overwrite(command, refused, tmp_path, name, remote):
    line, suffix = COMMANDS[name]
    file = tmp_path / f"mine{suffix}"
    file.write_bytes(b"mine")
    line = line.replace("OUT", file.as_uri() if remote else file.name)
    assert "already exists" in refused(line)
    command(f"{line} --overwrite")
    assert len(file.read_bytes()) > 20


@pytest.mark.parametrize("name", COMMANDS)
def test_another_runs_file_is_refused_even_with_overwrite(refused, name):
    line, suffix = COMMANDS[name]
    file = {".safetensors": "t001/best.safetensors", ".csv": "trials.csv", ".yml": "experiment.yml"}
    out = "run/" + file.get(suffix, "t001/pictures/step-000000004.png")
    assert "is a file of the run" in refused(f"{line.replace('OUT', out)} --overwrite")


def test_a_runs_file_is_known_by_any_of_its_names(refused, tmp_path):
    Path("trial").symlink_to("run/t001")
    Path("link.safetensors").symlink_to("run/t001/last.safetensors")
    Path("run/t001/of-a-callback.pth").write_bytes(b"mine")
    Path("run/result.json").write_text("{ damaged")
    names = ("trial/best.safetensors", "link.safetensors", (tmp_path / "run/t001/best.safetensors").as_uri())
    for out in (*names, "run/t001/of-a-callback.pth", "run/t002/best.safetensors"):
        assert "is a file of the run" in refused(f"export net.safetensors {out} --overwrite")


def test_a_bucket_is_guarded_as_a_disk_is(command, refused, tmp_path, monkeypatch):
    from pyarrow import fs

    bucket = fs.SubTreeFileSystem(str(tmp_path.parent), fs.LocalFileSystem())
    monkeypatch.setattr(
        "raysr.storage.paths._open_filesystem",
        lambda uri: (bucket, re.split(r"//|@|\?", uri)[1 + ("@" in uri)]),
    )
    home = f"store://{tmp_path.name}"
    image = next(Path("photos/hr").glob("*.png"))
    Path("photos/list.csv").write_text(f"hr/{image.name},cat\n")
    with_keys = f"store://key:secret@{tmp_path.name}/photos/list.csv?region=north"
    for line, message in {
        f"export net.safetensors {home}/other.safetensors": "already exists",
        f"export net.safetensors {home}/run/t001/best.safetensors?region=n --overwrite": "file of the run",
        f"upscale net.safetensors a.png {home}/run/t001/pictures --overwrite": "file of the run",
        f"embed metric.safetensors {home}/photos/list.csv {with_keys} --overwrite": "which is an input",
        f"preview e.yml data.train.hr={home}/photos/hr -o {home}/{image} --overwrite": "which is an input",
    }.items():
        assert message in refused(line), line
    command(f"export net.safetensors {home}/run/mine.safetensors")
    assert Path("run/mine.safetensors").is_file()


def test_a_runs_folder_takes_other_files_and_its_own_report(command):
    command("export run run/model.safetensors")
    command("export run run/model.safetensors --overwrite")
    Path("run/report.html").write_text("stale")
    command("report run")
    assert "<html" in Path("run/report.html").read_text()


def test_another_programs_result_file_makes_no_run(command):
    Path("result.json").write_text('{"accuracy": 0.9}')
    command("convert basicsr.yml -o experiment.yml")


def test_no_input_is_replaced_even_with_overwrite(refused, tmp_path):
    image = next(Path("photos/hr").glob("*.png"))
    rows = [f"{file},{file.parent.name}\n" for file in sorted(Path("photos/classes/val").glob("*/*"))]
    Path("list.csv").write_text("".join(rows))
    Path("link.csv").symlink_to("list.csv")
    Path("listed.csv").symlink_to(rows[0].partition(",")[0])
    os.link("net.safetensors", "hard.safetensors")
    Path("meta.txt").write_text("../../a.png\n")
    Path("middle.yml").write_text("extends: basicsr.yml\n")
    Path("top.yml").write_text("extends: middle.yml\n")
    for line in (
        "embed metric.safetensors list.csv list.csv",
        "embed metric.safetensors link.csv list.csv",
        "embed metric.safetensors list.csv listed.csv",
        f"embed metric.safetensors {(tmp_path / 'list.csv').as_uri()} list.csv",
        "compare metric.safetensors --images list.csv -o list.csv",
        "compare metric.safetensors --images photos/classes/val --gallery list.csv -o list.csv",
        "export net.safetensors hard.safetensors",
        "blend net.safetensors other.safetensors other.safetensors",
        "upscale net.safetensors photos/hr photos/hr",
        f"preview e.yml -o {image}",
        "preview e.yml data.train.list=meta.txt -o a.png",
        "convert top.yml -o top.yml",
        "convert top.yml -o middle.yml",
        "convert top.yml -o basicsr.yml",
    ):
        assert "which is an input" in refused(f"{line} --overwrite"), line


def test_a_table_beside_the_images_is_no_input(command):
    for _ in range(2):
        command("compare bicubic --scale 2 --set photos/hr -o photos/hr/table.md --overwrite")


def test_a_pipe_and_a_link_that_leads_nowhere_are_kept(command):
    os.mkfifo("pipe.yml")
    Path("link.yml").symlink_to("unmounted/e.yml")
    assert "a device or a pipe" in command("convert basicsr.yml -o pipe.yml --overwrite", status=2).err
    assert "already exists" in command("convert basicsr.yml -o link.yml", status=2).err


@pytest.mark.parametrize("remote", [False, True])
def test_upscale_goes_on_with_a_folder(command, refused, tmp_path, remote):
    for name in ("lr/1.png", "lr/2.png", "hr/2.png"):
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy("a.png", name)
    line = f"upscale bicubic lr {(tmp_path / 'hr').as_uri() if remote else 'hr'} --scale 4"
    assert "--skip-existing" in refused(line)
    assert "Leave out one" in refused(f"{line} --skip-existing --overwrite")
    assert "kept 1 " in command(f"{line} --skip-existing").out
    assert [Image.open(f"hr/{name}.png").width for name in "12"] == [32, 8]
    assert "wrote" not in command(f"{line} --skip-existing").out


def test_one_existing_sample_stops_all(command, refused):
    command("sample generative.safetensors out --count 3")
    *others, _ = sorted(contents("out"), key=lambda file: file.name)
    for file in others:
        file.unlink()
    assert "seed0-00002.png already exists" in refused("sample generative.safetensors out --count 3")
    command("sample generative.safetensors out --count 3 --seed 1")


def test_the_python_functions(command):
    pixels, model = np.zeros((4, 4, 3), np.uint8), raysr.load_model("net.safetensors")
    for name, call in {
        "array.png": lambda out, **options: raysr.upscale(model, pixels, out, **options),
        "file.png": lambda out, **options: raysr.upscale(model, "a.png", out, **options),
        "model.safetensors": lambda out, **options: raysr.export(model, out, **options),
    }.items():
        Path(name).write_bytes(b"mine")
        with pytest.raises(raysr.InputError, match="already exists"):
            call(name)
        assert Path(name).read_bytes() == b"mine"
        call(name, overwrite=True)
        assert Path(name).read_bytes() != b"mine"
        with pytest.raises(raysr.InputError, match="a file of the run"):
            call(f"run/t001/weights/{name}", overwrite=True)
    with pytest.raises(raysr.InputError, match="which is an input"):
        raysr.export(model, "net.safetensors", overwrite=True)
    assert raysr.upscale(model, "a.png", "file.png", skip_existing=True) == []


def test_init_replaces_only_its_own_schema(raysr_command):
    example, schema = Path("experiments/gan.yml"), Path("experiments/raysr.schema.json")
    raysr_command("init")
    original = example.read_text()
    example.write_text("mine")
    schema.write_text('{"title": "raysr experiment"}')
    raysr_command("init")
    assert example.read_text() == "mine" and "definitions" in json.loads(schema.read_text())
    schema.write_text("mine")
    assert "already exists" in raysr_command("init", status=2).err
    assert schema.read_text() == "mine"
    raysr_command("init", "--overwrite")
    assert example.read_text() == original


def test_fetch_replaces_only_the_sets_own_files(raysr_command, monkeypatch):
    from raysr.data.download.published import SETS, Archive, PublishedSet
    from tests.data.test_fetching import zipped

    content = zipped({"set/1.png": b"published"})
    checksum = f"sha256:{hashlib.sha256(content).hexdigest()}"
    archive = Archive(url="http://127.0.0.1/set.zip", checksum=checksum, size=len(content), folders=("set",))
    monkeypatch.setitem(SETS, "tiny", PublishedSet(about="", archives=(archive,)))
    Path("datasets/set").mkdir(parents=True)
    Path("datasets/set.zip").write_bytes(content)  # so nothing is downloaded
    for name in "12":
        Path(f"datasets/set/{name}.png").write_bytes(b"mine")
    for options, expected in (((), b"mine"), (("--overwrite",), b"published")):
        raysr_command("data", "fetch", "tiny", *options)
        assert [Path(f"datasets/set/{name}.png").read_bytes() for name in "12"] == [expected, b"mine"]


def test_clearing_the_cache_spares_the_users_files(raysr_command, tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSR_CACHE", str(tmp_path))
    raysr_command("eval", "bicubic", "--scale", 2, "--hr", RELEASED / "photos/hr")
    mine = [tmp_path / "baselines/paper.json", tmp_path / "features/faces.safetensors"]
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    raysr_command("cache", "clear")
    assert [*tmp_path.glob("baselines/*"), *tmp_path.glob("features/*")] == mine


def test_skip_existing_goes_on_where_the_output_lies_inside_the_input(command, refused):
    Path("album").mkdir()
    shutil.copy("a.png", "album/a.png")
    line = "upscale bicubic album album/large --scale 2"
    command(line)
    shutil.copy("a.png", "album/b.png")
    assert "which is an input" in refused(f"{line} --overwrite")
    assert "kept 1 output" in command(f"{line} --skip-existing").out
    assert sorted(file.name for file in Path("album/large").iterdir()) == ["a.png", "b.png"]


def test_a_name_that_no_file_can_have_is_refused(refused):
    Path("loop").symlink_to("loop")
    long = "a" * 300
    for line, message in {
        "upscale bicubic photos/hr loop --scale 2 --skip-existing": "not a writable folder",
        f"upscale bicubic {long}.png out.png --scale 2": "too long",
        f"embed metric.safetensors {long} out.csv": "too long",
    }.items():
        assert message in refused(line)


def test_preview_shows_a_stored_run_under_the_defaults_that_it_began_with(command):
    shutil.copytree(RELEASED / "runs/sr", "runs/e")
    assert "keeps its defaults" in command("preview e.yml --count 1 -o stored.png").err
    assert "keeps its defaults" not in command("preview e.yml name=new --count 1 -o new.png").err
