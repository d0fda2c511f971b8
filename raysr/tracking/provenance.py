"""Which code made a run, as MLflow tags."""

from pathlib import Path

from raysr.system.machine import Commit, commit_of, package_versions

_TAGGED = ("python", "raysr", "torch", "ray", "mlflow")


def code_tags(folder: Path, git: dict[str, str] | None) -> dict[str, str]:
    """The versions of the libraries, and `git` or else the commit of `folder`."""
    versions = {f"version.{name}": package_versions().get(name, "not installed") for name in _TAGGED}
    return versions | (git_tags(commit_of(folder)) if git is None else git)


def git_tags(git: Commit | None) -> dict[str, str]:
    if git is None:
        return {}
    return {"mlflow.source.git.commit": git.commit, "mlflow.source.git.dirty": str(not git.clean).lower()}
