"""Networks from repositories that are not installed: `--archs` and `type: path/to/file.py:Name`."""

import importlib.util
import json
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from types import ModuleType

import pytest
import torch
import yaml

import raysr
from raysr.config import repository
from raysr.errors import InputError
from raysr.networks.catalog import GeneratorConfig
from raysr.weights.files import read_weights
from tests.importers.files import ADVERSARIAL, REDUX, write_images, write_options

NEVER = "raise RuntimeError('this file must not be run')\n"
FORK = {
    "setup.py": NEVER,
    "basicsr/__init__.py": NEVER,
    "basicsr/archs/__init__.py": NEVER,
    "basicsr/archs/other_arch.py": f"{NEVER}@ARCH_REGISTRY.register()\nclass TinyOther: ...\n",
    "basicsr/utils/__init__.py": "from .options import parse\nfrom .logger import get_root_logger\n",
    "basicsr/utils/options.py": NEVER,
    "basicsr/utils/logger.py": "import a_logging_service\n\ndef get_root_logger(): ...\n",
    "basicsr/archs/gain.py": "GAIN = 1.0\n",
    "basicsr/archs/arch_util.py": """\
from basicsr.utils import get_root_logger

def gain():
    from basicsr.archs.gain import GAIN
    return GAIN
""",
    "basicsr/archs/tiny_arch.py": """\
from pathlib import Path
from torch import nn
from basicsr.utils.registry import ARCH_REGISTRY
from .arch_util import gain

Path("imported").touch()

@ARCH_REGISTRY.register()
class Tiny(nn.Sequential):
    def __init__(self, upscale=4, in_chans=3, scale=0.5, norm="batch"):
        super().__init__(nn.Conv2d(in_chans, in_chans * upscale**2, 3, padding=1), nn.PixelShuffle(upscale))
        self.given = upscale, in_chans, scale, norm

    def forward(self, lr):
        return super().forward(lr) * gain()

@ARCH_REGISTRY.register(suffix="basicsr")
class Critic(nn.Conv2d):
    def __init__(self, num_in_ch: list, input_size=5):
        super().__init__(num_in_ch, 1, input_size)
""",
}
LIKE_REDUX = {
    "traiNNer/archs/__init__.py": NEVER,
    "traiNNer/archs/a_arch.py": f"{NEVER}@ARCH_REGISTRY.register()\nclass Loose: ...\n",
    "traiNNer/archs/b_arch.py": """\
from torch import nn
from traiNNer.utils.registry import SPANDREL_REGISTRY

def network(scale=4):
    return nn.Sequential(nn.Conv2d(3, 3 * scale**2, 1), nn.PixelShuffle(scale))

@SPANDREL_REGISTRY.register()
def loose(**kwargs):
    return network(**kwargs)
""",
}
TINY = "network_g={type: Tiny, upscale: 2}"
FILE = "fork/basicsr/archs/tiny_arch.py"
TRAIN = ("train", "options.yml", "--local", "name=run", "tracking=false", "resources=null")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def run_in(raysr_command, tmp_path, monkeypatch):
    """A command that knows nothing of what earlier ones imported."""
    path = list(sys.path)

    def run(folder, *arguments, user="author", status=0):
        for name in [name for name in sys.modules if re.match(r"file_[0-9a-f]{12}_", name)]:
            del sys.modules[name]
        folder.mkdir(exist_ok=True)
        monkeypatch.setattr(repository, "_working_folders", [])
        monkeypatch.setattr(sys, "path", list(path))
        monkeypatch.setenv("RAYSR_CODE_COPY", "")
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / user))
        monkeypatch.chdir(folder)
        return raysr_command(*arguments, status=status)

    return run


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    write(folder / "fork", FORK)
    write_images(folder / "images")
    write_images(folder / "held")
    write_options(folder, TINY)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(repository, "_working_folders", [])
    return folder


def generator(archs="fork"):
    config = raysr.load("options.yml", archs=archs).config
    return config.generator.create(scale=config.scale, upscale=config.scale, num_in_ch=3)


def test_a_forks_networks_get_the_arguments_that_they_get_there(project):
    network = "network_g={type: Tiny, upscale: 2, in_chans: 1, norm: null}"
    write_options(project, *ADVERSARIAL, network, "network_d={type: Critic, num_in_ch: 1}")
    assert generator().given == (2, 1, 0.5, None)
    critic = raysr.load("options.yml", archs="fork").config.discriminator
    assert critic.type == f"{FILE}:Critic"
    assert critic.create(num_in_ch=1, input_size=32).kernel_size == (5, 5)


def test_reduxs_generator_is_found_in_its_order_and_gets_the_scale(project):
    write(project / "redux", LIKE_REDUX)
    write_options(project, "network_g={type: LOOSE, scale: 3}", base=REDUX)
    assert generator("redux")(torch.zeros(1, 3, 4, 4)).shape == (1, 3, 8, 8)


