"""This machine's hardware, packages and user, and the git commit of a folder."""

import functools
import getpass
import logging
import os
import platform
import re
import shutil
import socket
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
from pydantic import BaseModel

from raysr.system.cores import usable_cores

log = logging.getLogger(__name__)

GIT_SECONDS = 10
_CPU_INFO = Path("/proc/cpuinfo")


class Commit(BaseModel):
    """Where a git repository stands."""

    commit: str
    clean: bool
    """Untracked files, such as the runs themselves, do not count."""


def commit_of(folder: Path) -> Commit | None:
    """None outside a repository."""
    if shutil.which("git") is None or not folder.is_dir():
        return None
    # A refresh of the index would take the lock that the user's own `git commit` needs.
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        status = subprocess.run(command, cwd=folder, input=b"", capture_output=True, timeout=GIT_SECONDS)
    except (subprocess.TimeoutExpired, OSError) as error:
        log.warning("Could not record the git commit (%s).", error)
        return None
    lines = status.stdout.decode(errors="replace").splitlines()
    commit = next((line.split()[-1] for line in lines if line.startswith("# branch.oid ")), "(initial)")
    if commit == "(initial)":
        return None
    return Commit(commit=commit, clean=all(line.startswith("#") for line in lines))


@functools.cache
def package_versions() -> dict[str, str]:
    """Of Python and of every installed package, under the names that pip compares."""
    from raysr import __version__

    versions = {"raysr": __version__}  # a job brings its own, whichever is installed
    for package in metadata.distributions():
        fields = package.metadata
        if fields and "Name" in fields and "Version" in fields:
            # Of two of a name, the first on the path is the one that is imported.
            versions.setdefault(re.sub(r"[-_.]+", "-", fields["Name"]).lower(), fields["Version"])
    return {"python": platform.python_version(), **dict(sorted(versions.items()))}


@functools.cache
def describe_machine() -> dict[str, Any]:
    """Without its GPUs, since asking for those would keep some of their memory."""
    named = re.search(r"^model name\s*: (.*)", _CPU_INFO.read_text(), re.M) if _CPU_INFO.exists() else None
    return {
        "host": socket.gethostname(),
        "system": platform.platform(),
        "processor": named[1] if named else platform.machine(),
        "cores": usable_cores(),
        "memory": psutil.virtual_memory().total,
    }


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return str(os.getuid())
