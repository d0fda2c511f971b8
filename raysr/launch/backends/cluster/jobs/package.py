"""The archive that a job runs in. It holds only what is named, so nothing gets in by accident."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from raysr.config.repository import COPIES
from raysr.config.user_code import files_below, own_files
from raysr.errors import InputError
from raysr.launch.backends.cluster.jobs.environment import ENVIRONMENT_FILE, package_root
from raysr.launch.backends.cluster.jobs.spec import SPEC_FILE, JobSpec
from raysr.storage.zips import write_zip

MAX_BYTES = 100_000_000  # Ray's API server takes 100 MiB
_LISTED = 10
_ALWAYS_SENT = "MLFLOW_TRACKING_URI"


def write_package(archive: Path, spec: JobSpec, include: Sequence[Path], variables: Sequence[str]) -> int:
    """Return the number of files. The same content gives the same archive, which Ray uploads only once."""
    code = own_files(spec.document.values)
    files = dict(_included(include, spec.folder, code)) | code | dict(_raysr_files())
    _check_size(files)
    contents = {SPEC_FILE: spec.encode(), ENVIRONMENT_FILE: json.dumps(_values_of(variables)).encode()}
    write_zip(archive, {name: file.read_bytes() for name, file in files.items()} | contents)
    return len(files)


def _raysr_files() -> Iterator[tuple[str, Path]]:
    root = package_root()
    return ((file.relative_to(root).as_posix(), file) for file in files_below(root / "raysr"))


def _included(paths: Sequence[Path], folder: Path, code: dict[str, Path]) -> Iterator[tuple[str, Path]]:
    """What lies beside a file that is given by its path also goes beside that file's copy."""
    copied = {
        (file.parent, Path(name).parent) for name, file in code.items() if name.startswith(f"{COPIES}/")
    }
    places = [(folder, Path()), *copied]
    for given in paths:
        path = Path(os.path.normpath(folder / given.expanduser()))
        if not path.exists():
            raise InputError(f"--include {given}: there is no such file or folder")
        if not any(path.is_relative_to(here) for here, _ in places):
            raise InputError(f"--include {given}: it must lie inside {folder}. Move it, or link to it.")
        files = files_below(path) if path.is_dir() else [path]
        for file in files:
            for here, there in places:
                if file.is_relative_to(here):
                    yield (there / file.relative_to(here)).as_posix(), file


def _values_of(variables: Sequence[str]) -> dict[str, str]:
    values = {_ALWAYS_SENT: os.environ[_ALWAYS_SENT]} if os.environ.get(_ALWAYS_SENT) else {}
    for variable in variables:
        name, equals, value = variable.partition("=")
        if not name.isidentifier():
            raise InputError("--env takes NAME or NAME=VALUE")
        if not equals and name not in os.environ:
            raise InputError(f"--env {name}: it is not set here. Set it, or write --env {name}=VALUE.")
        values[name] = value if equals else os.environ[name]
    return values


def _check_size(files: dict[str, Path]) -> None:
    sizes: Counter[str] = Counter()
    try:
        for name, file in files.items():
            sizes["/".join(name.split("/")[:2])] += file.stat().st_size
    except OSError as error:
        raise InputError(f"cannot pack {error.filename}: {error.strerror}") from None
    if (total := sizes.total()) <= MAX_BYTES:
        return
    raise InputError(
        f"the package would be {total / 1e6:,.0f} MB, and the limit is {MAX_BYTES / 1e6:,.0f} MB. "
        "Keep data and weights on S3 or a shared disk. The largest paths are:"
        + "".join(f"\n  {size / 1e6:8,.1f} MB  {place}" for place, size in sizes.most_common(_LISTED))
    )
