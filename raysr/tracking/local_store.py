"""A store on this machine's disk: it shares files with the run folders, and can be moved with them."""

import logging
import shutil
import sqlite3
from contextlib import AbstractContextManager, closing
from pathlib import Path

from raysr.storage.paths import PARTIAL_SUFFIX, replacing
from raysr.tracking.mlflow_internals import EXPERIMENT_LOCATIONS, LOCATION_COLUMNS, RUN_LOCATIONS
from raysr.tracking.store import ARTIFACT_FOLDER, local_folder, sqlite_file

log = logging.getLogger(__name__)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """A hard link takes no space, and either name can be deleted or replaced without harming the other."""
    with _replacing(Path(target)) as partial:
        try:
            partial.hardlink_to(Path(source).resolve())
        except OSError:  # another disk, or one without hard links
            shutil.copyfile(source, partial)


def write_artifact(content: bytes, target: Path) -> None:
    with _replacing(target) as partial:
        partial.write_bytes(content)


def _replacing(target: Path) -> AbstractContextManager[Path]:
    return replacing(target, target.with_name(f".{target.name}{PARTIAL_SUFFIX}"))


def follow_move(uri: str) -> None:
    """MLflow stores absolute paths. After a move or a copy, point them at the files beside the database."""
    if (file := sqlite_file(uri)) is None:
        return
    here = file.absolute().parent / ARTIFACT_FOLDER
    with closing(sqlite3.connect(file, timeout=30)) as database:
        for (location,) in database.execute(EXPERIMENT_LOCATIONS).fetchall():
            before = local_folder(location or "")
            if before is None or before.name != ARTIFACT_FOLDER or before.resolve() == here.resolve():
                continue
            # Files that did not come along, as on a disk that the user chose for them, stay where they are.
            runs = database.execute(RUN_LOCATIONS).fetchall()
            if not any(at and at.startswith(f"{location}/") and (here / run).is_dir() for run, at in runs):
                continue
            if before.is_dir() and not (before.parent / file.name).exists():
                # The database has left, but files were written to the old place since.
                shutil.copytree(before, here, copy_function=link_or_copy, dirs_exist_ok=True)
            with database:
                for table, column in LOCATION_COLUMNS:
                    database.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE instr({column} || '/', :old || '/') = 1",
                        {"old": location, "new": here.as_uri()},
                    )
            log.info("MLflow's store has moved, and now finds its files in %s", here)
