"""Which code this user has run in which run. Loading such a run imports that code without `--trust`.

The evidence lies in the user's home, since a stranger can write anything into a run folder. Each piece is
an empty file, named by a hash of the run, a `module:Name` and the place where that module was; or by a hash
of the content of an experiment, or of a copy of the code, which no stranger can change unnoticed.
"""

import hashlib
import importlib.util
import json
import logging
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from raysr.config.code_copy import CodeCopy
from raysr.config.python_source import is_installed
from raysr.config.repository import is_file_reference, locate
from raysr.config.user_code import references_in
from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.records.result import RunRecord
from raysr.records.settings import WholeFile
from raysr.redaction import VARIABLE
from raysr.storage.paths import StoredPath, near

log = logging.getLogger(__name__)

_PLAIN_PYIQA = {"type", "name", "better"}


def remember_run(experiment: Experiment, run_id: str) -> None:
    """Record that this user runs the experiment's code in the run of this id."""
    _remember(["id", run_id], experiment)


def remember_submission(experiment: Experiment) -> None:
    """The same for a job. The cluster gives its run an id, so the run is known by its folder."""
    for stage in experiment.each_stage:
        _remember(["folder", _address(stage.run_folder)], stage)


def remember_files(file: WholeFile, copy: CodeCopy) -> None:
    """Record that this user runs this very experiment, and the very code that its run keeps a copy of."""
    _touch(_file_evidence(file), needed=bool(references_in(file.values)))
    for reference in filter(copy.holds, references_in(file.values)):
        _touch(_copy_evidence(reference, copy))


def guarded_keys(values: Any, key: str = "") -> Iterator[str]:
    """The keys by which a stranger's experiment could send out a variable or a token, or unpickle a file."""
    if pyiqa_options(values):
        yield key
    elif isinstance(values, dict | list):
        for name, value in values.items() if isinstance(values, dict) else enumerate(values):
            yield from guarded_keys(value, f"{key}.{name}".lstrip("."))
    elif values and (f".{key}".endswith(".tracking.uri") or _sends_secrets(str(values))):
        yield key


def _sends_secrets(text: str) -> bool:
    """Whether it is an address with a variable, or one whose options can name another storage server."""
    return bool((VARIABLE.search(text) and ":" in VARIABLE.sub("", text)) or re.match(r"\w+://.*\?", text))


def pyiqa_options(section: Any) -> dict[str, Any]:
    """What a section hands on to pyiqa, which unpickles the files that it is given."""
    if not isinstance(section, dict) or str(section.get("type")).lower() != "pyiqa":
        return {}
    return {key: value for key, value in section.items() if key not in _PLAIN_PYIQA}


def is_own_file(file: WholeFile) -> bool:
    """Whether this user has run these very values from that folder."""
    return _file_evidence(file).is_file()


def check_copy(copy: CodeCopy, references: Iterable[str], trust: Collection[str], place: StoredPath) -> None:
    """Refuses a `module:Name` that is not in `trust`, unless this user has run it from these very files."""
    unknown = [each for each in references if each not in trust and not _copy_evidence(each, copy).is_file()]
    if unknown:
        flags = " ".join(f"--trust {each}" for each in unknown)
        raise InputError(
            f"you have not trained with the code in {near(place)}, and importing it runs it. "
            f"If you know all of that code, add {flags}"
        )


def _file_evidence(file: WholeFile) -> Path:
    return _evidence(["file"], json.dumps(file.values), file.folder)


def _copy_evidence(reference: str, copy: CodeCopy) -> Path:
    return _evidence(["copy"], reference, json.dumps(copy.digests))


def is_own_code(reference: str, folder: StoredPath) -> bool:
    """Whether this user ran a `module:Name`, from where it lies now, in the run of this folder."""
    place = _place_of(reference)
    # An installed function can do anything with the arguments that a weights file gives it.
    if place is None or (is_installed(Path(place)) and is_file_reference(reference)):
        return False
    if not is_file_reference(reference) and place != "__main__" and Path(place).parent != Path.cwd():
        return False
    if _evidence(["folder", _address(folder)], reference, place).is_file():
        return True
    try:
        run_id = RunRecord.read(folder).id
    except InputError:  # a trial's folder on its own
        return False
    return _evidence(["id", run_id], reference, place).is_file()


def _remember(run: list[str], experiment: Experiment) -> None:
    for reference in references_in([experiment.document.values, experiment.values]):
        if (place := _place_of(reference)) is not None:
            _touch(_evidence(run, reference, place))


def _touch(file: Path, *, needed: bool = True) -> None:
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.touch()
    except OSError as error:  # a container's home can be read-only, which must not stop a run
        if needed:
            log.warning(
                f"Cannot write to {file.parent} ({error.strerror}), so loading this run needs --trust."
            )


def _evidence(run: list[str], reference: str, place: str) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    name = hashlib.sha256(json.dumps([*run, reference, place]).encode()).hexdigest()
    return state / "raysr" / "trusted" / name


def _address(folder: StoredPath) -> str:
    """A remote folder stays the same under other credentials and options."""
    if folder.local is not None:
        return str(folder.local.resolve())
    return re.sub(r"(?<=://)[^/]*@|/*(\?.*)?$", "", folder.uri)


def _place_of(reference: str) -> str | None:
    """The file or the package that importing it would begin with, or `__main__`. It imports nothing."""
    if is_file_reference(reference):
        return str(source.path) if (source := locate(reference)) else None
    package = reference.partition(":")[0].partition(".")[0]
    if package == "__main__":
        return package
    if not package.isidentifier() or package in sys.stdlib_module_names:
        return None
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # a module that was made in memory
        return None
    place = next(iter(spec.submodule_search_locations or ()), spec.origin) if spec else None
    return str(Path(place).absolute()) if place else None