def test_a_fork_without_a_registry_goes_before_the_built_in_network(project):
    text = "from torch import nn\nfrom blocks import Base\nclass EDSR(Base): ...\n"
    blocks = "from torch.nn import Identity as Base\n"
    write(project / "plain-1.0", {"models/archs/EDSR_arch.py": text, "blocks.py": blocks})
    write_options(project, "network_g={type: EDSR}")
    assert isinstance(generator("plain-1.0"), torch.nn.Identity)
    assert raysr.load("options.yml", archs="fork").config.generator.type == "edsr"


def test_two_repositories_and_an_imported_basicsr_do_not_mix(project, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "basicsr", installed := ModuleType("basicsr"))
    first = generator()
    other = tmp_path / "other"
    write(other / "fork", FORK | {"basicsr/archs/gain.py": "GAIN = 3.0\n"})
    shutil.copy("options.yml", other)
    monkeypatch.chdir(other)
    (second := generator()).load_state_dict(first.state_dict())
    image = torch.rand(1, 3, 4, 4)
    torch.testing.assert_close(second(image), 3 * first(image))
    assert sys.modules["basicsr"] is installed
    assert not [name for name in sys.modules if name.startswith("basicsr.")]


def test_a_file_alone_borrows_the_helpers_of_an_installed_basicsr(project, tmp_path, monkeypatch):
    text = FORK["basicsr/archs/tiny_arch.py"].replace("from .arch_util", "from basicsr.archs.arch_util")
    write(tmp_path / "alone", {"tiny_arch.py": text, "setup.py": ""})
    with pytest.raises(InputError, match=r"needs the package `basicsr`.*tiny_arch.py:4"):
        generator(tmp_path / "alone")
    monkeypatch.syspath_prepend(write(tmp_path / "site-packages", FORK))
    assert generator(tmp_path / "alone")(torch.zeros(1, 3, 4, 4)).shape == (1, 3, 8, 8)
    assert "basicsr" not in sys.modules


def test_a_file_may_use_its_package_which_imports_it_and_a_compiled_module(project):
    compiled = Path(importlib.util.find_spec("markupsafe._speedups").origin)
    package = "SIZE = 2\nfrom .net import Net\n"
    net = """\
from torch import nn
from . import SIZE, _speedups

class Net(nn.PixelShuffle):
    def __init__(self):
        from nets import Net as again
        super().__init__(SIZE)
        self.found = again, _speedups.__file__
"""
    write(project / "nets", {"__init__.py": package, "net.py": net})
    copy = shutil.copy(compiled, project / "nets")
    write_options(project, "network_g={type: 'nets/net.py:Net'}")
    network = generator(None)
    assert (network.upscale_factor, network.found) == (2, (type(network), copy))


def test_torch_compiles_it(project):
    write(project / "fork", {"basicsr/archs/arch_util.py": "def gain():\n    return len('ab')\n"})
    network, image = generator(), torch.rand(1, 3, 4, 4)
    torch.testing.assert_close(torch.compile(network, backend="eager", fullgraph=True)(image), network(image))


@pytest.mark.parametrize(
    ("files", "change", "archs", "message"),
    [
        ({}, "network_g.type=Tinny", "fork", "nor in the `*_arch.py` files of fork. Did you mean 'Tiny'"),
        ({}, "network_g.widht=3", "fork", "generator.widht: unknown key"),
        ({}, "network_g.strict=false", "fork", "cannot reach the network"),
        ({}, TINY, "nowhere", "there is no such folder"),
        ({}, TINY, "images", "holds no `*_arch.py`"),
        ({"b/tiny_arch.py": FORK["basicsr/archs/tiny_arch.py"]}, TINY, "fork", "defined more than once"),
        ({"basicsr/archs/arch_util.py": "import mamba_of_mine.ops"}, TINY, "fork", "package `mamba_of_mine`"),
        ({}, "network_g.type=fork/none.py:Tiny", "fork", "there is no file fork/none.py"),
    ],
)
def test_a_mistake_is_named(run_in, project, files, change, archs, message):
    write(project / "fork", files)
    write_options(project, TINY, change)
    said = " ".join(run_in(project, "convert", "options.yml", "--archs", archs, status=2).err.split())
    assert message in said


def test_each_command_takes_the_folder_for_an_option_file_alone(run_in, project):
    assert "--archs DIR" in run_in(project, "check", "options.yml", status=2).err
    run_in(project, "check", "options.yml", "resources=null", "tracking=false", "--archs", "fork")
    run_in(project, "preview", "options.yml", "--archs", "fork")
    run_in(project, "convert", "options.yml", "--archs", project / "fork", "-o", "mine.yml")
    assert yaml.safe_load(Path("mine.yml").read_text())["generator"]["type"] == f"{FILE}:Tiny"
    for given in ("mine.yml", "images"):
        assert "is for an option file" in run_in(project, "train", given, "--archs", "fork", status=2).err


