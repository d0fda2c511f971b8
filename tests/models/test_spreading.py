"""`--address` gives the results of one process. The work is only pickled here, and not sent to nodes."""

import json
import pickle
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
from PIL import Image

import raysr
from raysr import model_api
from raysr.config.user_code import references_in
from raysr.launch import mapping
from raysr.models.load import load_model
from raysr.storage.cache_budget import mirrors_folder
from raysr.system.mapping import Mapper, Worker
from tests.commands.processes import ROOT
from tests.harness import experiment_from, train
from tests.models.test_upscaling import random_pixels
from tests.networks.small import save_small
from tests.styles.burst.parts import write_synthetic_burst
from tests.styles.test_contract import EXAMPLES

CLUSTER = ("--address", "head:6379")


class Pickling(Mapper):
    """Two workers that share nothing with the caller but the disk, and finish the items backwards."""

    def __init__(self):
        self.passes, self.before_setup = [], lambda: None

    def completed(self, work, items):
        if not items:
            return
        self.passes.append((work, items, sent := cloudpickle.dumps(work.setup)))
        self.before_setup()
        workers = [Worker(pickle.loads(sent)) for _ in range(2)]
        for index in reversed(range(len(items))):
            outcome = workers[index % 2](index, pickle.loads(pickle.dumps(items[index])))
            yield pickle.loads(pickle.dumps(outcome)).unpack()


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    mapper = Pickling()
    monkeypatch.setenv("RAYSR_CACHE", str(tmp_path / "cache"))
    for module in (mapping, model_api):
        monkeypatch.setattr(module, "open_cluster", lambda address: nullcontext(address and mapper))
    return mapper


def trained(name, folder):
    example = EXAMPLES[name]
    outcome = train(experiment_from(folder, example.values, *example.write_data(folder)))
    return f"{outcome.folder}/last.safetensors", example.trust


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "in/inner").mkdir(parents=True)
    for index, name in enumerate(("a.png", "a.jpg", "inner/b.png", "inner/c.png", "z.png")):
        Image.fromarray(random_pixels(3, size=(40 + index, 44))).save(tmp_path / "in" / name)
    save_small(tmp_path / "net.safetensors", "compact")
    return tmp_path / "in"


@pytest.mark.parametrize("style", EXAMPLES)
def test_every_style_gets_the_scores_of_one_process(raysr_command, tmp_path, cluster, style):
    file, trust = trained(style, tmp_path)
    named = load_model(file, trust).card.model_dump()
    trust = [f"--trust={name}" for name in references_in(named)]
    spread = json.loads(raysr_command("eval", file, "--json", *trust, *CLUSTER).out)
    assert spread == json.loads(raysr_command("eval", file, "--json", *trust).out)
    assert cluster.passes and all(work.uses_gpu for work, _, _ in cluster.passes)
    # A set that was sent whole would name this machine's copies of remote files.
    assert not any(b"raysr.data.imageset" in sent for _, _, sent in cluster.passes)


def test_several_upscalers_and_metrics_share_one_pass(raysr_command, photos, cluster):
    command = (
        "eval",
        "net.safetensors",
        "bicubic",
        "--hr",
        "in",
        "--metric",
        "tests.models.test_own_style:worst",
    )
    command = (*command[:-1], f"{{type: '{command[-1]}', better: lower}}", "--json")
    assert raysr_command(*command, *CLUSTER).out == raysr_command(*command).out
    ((work, items, _),) = cluster.passes
    assert len(items) == 2 * 5 and work.code == ["tests.models.test_own_style:worst"]


def test_a_worker_with_other_images_is_refused(raysr_command, photos, cluster):
    cluster.before_setup = lambda: Image.fromarray(random_pixels(3, size=(50, 50))).save(photos / "z.png")
    assert "other images" in raysr_command("eval", "net.safetensors", "--hr", "in", *CLUSTER, status=2).err


