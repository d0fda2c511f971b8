"""Where the file of a `path/to/file.py:Name` lies, and which files its imports mean. Nothing is run here.

A run's `code/`, a job's package and an MLflow model keep such files below `by-path/` in an import root.
"""

import ast
import functools
import hashlib
import importlib.util
import os
import stat
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from raysr.config.python_source import is_installed, name_imported_by, parse, run_on_import

COPIES = "by-path"
PROGRAMS = ("basicsr", "traiNNer")
"""The packages of BasicSR and traiNNer-redux. Forks keep the name, so it is never imported as it is."""
_TOP_MARKS = (".git", "setup.py", "pyproject.toml", "requirements.txt")
_ARRAYS = (".npy", ".npz", ".mat", ".pt", ".pth", ".safetensors")  # a text file may hold a secret
_RAYSR_ROOT = Path(__file__).parents[2]

_working_folders: list[Path] = []


def work_from(folder: Path) -> None:
    """Relative paths start from this folder, and else from those given before."""
    _working_folders[:] = [folder, *(each for each in _working_folders if each != folder)]


def is_file_reference(reference: str) -> bool:
    path, _, name = reference.partition(":")
    return path.endswith(".py") and name.isidentifier()


def copy_names(reference: str) -> list[str]:
    """The names that a copy of the code may have for a reference's file."""
    path = _path_of(reference)
    starts = range(1, len(path.parts)) if _leads_out(path) else [0]
    tails = (path.parts[start:] for start in starts)
    return ["/".join([_copy_folder(path), *tail]) for tail in tails if ".." not in tail]


def _path_of(reference: str) -> PurePosixPath:
    return PurePosixPath(os.path.normpath(reference.partition(":")[0]))


def _leads_out(path: PurePosixPath) -> bool:
    return path.is_absolute() or path.parts[0] == ".." or path.parts[0].startswith("~")


def _copy_folder(path: PurePosixPath) -> str:
    """A hash keeps two checkouts apart without telling where they were."""
    if not _leads_out(path):
        return COPIES
    return f"{COPIES}/outside-{hashlib.sha256(os.fsencode(path)).hexdigest()[:8]}"


@dataclass(frozen=True)
class Repository:
    """The folder within which a file finds its helper modules."""

    top: Path

    def find(self, name: str, importer: Path) -> "Source | None":
        """The module or package that `import name` means in a file. None for a library, or if missing."""
        if name == "raysr" or name in sys.stdlib_module_names:
            return None
        library = _place_of_library(name)
        for folder in (each for each in importer.parents if each.is_relative_to(self.top)):
            found = Source(self, folder).child(name)
            if found is None or (library and not found.file and name not in PROGRAMS):
                continue
            # A helper such as `archs/lpips/` does not hide the library of that name.
            if name in PROGRAMS or found.path in importer.parents or not (library and is_installed(library)):
                return found
        # A repository such as HAT's takes its helpers from an installed BasicSR.
        if name in PROGRAMS and library and library.is_dir():
            return Source(Repository(library.parent), library)
        return None


def _place_of_library(name: str) -> Path | None:
    """Where Python itself would find it. A folder of the user's without `__init__.py` does not count."""
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # a module that was made in memory
        return None
    if spec is None:
        return None
    place = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or ""))
    return place if spec.origin or is_installed(place) else None


@dataclass(frozen=True)
class Source:
    """A module's file, or a package's folder."""

    repository: Repository
    path: Path

    @property
    def is_package(self) -> bool:
        return self.path.is_dir()

    @property
    def file(self) -> Path | None:
        file = self.path / "__init__.py" if self.is_package else self.path
        return file if file.is_file() else None

    @property
    def statements(self) -> list[ast.stmt]:
        return parse(self.file, self.file.read_bytes()).body if self.file else []

    def child(self, name: str) -> "Source | None":
        folder = self.path / name
        if not (folder / "__init__.py").is_file() and (self.path / f"{name}.py").is_file():
            return Source(self.repository, self.path / f"{name}.py")
        return Source(self.repository, folder) if folder.is_dir() else None

    def start_of(self, name: str, level: int) -> "tuple[Source | None, list[str]]":
        """Where an import in this module begins, and the names below that. `level` counts its dots."""
        importer, parts = self.file or self.path, [part for part in name.split(".") if part]
        if not level:
            return self.repository.find(parts[0], importer), parts[1:]
        folder = importer.parents[min(level, len(importer.parents)) - 1]
        return Source(self.repository, folder) if folder.is_relative_to(self.repository.top) else None, parts

    def import_of(self, name: str) -> "tuple[str, int, str] | None":
        """The module, level and name that a package takes `name` from, if it only passes that on."""
        binding = [each for each in self.statements if name in _names_bound_by(each)]
        if len(binding) != 1 or not isinstance(line := binding[0], ast.ImportFrom):
            return None
        original = next(each.name for each in line.names if (each.asname or each.name) == name)
        is_own_module = self.start_of(line.module or "", line.level) == (self, [])  # from . import name
        return None if is_own_module else (line.module or "", line.level, original)

    def binds(self, name: str) -> bool:
        return any(name in _names_bound_by(each) for each in self.statements)


