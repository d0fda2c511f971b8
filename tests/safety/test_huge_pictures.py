"""Sizes that would take hours or all memory are refused before any of it is spent."""

import struct
import time
from pathlib import Path

import pytest
from PIL import Image


@pytest.fixture
def refused(raysr_command):
    def run(*arguments):
        began = time.thread_time()
        error = raysr_command("upscale", "bicubic", *arguments, status=2).err
        assert time.thread_time() - began < 5 and not list(Path().glob("*out*"))
        return error

    return run


@pytest.mark.parametrize(
    ("side", "options", "message"),
    [
        (8, ("--scale", 2000), "--size 2000x"),
        (1000, ("--scale", 100), "100000x100000 pixels"),
        (8, ("--size", "9000x999999"), "9000x999999 pixels"),
    ],
)
def test_a_huge_output(refused, side, options, message):
    Image.new("L", (side, side)).save("a.png")
    assert message in refused("a.png", "out.png", *options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("side", "scale", "message"),
    [(13000, 2, "has frames of more than"), (60000, 2, "has frames of more than"), (400, 50, "20000x20000")],
)
def test_a_huge_animation(refused, side, scale, message):
    pytest.importorskip("av")
    Image.new("P", (8, 8)).save("a.gif")
    content = Path("a.gif").read_bytes()
    Path("a.gif").write_bytes(content[:6] + struct.pack("<2H", side, side) + content[10:])  # its canvas
    assert message in refused("a.gif", "out.gif", "--scale", scale)
