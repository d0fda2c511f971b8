"""`--address` on a head without CPUs and two worker nodes, which cannot see the user's project."""

import json
import secrets
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from tests.cluster.autoscaler import autoscaling_cluster
from tests.cluster.servers import Nodes
from tests.commands.processes import Command, run
from tests.harness import write_experiment
from tests.models.test_spreading import contents
from tests.parts import TINY
from tests.prepare.piles import sets_of, write_scenes

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1200)]

IMAGES, WIDTH = 24, 45
OWN_NETWORK = f"""
import pathlib
import sys
import time

from torch import nn


class Net(nn.Sequential):
    '''On a node, it notes the height of each image, and stops at the third until the gate is opened.'''

    def __init__(self, notes: str):
        super().__init__(nn.Conv2d(3, 12, 3, padding=1), nn.PixelShuffle(2))
        self.notes, self.count = pathlib.Path(notes), 0

    def forward(self, image):
        if "ray" in sys.modules and image.shape[-1] == {WIDTH}:
            import ray

            with (self.notes / ray.get_runtime_context().get_node_id()).open("a") as file:
                print(image.shape[-2], file=file)
            self.count += 1
            while self.count >= 3 and not self.notes.with_name("gate").exists():
                time.sleep(0.1)
        return super().forward(image)
"""


CRASHING = """
import os, sys
from raysr.launch.mapping import open_mapper
from raysr.system.mapping import Work

with open_mapper(sys.argv[1]) as mapper:
    work = Work(lambda: lambda number: number or os._exit(1), if_crashing=str)
    results = list(mapper.map(work, [*range(1, 300), 0, 300]))  # in blocks of two
print(results[-3:])
"""


def seen(shared):
    """The images that each node has begun."""
    return {file.name: file.read_text().split() for file in (shared / "notes").iterdir()}


def write_project(folder):
    """A run of the user's own network, and a folder with its input."""
    project, shared = folder / "disk/project", folder / "shared"
    for each in (project, shared / "in", shared / "notes"):
        each.mkdir(parents=True)
    for index in range(IMAGES):
        pixels = np.random.default_rng(index).integers(0, 256, (30 + index, WIDTH, 3), np.uint8)
        Image.fromarray(pixels).save(shared / f"in/{index:02d}.png")
    (project / "own.py").write_text(OWN_NETWORK)
    write_experiment(project, TINY | {"generator": {"type": "own:Net", "notes": str(shared / "notes")}})
    run(project, "train", "experiment.yml", "--local", "train.steps=1")
    return project, shared


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rig")
    project, shared = write_project(folder)
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        nodes = Nodes(folder, folder / "disk")
        stack.callback(nodes.tear_down)
        nodes.start(workers=2)
        yield SimpleNamespace(
            project=project, shared=shared, nodes=nodes, on=("--address", nodes.cluster.address)
        )


def test_paths_that_the_nodes_cannot_see_are_refused(rig):
    bicubic = ("upscale", "bicubic", "--scale", 2, *rig.on)
    said = run(rig.project, *bicubic, rig.shared / "in/00.png", "out/a.png", status=2)
    assert f"does not share {rig.project}/out with this machine" in said
    (rig.project / "a.png").write_bytes((rig.shared / "in/00.png").read_bytes())
    said = run(rig.project, *bicubic, "a.png", rig.shared / "never", status=2)
    assert f"has no {rig.project}/a.png. Use a disk that all nodes share" in said
    assert not [*rig.project.glob("out"), *rig.project.glob(".*"), *rig.shared.glob("never")]


def test_scores_are_those_of_one_process(rig):
    command = ("eval", "runs/tiny", "--hr", rig.shared / "in", "--json")
    here, there = (run(rig.project, *command, *where) for where in ((), rig.on))
    here, there = (json.loads(said[said.index("{\n") :]) for said in (here, there))
    assert here == there and here["images"] == IMAGES


def test_a_pile_is_prepared_as_on_one_machine(rig):
    write_scenes(rig.shared / "pile", range(70))
    command = ("data", "prepare", rig.shared / "pile")
    for out, where in (("set-here", ()), ("set-there", rig.on)):
        run(rig.project, *command, rig.shared / out, "--val", 0.2, "--min-side", 16, *where)
    assert sets_of(rig.shared / "set-there") == sets_of(rig.shared / "set-here") != {}


def test_an_item_that_ends_its_process_is_given_up_alone(rig):
    said = run(rig.project, rig.nodes.cluster.address, launcher=("-c", CRASHING))
    assert '[299, "ends the worker\'s process each time, perhaps for lack of memory", 300]' in said


def test_a_folder_upscaled_on_two_nodes_of_which_one_is_killed_equals_the_local_result(rig):
    shared, lost = rig.shared, rig.nodes.workers[0]
    (shared / "in/07-bad.png").write_text("no image")

    with Command(rig.project, "upscale", "runs/tiny", shared / "in", shared / "there", *rig.on) as command:
        command.wait_for(lambda: [len(each) for each in seen(shared).values()] == [3, 3])
        assert len(list(shared.glob("there/.*.partial"))) == 2, "each node is in the middle of a file"
        rig.nodes.remove(lost)
        (shared / "gate").touch()
        said = command.expect(2)
    assert said.count("skipped 07-bad.png") == 1 and f"wrote {IMAGES} image(s)" in said
    run(rig.project, "upscale", "runs/tiny", shared / "in", shared / "here", status=2)
    assert (
        contents(shared / "there") == contents(shared / "here") and len(contents(shared / "here")) == IMAGES
    )
    counts = Counter(height for heights in seen(shared).values() for height in heights)
    repeated = {height for height, count in counts.items() if count > 1}
    assert seen(shared)[lost.node_id][-1] in repeated and repeated <= set(seen(shared)[lost.node_id])


def test_an_autoscaler_brings_gpu_nodes_and_each_gpu_gets_one_model(tmp_path, monkeypatch):
    project, shared = write_project(tmp_path)
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    node_types = {"gpu": {"resources": {"CPU": 2, "GPU": 1}, "max_workers": 2}}  # Ray only counts the GPU
    upscale = ("upscale", "runs/tiny", shared / "in")
    with (
        autoscaling_cluster(tmp_path, node_types) as cluster,
        Command(project, *upscale, shared / "there", "--address", cluster.address) as command,
    ):
        # A second model on a node would begin further images there.
        command.wait_for(lambda: [len(each) for each in seen(shared).values()] == [3, 3])
        (shared / "gate").touch()
        assert "although Ray counts a GPU there" in command.expect(0)
    run(project, *upscale, shared / "here")
    assert contents(shared / "there") == contents(shared / "here")
