"""What a worker of `DataMapper` is sent, and how it checks its node before the first item.

Work that needs no torch runs here too, so this module must not import it.
"""

import atexit
import logging
import os
import pickle
import shutil
import socket
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import ray

import raysr
from raysr.config.repository import COPIES
from raysr.config.user_code import define_in_main, definitions_in_main, own_files
from raysr.errors import InputError, RunError
from raysr.redaction import redact
from raysr.storage.paths import StoredPath, partial_name
from raysr.system.gpus import why_no_gpu
from raysr.system.mapping import Outcome, Work, Worker

log = logging.getLogger(__name__)

_MOST_CRASHES = 2  # after that of its block's first attempt
_SETTING_UP = -1  # in place of an item's position
_CRASHING = "ends the worker's process each time, perhaps for lack of memory"
_SHARE = "Use a disk that all nodes share, or s3://bucket/prefix."


class Description(NamedTuple):
    """A `Work`, with what a node needs to do it as the driver would."""

    version: str
    folder: Path
    """The driver's, from which relative paths start."""
    reads: list[StoredPath]
    markers: dict[StoredPath, StoredPath]
    """For each folder that is written, a file that only the nodes that share it can see."""
    files: dict[str, tuple[Path, bytes]]
    """The user's code, by its path from an import root."""
    definitions: bytes
    setup: bytes
    """Pickled, since it can be read only once the user's code is in place."""
    if_crashing: Callable[[RunError], Any] | None


@contextmanager
def described_work(work: Work[Any, Any]) -> Iterator[Description]:
    """The markers stay for the block, since a node can join at any time."""
    definitions = definitions_in_main(list(work.code))
    try:
        pickled = ray.cloudpickle.dumps(definitions)
    except Exception as error:
        raise InputError(
            f"{', '.join(definitions)} cannot be sent to the workers ({error}). "
            "Let it use no open file or connection of this process, or move it into a module."
        ) from None
    files = {name: (file, file.read_bytes()) for name, file in own_files(list(work.code)).items()}
    reads = [StoredPath(each) for each in work.reads if not each.lower().startswith("builtin:")]
    with ExitStack() as stack:
        markers = {folder: stack.enter_context(_marked(folder)) for folder in map(StoredPath, work.writes)}
        setup = ray.cloudpickle.dumps(work.setup)
        yield Description(
            raysr.__version__, Path.cwd(), reads, markers, files, pickled, setup, work.if_crashing
        )


@contextmanager
def _marked(folder: StoredPath) -> Iterator[StoredPath]:
    if folder.local is not None:  # a refusal must leave no new folder behind
        folder = StoredPath(
            str(next(each for each in (folder.local, *folder.local.parents) if each.is_dir()))
        )
    marker = folder / partial_name()
    marker.write(b"")
    try:
        yield marker
    finally:
        with suppress(RunError, OSError):  # failing storage is reported by the writes that matter
            marker.delete()


class Attempts:
    """An actor that tells which items end their processes, since Ray Data would try them for ever."""

    def __init__(self) -> None:
        self._begun: dict[int, tuple[int, str] | None] = {}
        self._ended_at: dict[int, list[tuple[int, str]]] = {}

    def begin_block(self, block: int) -> list[tuple[int, str]] | None:
        """None at the first attempt. Later, the item and the node at which each watched attempt ended."""
        if block not in self._begun:
            self._begun[block] = None
            return None
        ended = self._ended_at.setdefault(block, [])
        if (last := self._begun[block]) is not None:
            ended.append(last)
        self._begun[block] = None
        return ended

    def begin_item(self, block: int, position: int, node: str) -> None:
        self._begun[block] = position, node


