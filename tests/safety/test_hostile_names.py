"""Names of files that a spreadsheet, a terminal or a shell would obey."""

import csv
import shlex
import shutil
from pathlib import Path

import pytest
from PIL import Image

from tests.safety.test_outputs import COMMANDS, RELEASED, command  # noqa: F401

TITLE = "\x1b]0;owned\x07"  # it sets the terminal's title


def test_embed_writes_no_formula(raysr_command):
    for name in ("=HYPERLINK(1)/@a.png", "-1/b.png", "cat/c.png", "+2+3.png"):
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), "red").save(f"in/{name}")
    raysr_command("embed", RELEASED / "runs/metric", "in", "out.csv")
    rows = list(csv.reader(Path("out.csv").read_text().splitlines()))[1:]
    assert [row[:2] for row in rows] == [
        ["'+2+3.png", ""],
        ["'-1/b.png", "-1"],
        ["'=HYPERLINK(1)/@a.png", "'=HYPERLINK(1)"],
        ["cat/c.png", "cat"],
    ]
    assert sum(float(cell) ** 2 for cell in rows[0][2:]) == pytest.approx(1, abs=1e-4)


def test_no_command_prints_an_escape_code(command, tmp_path, monkeypatch):  # noqa: F811
    shutil.copytree("run", f"runs/{TITLE}")
    shutil.copy("net.safetensors", f"{TITLE}.safetensors")
    monkeypatch.setenv("RAYSR_CACHE", str(tmp_path / TITLE))
    lines = [line.replace("OUT", f"{TITLE}/{name}{suffix}") for name, (line, suffix) in COMMANDS.items()]
    lines += [f"eval {TITLE}.safetensors --hr photos/hr", f"eval {TITLE}.safetensors bicubic --hr photos/hr"]
    lines += [f"init {TITLE}", f"report runs/{TITLE}", "status", f"status runs/{TITLE}", "cache list"]
    mistaken = [lines[0], f"embed a b c {TITLE}", f"embed --{TITLE}", TITLE, f"export a b --weights {TITLE}"]
    for line, status in [*((line, 0) for line in lines), *((line, 2) for line in mistaken)]:
        printed = "".join(command(line, status))
        assert "\x1b" not in printed and "\x07" not in printed, line
        assert "owned" in printed or "--weights" in line, line


def test_a_name_that_is_too_long_is_refused(command):  # noqa: F811
    assert "name too long" in command(f"upscale bicubic a.png {'x' * 300}.png --scale 2", 2).err


def test_the_next_command_can_be_pasted_into_a_shell(raysr_command):
    folder = "my $(work); it's"
    last = raysr_command("init", folder).out.splitlines()[-1]
    assert shlex.split(last) == ["Next:", "raysr", "tune", f"{folder}/experiments/gan.yml"]
    last = raysr_command("convert", RELEASED / "basicsr.yml", "-o", f"{folder}.yml").out.splitlines()[-1]
    assert shlex.split(last) == ["Next:", "raysr", "check", f"{folder}.yml"]


@pytest.mark.parametrize("remote", [False, True])
def test_a_backslash_is_part_of_a_name(raysr_command, tmp_path, remote):
    Path("in").mkdir()
    names = ["a.png", "b\\c.png"]
    for name in names:
        Image.new("RGB", (8, 8)).save(f"in/{name}")
    source, out = ((tmp_path / name).as_uri() if remote else name for name in ("in", "out"))
    raysr_command("upscale", "bicubic", source, out, "--scale", 2)
    assert sorted(file.name for file in Path("out").iterdir()) == names
