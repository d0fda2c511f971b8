"""Which code made a run, as MLflow tags."""

import logging
import platform
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

import raysr

log = logging.getLogger(__name__)

GIT_SECONDS = 10


def code_tags(folder: Path, git: dict[str, str] | None) -> dict[str, str]:
    """The versions of the libraries, and `git` or else the commit of `folder`."""
    versions = {"python": platform.python_version(), "raysr": raysr.__version__}
    for package in ("torch", "ray", "mlflow"):
        found = next(iter(metadata.distributions(name=package)), None)
        versions[package] = found.version if found else "not installed"
    return {f"version.{name}": version for name, version in versions.items()} | (
        git_tags(folder) if git is None else git
    )


def git_tags(folder: Path) -> dict[str, str]:
    """Nothing outside a repository. Untracked files, such as the runs themselves, do not make it dirty."""
    if shutil.which("git") is None or not folder.is_dir():
        return {}
    # A refresh of the index would take the lock that the user's own `git commit` needs.
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        status = subprocess.run(command, cwd=folder, input=b"", capture_output=True, timeout=GIT_SECONDS)
    except (subprocess.TimeoutExpired, OSError) as error:
        log.warning("Could not record the git commit (%s).", error)
        return {}
    lines = status.stdout.decode(errors="replace").splitlines()
    commit = next((line.split()[-1] for line in lines if line.startswith("# branch.oid ")), "(initial)")
    if commit == "(initial)":
        return {}
    dirty = any(not line.startswith("#") for line in lines)
    return {"mlflow.source.git.commit": commit, "mlflow.source.git.dirty": str(dirty).lower()}
