"""A run goes on only under the code that it began with, comments and callbacks aside."""

import importlib
import json
import linecache
import shutil
import sys
import types

import pytest

import raysr
from raysr.errors import InputError
from tests.harness import write_experiment
from tests.parts import TINY

NETWORK = '''\
import time

import raysr
from torch import nn

import changing_blocks
from changing_chat import send

GAIN = 1.0


def stamp():
    return time.ctime()


class Net(nn.Module):
    """Small."""

    def __init__(self, upscale: int):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 3 * upscale**2, 1), nn.PixelShuffle(upscale))

    def forward(self, image):
        return changing_blocks.finish(self.body(image)) * GAIN  # scaled


class Notify(raysr.Callback):
    def on_start(self, trial):
        send(stamp(), "begun")
'''
MODULES = {
    "changing_net": NETWORK,
    "changing_blocks": "def finish(image):\n    return image + 0.5\n",
    "changing_chat": "ROOM = 'a'\nprint\n\ndef send(*words):\n    return ROOM\n",
}
VALUES = TINY | {
    "generator": {"type": "changing_net:Net"},
    "callbacks": {"notify": {"type": "changing_net:Notify"}},
    "train": {"steps": 2, "batch_size": 2},
}


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Writes the modules. Gives a function that edits one, as seen by a new process."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def forget():
        for name in MODULES:
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    def replace(name, old, new):
        file = tmp_path / f"{name}.py"
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
        forget()

    for name, text in MODULES.items():
        (tmp_path / f"{name}.py").write_text(text)
    yield replace
    forget()


def words(printed):
    return " ".join((printed.out + printed.err).split())


@pytest.mark.parametrize(
    ("module", "old", "new", "named"),
    [
        ("changing_net", "GAIN = 1.0", "GAIN = 0.5", "changing_net.py: changed GAIN"),
        ("changing_net", ") * GAIN", ") / GAIN", "changing_net.py: changed Net"),
        ("changing_net", "class Notify", "Net.eval = nn.Module.train\nclass Notify", "changing_net.py"),
        ("changing_blocks", "0.5", "0.25", "changing_blocks.py: changed finish"),
    ],
)
def test_changed_code_is_refused_by_its_file(tmp_path, raysr_command, edit, module, old, new, named):
    file = write_experiment(tmp_path, VALUES)
    raysr_command("train", file, "--local")
    edit(module, old, new)
    for _ in range(2):
        said = words(raysr_command("train", file, "--local", status=2))
        assert named in said and "--accept-changes" in said
    edit(module, new, old)
    raysr_command("train", file, "--local")


@pytest.mark.parametrize("keys", [{}, {"stages": {"a": {}, "b": {}}}], ids=["single", "stages"])
def test_accepted_code_is_recorded_and_scored(tmp_path, raysr_command, edit, keys):
    file = write_experiment(tmp_path, VALUES | keys)
    record = tmp_path / "runs/tiny" / ("b" if keys else "") / "result.json"
    raysr_command("train", file, "--local")
    old = json.loads(record.read_text())["trials"][0]["best"]["psnr"]
    edit("changing_net", "GAIN = 1.0", "GAIN = 0.1")
    raysr_command("train", file, "--local", status=2)
    raysr_command("train", file, "--local", "--accept-changes")
    raysr_command("train", file, "--local")
    assert abs(json.loads(record.read_text())["trials"][0]["best"]["psnr"] - old) > 1
    raysr.load_model(tmp_path / "runs/tiny")


def test_comments_formatting_callbacks_and_new_definitions_are_no_change(tmp_path, raysr_command, edit):
    file = write_experiment(tmp_path, VALUES)
    raysr_command("train", file, "--local")
    edit("changing_net", '"""Small."""', "# Tiny.")
    edit("changing_net", "  # scaled", "")
    edit("changing_net", "Conv2d(3, ", "Conv2d(\n            3,\n            ")
    edit("changing_net", "import time", "'''Mine.'''\nimport os\nimport time")
    edit("changing_net", '"begun"', "os.name")
    edit("changing_net", "time.ctime()", "time.time()")
    edit("changing_net", "class Notify", "def unused():\n    return 1\n\nclass Notify")
    edit("changing_chat", "'a'\nprint", "'b'\nrepr")
    raysr_command("train", file, "--local")
    edit("changing_net", "os.name", "os.sep")
    raysr_command("train", file, "--local", "callbacks.notify=null")


def test_a_run_that_stored_no_digest_goes_on(tmp_path, raysr_command, edit):
    file = write_experiment(tmp_path, VALUES)
    raysr_command("train", file, "--local")
    shutil.rmtree(tmp_path / "runs/tiny/fingerprints")
    edit("changing_net", "GAIN = 1.0", "GAIN = 1.00001")
    raysr_command("train", file, "--local")
    edit("changing_net", "GAIN = 1.00001", "GAIN = 2.0")
    raysr_command("train", file, "--local", status=2)


CELL = '''\
import dataclasses

import torch
from torch import nn

from changing_blocks import finish

GAIN, OTHER, API_KEY, seen = 1.0, 1, "first", []


@dataclasses.dataclass
class Shape:
    side: int = 1
    power: float = 1.0
    title: str = "a"


shape = Shape(power=1.0, title="mine")
seen.append(seen)


@torch.enable_grad()
def scaled(image, by=1.0):
    seen.append(API_KEY)
    return image * GAIN**shape.power * by


class Net(nn.Module):
    """Small."""

    shift = 0.0

    def __init__(self, upscale: int):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 3 * upscale**2, Shape().side), nn.PixelShuffle(upscale))

    def forward(self, image):
        return finish(scaled(self.body(image))) + self.shift  # shifted
'''


def test_the_classes_of_a_notebook_are_compared(tmp_path, monkeypatch, edit):
    values = VALUES | {"generator": {"type": "__main__:Net"}, "callbacks": {}}

    def run_cell(text):
        """As IPython does, whose cells have source but no file."""
        name, main = f"<cell {hash(text)}>", types.ModuleType("__main__")
        monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(keepends=True), name))
        monkeypatch.setitem(sys.modules, "__main__", main)
        exec(compile(text, name, "exec"), vars(main))
        return train()

    def train():
        return raysr.run(raysr.load(write_experiment(tmp_path, values)), local=True).status

    assert run_cell(CELL) == train() == "finished"
    harmless = CELL.replace("Small.", "Tiny.").replace("# shifted", "").replace('1, "first"', '2, "second"')
    assert run_cell("\n\n" + harmless.replace("mine", "ours")) == "finished"
    for old, new, named in [
        ("= 1.0, 1,", "= 0.5, 1,", "GAIN"),
        ("(power=1.0", "(power=2.0", r"shape\.power"),
        ("by=1.0", "by=2.0", "scaled"),
        ("shift = 0.0", "shift = 0.1", r"Net\.shift"),
        ("+ self.shift", "- self.shift", r"Net\.forward"),
    ]:
        with pytest.raises(InputError, match=f"the script or notebook: changed {named}\n"):
            run_cell(CELL.replace(old, new))
    edit("changing_blocks", "0.5", "0.25")
    with pytest.raises(InputError, match=r"changing_blocks\.py: changed finish"):
        run_cell(CELL)


def test_a_worker_refuses_a_module_that_was_edited_after_the_command_began(tmp_path, shared_ray, edit):
    tuner = raysr.build_tuner(raysr.load(write_experiment(tmp_path, VALUES)))
    edit("changing_blocks", "0.5", "0.25")
    with pytest.raises(InputError, match=r"changing_blocks\.py: changed finish"):
        tuner.fit()