def _names_bound_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    nodes = list(ast.walk(statement))
    stored = {each.id for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    return stored | {each.asname or each.name for each in nodes if isinstance(each, ast.alias)}


def is_registry(name: str) -> bool:
    """Whether it is the module with which architecture files register. raysr supplies that."""
    return name in (f"{program}.utils.registry" for program in PROGRAMS)


def locate(reference: str) -> Source | None:
    """The file of a reference. A copy of the code on `sys.path` comes first."""
    path, working = _path_of(reference), (*_working_folders, Path.cwd())
    for root in (Path(each).absolute() for each in sys.path if Path(each, COPIES).is_dir()):
        # A working folder may be a stranger's. Only a job's package is also where raysr itself lies.
        if root in working and root != _RAYSR_ROOT:
            continue
        for name in copy_names(reference):
            if (root / name).is_file():
                return Source(Repository(root / _copy_folder(path)), root / name)
    for folder in working:
        file = Path(os.path.normpath(folder / os.path.expanduser(path)))  # noqa: PTH111
        if file.is_file():
            return Source(Repository(_top_above(file, None if _leads_out(path) else folder)), file)
    return None


def _top_above(file: Path, limit: Path | None) -> Path:
    """It stays below a folder such as /tmp, where anyone could put a module."""
    top = file.parent
    while top not in (limit, top.parent, Path.home()) and not any((top / m).exists() for m in _TOP_MARKS):
        if top.parent.stat().st_mode & stat.S_ISVTX and top.parent != limit:
            break
        top = top.parent
    return top


def portable_reference(reference: str) -> str:
    """One that finds the same file in a copy of the code, and names no folder above its repository."""
    if (source := locate(reference)) is None:
        return f"{_path_of(reference).name}:{reference.partition(':')[2]}"
    name = _copy_name(reference, source, source.path).removeprefix(f"{COPIES}/")
    return f"{name}:{reference.partition(':')[2]}"


def _copy_name(reference: str, source: Source, file: Path) -> str:
    path, top = _path_of(reference), source.repository.top
    way_to_top = () if _leads_out(path) else path.parts[: -len(source.path.relative_to(top).parts)]
    return "/".join([_copy_folder(path), *way_to_top, *file.relative_to(top).parts])


def needs_of(reference: str) -> tuple[dict[str, Path], set[str]]:
    """Its Python files and their arrays, by their names in a copy, and the other modules that they name."""
    if (entry := locate(reference)) is None:
        return {}, set()
    reach = _Reach()
    reach.run(entry)
    files = {}
    for source in reach.sources:
        if source.file and source.repository == entry.repository:
            for file in (source.file, *_arrays_beside(source.file, entry.repository.top)):
                files[_copy_name(reference, entry, file)] = file
        elif source.file and not is_installed(source.path):
            files[source.file.relative_to(source.repository.top).as_posix()] = source.file
    borrowed = {each.path.name for each in reach.sources if is_installed(each.path)} & set(PROGRAMS)
    return files, reach.libraries | borrowed


def _arrays_beside(file: Path, top: Path) -> list[Path]:
    """Those that it can open as `Path(__file__).parent / "tables" / "kernel.npy"`, or without the folder."""
    if b"__file__" not in (content := file.read_bytes()):
        return []
    constants = (each.value for each in ast.walk(parse(file, content)) if isinstance(each, ast.Constant))
    texts = {each for each in constants if isinstance(each, str)}
    names = [text for text in texts if text.endswith(_ARRAYS)]
    paths = {os.path.normpath(file.parent / folder / name) for folder in ("", *texts) for name in names}
    # os.path, since Path.is_file raises for a text that is too long to be a name.
    return sorted(path for path in map(Path, filter(os.path.isfile, paths)) if path.is_relative_to(top))


class _Reach:
    """Follows imports as `file_import.py` carries them out."""

    def __init__(self) -> None:
        self.sources: set[Source] = set()
        self.libraries: set[str] = set()
        self._followed: set[tuple[Source, str | None]] = set()

    def _is_new(self, source: Source, name: str | None) -> bool:
        self.sources.add(source)
        is_new = (source, name) not in self._followed
        self._followed.add((source, name))
        return is_new

    def run(self, source: Source) -> None:
        if self._is_new(source, None) and source.file:
            for module, level, names in _imports(source.file, source.file.read_bytes()):
                self._import(source, module, level, names)

    def _import(self, importer: Source, module: str, level: int, names: tuple[str, ...]) -> None:
        if not level and is_registry(module):
            return
        found, parts = importer.start_of(module, level)
        if found is None and not level:
            self.libraries |= {module, *(f"{module}.{name}" for name in names if name != "*")}
        for part in parts:
            if found is not None:
                self.sources.add(found)
                if part == "*":
                    for file in found.path.rglob("*.py"):
                        self.run(Source(found.repository, file))
                found = found.child(part)
        if found is not None:
            for name in names or ["*"]:
                self._take(found, name)

    def _take(self, source: Source, name: str) -> None:
        if not source.is_package or name == "*":
            self.run(source)
        elif not self._is_new(source, name):
            return
        elif passed_on := source.import_of(name):
            self._import(source, passed_on[0], passed_on[1], passed_on[2:])
        elif not source.binds(name) and (child := source.child(name)):
            self.run(child)
        else:
            self.run(source)
        if source.is_package and (child := source.child(name)) and source.binds(name):
            self.run(child)


@functools.lru_cache(maxsize=4096)
def _imports(file: Path, content: bytes) -> tuple[tuple[str, int, tuple[str, ...]], ...]:
    """The module, the level and the names of each import in a file."""
    return tuple(_imports_in(parse(file, content)))


def _imports_in(tree: ast.AST) -> Iterator[tuple[str, int, tuple[str, ...]]]:
    for node in run_on_import(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0, ()) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module or "", node.level, tuple(alias.name for alias in node.names)
        elif name := name_imported_by(node):
            name = ".*" if name == "*" else name
            yield name.lstrip("."), len(name) - len(name.lstrip(".")), ()
