"""A run's own copy of the user's modules, and importing it in place of today's."""

import atexit
import importlib.util
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import Any

from raysr.config.repository import copy_names, is_file_reference, locate
from raysr.config.user_code import importing_only
from raysr.records.folder import RunFolder
from raysr.records.provenance import Files, Provenance, digests_of, read_copies
from raysr.storage.paths import StoredPath

CODE_KEY, SAVED = "code", "saved"
"""`code=saved`, after a model or a run, asks for its copy."""
_INSTALLED = "RAYSR_CODE_COPY"


@dataclass
class CodeCopy:
    """Python files by their path from an import root. Importing them runs them, so check trust first."""

    files: Files = field(default_factory=dict)
    _set_aside: dict[str, ModuleType] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def read(cls, folder: StoredPath) -> "CodeCopy":
        """That of a run, a stage or an unpacked bundle. Empty if it has none."""
        run, start = RunFolder(folder), Provenance.read(folder).latest
        return cls(read_copies(run, run.code, start.code) if start else {})

    def __reduce__(self) -> tuple[Any, ...]:
        return CodeCopy, (self.files,)

    @property
    def digests(self) -> dict[str, str]:
        return digests_of(dict(sorted(self.files.items())))

    @cached_property
    def _packages(self) -> set[str]:
        return {name.partition("/")[0].removesuffix(".py") for name in self.files}

    def holds(self, reference: str) -> bool:
        """Whether importing this `module:Name` would begin with one of its files."""
        if is_file_reference(reference):
            return any(name in self.files for name in copy_names(reference))
        return _package_of(reference) in self._packages

    def is_needed_for(self, reference: str) -> bool:
        """Whether only the copy has that module."""
        return self.holds(reference) and not is_importable(reference)

    @cached_property
    def _root(self) -> str:
        """A private folder, so that what is imported is what was checked, whoever can write to the run."""
        root = tempfile.mkdtemp(prefix="raysr-code-")
        atexit.register(shutil.rmtree, root, ignore_errors=True)
        for name, content in self.files.items():
            (StoredPath(root) / name).write(content)
        return root

    @contextmanager
    def importing(self, is_trusted: Callable[[str], bool], source: object) -> Iterator[None]:
        """`importing_only` for its own modules too, which replace those of their names inside the block.

        What was built there keeps them. An enclosing block's copy is set aside, so that models do not mix.
        """
        outer = _in_use[-1] if _in_use else CodeCopy()
        outer._leave()
        _in_use.append(self)
        self._enter()
        try:
            with importing_only(lambda reference: self.holds(reference) or is_trusted(reference), source):
                yield
        finally:
            _in_use.pop()._leave()
            outer._enter()

    def _enter(self) -> None:
        if self.files:
            self._swap_modules()
            sys.path.insert(0, self._root)

    def _leave(self) -> None:
        if self.files:
            self._swap_modules()
            sys.path.remove(self._root)

    def _swap_modules(self) -> None:
        taken = self._take_modules()
        sys.modules.update(self._set_aside)
        self._set_aside = taken

    def install(self) -> None:
        """For the rest of this process, and for the workers that it starts, unless it is in use already."""
        if self in _in_use:
            return
        self._take_modules()
        os.environ[_INSTALLED] = self._root
        use_installed_copy()

    def _take_modules(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if self.holds(name)}


_in_use: list[CodeCopy] = []


def use_installed_copy() -> None:
    """PYTHONPATH would not do for a worker, since Ray puts the driver's folder ahead of it."""
    if (root := os.environ.get(_INSTALLED)) and root not in sys.path:
        sys.path.insert(0, root)


def is_importable(reference: str) -> bool:
    """Whether this process has the package that a `module:Name` begins with. It imports nothing."""
    if is_file_reference(reference):
        return locate(reference) is not None
    package = _package_of(reference)
    # It need not be an identifier: a downloaded folder such as `their-run` imports as a namespace package.
    return package in sys.modules or bool(package and importlib.util.find_spec(package))


def _package_of(reference: str) -> str:
    return reference.partition(":")[0].partition(".")[0]