def test_a_folder_is_upscaled_alike_and_its_bad_file_is_named(raysr_command, photos, cluster):
    (photos / "inner/bad.png").write_text("no image")
    frames = [Image.fromarray(np.roll(random_pixels(3, size=(16, 16)), shift, 0)) for shift in range(3)]
    frames[0].save(photos / "moving.png", save_all=True, append_images=frames[1:])
    options = ("--scale", 3, "--tile", 16, "--ensemble")
    for out, where in (("here", ()), ("there", CLUSTER)):
        said = raysr_command("upscale", "net.safetensors", "in", out, *options, *where, status=2).err
        assert "skipped inner/bad.png" in said and "1 of the 7 inputs" in said
    assert contents("there") == contents("here") and len(contents("here")) == 6
    assert Image.open("there/moving.png").n_frames == 3
    ((work, _, _),) = cluster.passes
    assert (work.reads, work.writes) == ([str(photos)], [str(photos.with_name("there"))])


def test_a_remote_folder_is_not_copied_and_can_hold_its_outputs(raysr_command, photos, cluster):
    raysr_command("upscale", "net.safetensors", "in", "here")
    command = ("upscale", "net.safetensors", photos.as_uri(), (photos / "out").as_uri(), *CLUSTER)
    raysr_command(*command)
    (photos / "out/z.png").unlink()
    assert "kept 4 output(s)" in raysr_command(*command, "--skip-existing").out
    assert contents(photos / "out") == contents("here") and not mirrors_folder().exists()


def test_remote_bursts_are_upscaled_alike(raysr_command, tmp_path, cluster):
    file, _ = trained("burst", tmp_path)
    write_synthetic_burst(tmp_path / "bursts")
    raysr_command("upscale", file, "bursts", "here")
    raysr_command("upscale", file, (tmp_path / "bursts").as_uri(), "there", *CLUSTER)
    assert contents("there") == contents("here") != {}


def test_python_sends_a_modules_present_weights(photos, cluster, tmp_path):
    module = raysr.load_model(tmp_path / "net.safetensors")
    with torch.no_grad():
        next(module.parameters()).mul_(0.5)
    (tmp_path / "net.safetensors").unlink()
    raysr.upscale(module, photos, tmp_path / "here")
    assert len(raysr.upscale(module, photos, tmp_path / "there", address="auto")) == 5
    assert contents(tmp_path / "there") == contents(tmp_path / "here")
    assert raysr.evaluate(module, hr=photos, address="auto") == raysr.evaluate(module, hr=photos)
    assert len(cluster.passes) == 2
    with pytest.raises(raysr.InputError, match="`address` is for a path"):
        raysr.upscale(module, random_pixels(3), address="auto")


def test_embeddings_are_alike_and_all_bad_files_are_named(raysr_command, tmp_path, photos, cluster):
    file, trust = trained("metric", tmp_path / "run")
    options = ("--batch-size", 2, *(f"--trust={name}" for name in trust))
    shutil.copytree(photos, tmp_path / "clean")
    for name in ("a0.png", "inner/d.png", "inner/e.png", "inner/f.png"):
        (photos / name).write_text("no image")
    said = raysr_command("embed", file, "in", "no.npz", *options, *CLUSTER, status=2).err
    assert "4 files" in said and "in/inner/f.png" in said and "--skip-bad" in said
    raysr_command("embed", file, "in", "here.npz", "--skip-bad", *options)
    raysr_command("embed", file, photos.as_uri(), "there.npz", "--skip-bad", *options, *CLUSTER)
    raysr_command("embed", file, "clean", "clean.npz", *options)
    here, there, clean = (np.load(f"{name}.npz") for name in ("here", "there", "clean"))
    assert all(np.array_equal(here[key], there[key]) for key in here) and not Path("no.npz").exists()
    assert np.array_equal(there["names"], clean["names"])
    assert np.allclose(there["embeddings"], clean["embeddings"], atol=1e-6)


@pytest.mark.slow
def test_one_machine_imports_no_ray(photos):
    script = (
        "import raysr, sys; raysr.upscale('bicubic', 'in', 'out', scale=2); "
        "raysr.evaluate('bicubic', hr='in', scale=2); assert 'ray' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path[0] = {str(ROOT)!r}; {script}"],
        cwd=photos.parent,
        check=True,
    )


def test_an_empty_address_is_refused(raysr_command, photos):
    said = raysr_command("upscale", "net.safetensors", "in", "out", "--address", "", status=2).err
    assert "--address is empty" in said