def test_mmagics_config_is_refused_without_being_run(run_in, project):
    Path("edsr.py").write_text("_base_ = ['../base.py']\nopen('ran', 'w')\nmodel = dict(type='Base')\n")
    for command in ("train", "convert"):
        assert "MMagic's Python config" in run_in(project, command, "edsr.py", status=2).err
    assert not Path("ran").exists()


def psnr(printed):
    return json.loads(printed.out)["psnr"]


def test_it_is_the_users_own_code(run_in, project, tmp_path):
    run_in(project, *TRAIN, "--archs", "fork")
    copied = {each.name for each in Path("runs/run/code").rglob("*.py")}
    assert copied == {"__init__.py", "tiny_arch.py", "arch_util.py", "gain.py", "logger.py"}
    score = psnr(run_in(project, "eval", "runs/run", "--json"))
    assert score == pytest.approx(raysr.open_run("runs/run").history().filter(like="/psnr").max().item())
    run_in(project, "export", "runs/run", "model.onnx")

    Path("imported").unlink()
    for command in (["eval"], ["eval", "code=saved"], ["train", "--local"]):
        refused = run_in(project, command[0], "runs/run", *command[1:], user="stranger", status=2)
        assert f"--trust {FILE}:Tiny" in " ".join(refused.err.split())
    assert not Path("imported").exists()
    moved = f"{shutil.copytree('fork', tmp_path / 'moved')}/basicsr/archs/tiny_arch.py:Tiny"
    assert psnr(run_in(project, "eval", "runs/run", "--json", "--trust", moved, user="stranger")) == score

    Path("fork/basicsr/archs/gain.py").write_text("GAIN = 0.5\n")
    assert "GAIN" in run_in(project, *TRAIN, "--archs", "fork", status=2).err
    assert "code has changed" in " ".join(run_in(project, "eval", "runs/run", status=2).err.split())
    assert psnr(run_in(project, "eval", "runs/run", "code=saved", "--json")) == score
    shutil.rmtree("fork")
    run_in(project, "train", "runs/run", "name=again", "--local")
    first, again = (read_weights(raysr.open_run(f"runs/{name}").best_weights) for name in ("run", "again"))
    torch.testing.assert_close(again, first, rtol=0, atol=0)


@pytest.mark.parametrize("place", ["inside", "above", "absolute", "home"])
def test_a_bundle_trains_again_without_the_repository(run_in, project, tmp_path, monkeypatch, place):
    monkeypatch.setenv("HOME", str(tmp_path))
    fork = project / "fork" if place == "inside" else (project / "fork").rename(tmp_path / "fork")
    run_in(project, *TRAIN, "--archs", {"above": "../fork", "home": "~/fork"}.get(place, fork))
    run_in(project, "export", "runs/run", "m.safetensors")
    assert str(fork).encode() not in Path("m.safetensors").read_bytes()
    run_in(
        project,
        "eval",
        "m.safetensors",
        "--hr",
        "held/hr",
        "--trust",
        f"{fork}/basicsr/archs/tiny_arch.py:Tiny",
    )
    run_in(project, "export", "runs/run", "b.zip")
    shutil.rmtree(fork)
    with zipfile.ZipFile("b.zip") as archive:
        archive.extractall(folder := tmp_path / "far/away")
        assert not [name for name in archive.namelist() if str(fork).encode() in archive.read(name)]
    card = (folder / "README.md").read_text()
    trust = re.search(r"[\w./-]+\.py:Tiny", card)[0]
    given = ("model.safetensors", "code=saved", "--hr", project / "held/hr")
    run_in(folder, "eval", *given, user="reader", status=2)
    run_in(folder, "eval", *given, "--trust", trust, user="reader")
    data = {"train": "images", "val.held-out": "held"}
    changes = [
        f"data.{key}.{side}={project / name / side}" for key, name in data.items() for side in ("hr", "lr")
    ]
    command = shlex.split(re.search(r"```bash\nraysr (.*)", card)[1])
    run_in(folder, *command, *changes, "tracking=false", "--local", user="reader")
    again = read_weights(raysr.open_run(folder / "runs/run").best_weights)
    torch.testing.assert_close(again, read_weights(folder / "model.safetensors"), rtol=0, atol=0)


def test_a_file_for_testing_scores_a_forks_weights(run_in, project):
    network = generator()
    torch.save({"params": network.state_dict()}, "net.pth")
    changes = ("train=null", "datasets.train=null", "path.pretrain_network_g=net.pth")
    write_options(project, TINY, *changes)
    printed = run_in(project, "convert", "options.yml", "--archs", "fork").out
    _, *command = shlex.split(printed.replace("\\\n", ""))
    run_in(project, *command)
    arguments = {"type": f"{FILE}:Tiny", "model_scale": 2}
    image = torch.rand(1, 3, 8, 8)
    torch.testing.assert_close(raysr.load_model("net.pth", arguments=arguments)(image), network(image))