class DataWorker:
    """Turns a row with a block of items into a row with their outcomes."""

    def __init__(self, description: "list[ray.ObjectRef[Description]]", attempts: Any) -> None:
        self._description, self._attempts = description[0], attempts
        self._worker = Worker(self._set_up)
        self._watched: tuple[int, int] | None = None
        """The present block and item, if the block has been tried before."""

    def __call__(self, row: dict[str, Any]) -> dict[str, bytes]:
        block = int(row["start"])
        earlier = ray.get(self._attempts.begin_block.remote(block))
        # An item is not to blame for the loss of a whole node.
        alive = {each["NodeID"] for each in ray.nodes() if each["Alive"]} if earlier else set()
        crashes = Counter(position for position, node in earlier or () if node in alive)
        outcomes: list[Outcome] = []
        for position, item in enumerate(pickle.loads(row["items"]), block):
            self._watched = None if earlier is None else (block, position)
            if crashes[_SETTING_UP] >= _MOST_CRASHES:
                outcomes.append(Outcome(position, None, RunError(f"setting up {_CRASHING}"), {}))
            elif crashes[position] >= _MOST_CRASHES:
                outcomes.append(self._giving_up(position, item))
            else:
                self._announce()
                outcomes.append(self._outcome(position, item))
            if outcomes[-1].error is not None:
                break
        return {"outcomes": ray.cloudpickle.dumps(outcomes)}

    def _set_up(self) -> Callable[[Any], Any]:
        self._announce(setting_up=True)
        function = _prepare_process(ray.get(self._description))
        self._announce()
        return function

    def _announce(self, *, setting_up: bool = False) -> None:
        if self._watched is not None:
            block, position = self._watched
            node = ray.get_runtime_context().get_node_id()
            ray.get(self._attempts.begin_item.remote(block, _SETTING_UP if setting_up else position, node))

    def _outcome(self, position: int, item: Any) -> Outcome:
        try:
            return self._worker(position, item)
        except Exception:  # the driver may lack the error's class, and Ray Data would hide the place
            error = RunError(redact(f"{_this_node()} failed:\n{traceback.format_exc().rstrip()}"))
            return Outcome(position, None, error, {})

    def _giving_up(self, position: int, item: Any) -> Outcome:
        if (if_crashing := ray.get(self._description).if_crashing) is not None:
            return Outcome(position, if_crashing(RunError(_CRASHING)), None, {})
        return Outcome(position, None, RunError(f"this {_CRASHING}: {redact(repr(item)):.1000}"), {})


def _this_node() -> str:
    return f"the node {socket.gethostname()} ({ray.util.get_node_ip_address()})"


def _prepare_process(description: Description) -> Callable[[Any], Any]:
    _check_node(description)
    if description.folder.is_dir():
        os.chdir(description.folder)
    _install_code(description.files)
    if ray.get_gpu_ids() and (cause := why_no_gpu()):
        log.warning(f"Running on the CPU of {_this_node()}, although Ray counts a GPU there: {cause}.")
    define_in_main(pickle.loads(description.definitions))
    try:
        function: Callable[[Any], Any] = pickle.loads(description.setup)()
    except InputError as error:  # the driver has done the same without one
        raise InputError(
            f"{_this_node()} lacks something that this machine has: {error}\nFor files: {_SHARE}"
        ) from None
    return function


def _check_node(description: Description) -> None:
    node = _this_node()
    if description.version != raysr.__version__:
        raise InputError(
            f"{node} has raysr {raysr.__version__}, and this machine {description.version}. "
            "Install the same version on both."
        )
    try:
        for place in description.reads:
            # Remote storage raises if this node has no keys for it.
            if not place.is_file() and place.local is not None and not place.local.exists():
                raise InputError(f"{node} has no {place}. {_SHARE}")
        for folder, marker in description.markers.items():
            if not marker.is_file():
                problem = f"does not share {folder} with this machine, so what it wrote would be lost"
                raise InputError(f"{node} {problem}. {_SHARE}")
    except RunError as error:
        raise InputError(f"{node} {error}") from None


def _install_code(files: dict[str, tuple[Path, bytes]]) -> None:
    """Code that this node has unchanged is used in its place, where it finds the files beside it."""
    is_here = all(file.is_file() and file.read_bytes() == content for file, content in files.values())
    # The name of a file that is given by its path does not tell where its import root is.
    if is_here and not any(name.startswith(f"{COPIES}/") for name in files):
        sys.path[:0] = {str(file.parents[name.count("/")]) for name, (file, _) in files.items()}
        return
    root = Path(tempfile.mkdtemp(prefix="raysr-code-"))
    atexit.register(shutil.rmtree, root)
    for name, (_, content) in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    sys.path.insert(0, str(root))
