"""raysr installed outside the checkout. The libraries are borrowed from the tests' own environment."""

import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.commands.processes import ROOT, run, statuses


def install(folder, source):
    """Into a new environment. Gives its `bin` folder and its `site-packages`."""
    environment = folder / "environment"
    venv.create(environment)
    packages = next(environment.glob("lib/python*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    subprocess.run(
        [environment / "bin/python", "-m", "pip", "install", *options, source], check=True, cwd=folder
    )
    return environment / "bin", packages


@pytest.mark.services
def test_init_and_then_the_sweep_from_a_wheel(tmp_path, mlflow_store):
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", ROOT], check=True
    )
    programs, packages = install(tmp_path, next(tmp_path.glob("dist/*.whl")))
    installed = {"python": programs / "python", "env": {"PYTHONPATH": ""}}
    where = run(tmp_path, launcher=("-c", "import raysr; print(raysr.__file__)"), **installed)
    assert where.startswith(str(packages))
    run(tmp_path, "init", launcher=(programs / "raysr",), **installed)
    mlflow_store(tmp_path / "runs")
    brief = ("tune.trials=2", "tune.max_concurrent=1", "train.steps=4", "losses.adversarial.after=2")
    run(tmp_path, "experiments/gan.yml", *brief, launcher=("-m", "raysr.tune"), **installed)
    assert statuses(tmp_path, "gan") == ["finished", "finished"]


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_a_git_url_installs_every_file_of_the_package_and_the_examples(tmp_path):
    programs, packages = install(tmp_path, f"git+{ROOT.as_uri()}")
    run(tmp_path, "init", launcher=(programs / "raysr",), python=programs / "python", env={"PYTHONPATH": ""})
    for folder, home in (("raysr", packages), ("experiments", tmp_path)):
        listing = ["git", "ls-tree", "-r", "--name-only", "HEAD", folder]
        committed = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
        assert committed and [name for name in committed if not (home / name).is_file()] == []