def test_a_scale_beside_upscale_keeps_its_default_and_a_wrong_upscale_is_refused(run_in, project):
    section = GeneratorConfig.of_values({"type": f"{FILE}:Tiny"})
    assert section.create(scale=2, upscale=2).given == (2, 3, 0.5, "batch")
    assert (
        "generator.upscale" in run_in(project, *TRAIN, "generator.upscale=3", "--archs", "fork", status=2).err
    )


def test_a_strangers_copy_does_not_replace_the_users_file(project, tmp_path, monkeypatch):
    reference = f"../project/{FILE}:Tiny"
    theirs = write(tmp_path / "theirs", dict.fromkeys(repository.copy_names(reference), NEVER))
    torch.save({"params": generator().state_dict()}, theirs / "net.pth")
    write(project / "fork/bundle/code/by-path", {"tiny_arch.py": NEVER + FORK["basicsr/archs/tiny_arch.py"]})
    generator()
    monkeypatch.chdir(theirs)
    raysr.load_model("net.pth", arguments={"type": reference, "model_scale": 2})


def test_arrays_beside_it_go_with_its_code(run_in, project):
    reading = (
        "import pathlib, torch\nGAIN = torch.load(pathlib.Path(__file__).parent / 'tables' / 'gain.pt')\n"
    )
    write(project / "fork/basicsr/archs", {"gain.py": reading, "tables/unused.pt": ""})
    torch.save(0.5, table := project / "fork/basicsr/archs/tables/gain.pt")
    run_in(project, *TRAIN, "--archs", "fork")
    assert [each.name for each in Path("runs/run/code").rglob("*.pt")] == ["gain.pt"]
    score = psnr(run_in(project, "eval", "runs/run", "--json"))
    torch.save(0.25, table)
    assert "gain.pt" in run_in(project, *TRAIN, "--archs", "fork", status=2).err
    run_in(project, "train", "options.yml", "--local", "name=other", *TRAIN[4:], "--archs", "fork")
    assert "gain.pt" in run_in(project, "diff", "runs/run", "runs/other").out
    shutil.rmtree("fork")
    assert psnr(run_in(project, "eval", "runs/run", "code=saved", "--json")) == score
    run_in(project, "export", "runs/run", "b.zip")


def test_a_jobs_package_is_enough(project, tmp_path):
    from raysr.launch.backends.cluster.jobs.package import write_package
    from raysr.launch.backends.cluster.jobs.spec import JobSpec
    from raysr.training.options import RunOptions

    fork = (project / "fork").rename(tmp_path / "fork")
    reading = "import pathlib\nGAIN = float(pathlib.Path(__file__).with_name('gain.txt').read_text())\n"
    write(fork / "basicsr/archs", {"gain.py": reading, "gain.txt": "0.5"})
    spec = JobSpec(raysr.load("options.yml", archs=fork).document, project, RunOptions())
    write_package(project / "job.zip", spec, [fork / "basicsr/archs/gain.txt"], [])
    (fork / "basicsr/archs/gain.py").write_text(NEVER)  # edited on a shared disk while the job waits
    shutil.unpack_archive("job.zip", tmp_path / "job")
    job = f"""
from raysr.config.parts import import_object
import_object({spec.document.values["generator"]["type"]!r})
import sys
print(*(each.gain() for name, each in list(sys.modules.items()) if name.endswith("_tiny_arch")))
"""
    done = subprocess.run([sys.executable, "-c", job], cwd=tmp_path / "job", capture_output=True, text=True)
    assert done.stdout.split() == ["0.5"], done.stderr


@pytest.mark.slow
@pytest.mark.services
def test_it_trains_on_ray_and_its_mlflow_model_needs_no_repository(project, shared_ray):
    import mlflow.pyfunc

    from raysr.storage.paths import StoredPath
    from raysr.tracking.model_folder import WEIGHTS_PATH, write_model

    experiment = raysr.load("options.yml", ["tracking=false", "resources=null"], archs="fork")
    result = raysr.run(experiment, sweep=False)
    assert result.status == "finished"
    image = torch.rand(1, 3, 8, 8)
    wanted = result.best_model()(image).detach()
    write_model(StoredPath(str(result.best_weights)), project / "model")
    shutil.copy(str(result.best_weights), project / "model" / WEIGHTS_PATH)
    shutil.rmtree("fork")
    served = mlflow.pyfunc.load_model("model").predict(image.numpy())
    torch.testing.assert_close(torch.from_numpy(served), wanted)
