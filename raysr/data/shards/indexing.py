"""Builds the index of a folder of shards, whether raysr wrote them or another program."""

import hashlib
import re
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from raysr.data.images.problems import Problem, report_problems, rewording_skip_bad
from raysr.data.images.shard_folder import INDEX_FILE
from raysr.data.shards.contents import Contents, Fields, read_contents
from raysr.data.shards.index import CHANNELS, DIGEST_ROW, TABLES_FOLDER, ShardIndex, Table, row_checks
from raysr.errors import InputError, some_of
from raysr.redaction import redact
from raysr.storage.mirror import fetched
from raysr.storage.paths import RemoteFile, StoredPath
from raysr.storage.patience import Patience
from raysr.system.cores import usable_cores
from raysr.system.long_tasks import with_progress

_DIGESTS_PER_PAGE = 1024
_LOWEST_DIGESTS = 4096
_MOST_THREADS = 16
_HELD_OUT = re.compile(r"(?<![a-z])(val(id(ation)?)?|test(ing)?|eval|dev)(?![a-z])", re.IGNORECASE)
_COMPRESSED = (".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".tar.zst")


def index_shards(
    source: StoredPath, folder: StoredPath, fields: Fields, *, match: str | None, skip_bad: bool
) -> ShardIndex:
    """Indexes the tar files below `source` into `folder`. A shard that is as it was is not read again."""
    location = None if source == folder else source.uri
    if location is not None and redact(location) != location:
        raise InputError(
            f"the index would have to store the credentials in {source}. Give them in the environment."
        )
    files = _tar_files(source, match)

    def contents_of(name: str) -> Contents:
        stamp = repr((*files[name], *fields))
        with suppress(FileNotFoundError, zipfile.BadZipFile):
            if (earlier := Contents.read(folder, name)).stamp == stamp:
                return earlier
        contents = _read_shard(source, name, fields)
        contents.stamp = stamp
        contents.write(folder)
        return contents

    pool = ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS))
    try:
        shards = list(with_progress(pool.map(contents_of, sorted(files)), "Reading shards", len(files)))
    finally:
        pool.shutdown(cancel_futures=True)
    problems: dict[Path, Problem | str] = {
        Path(f"{each.shard.name}:{key}"): reason for each in shards for key, reason in each.problems.items()
    }
    with rewording_skip_bad("pass --skip-bad"):
        report_problems(problems, usable=sum(each.shard.images for each in shards), skip_bad=skip_bad)
    return write_tables(folder, shards, location)


def list_files(folder: StoredPath) -> dict[str, RemoteFile]:
    """The files below a folder whose names hold `.t`, as those of shards do."""
    if folder.local is None:
        return folder.walk()
    found = ((path, path.stat()) for path in folder.local.rglob("*.t*") if path.is_file())
    return {
        path.relative_to(folder.local).as_posix(): RemoteFile(status.st_size, status.st_mtime)
        for path, status in found
    }


def _tar_files(source: StoredPath, match: str | None) -> dict[str, RemoteFile]:
    files = {
        name: file
        for name, file in list_files(source).items()
        if not re.search(r"(^|/)\.", name) and fnmatchcase(name, match or "*")
    }
    if compressed := sorted(name for name in files if name.endswith(_COMPRESSED)):
        raise InputError(
            f"{source} has compressed shards, which cannot be read in parts: {some_of(compressed)}. "
            "Decompress them to .tar files, or move them."
        )
    shards = {name: file for name, file in files.items() if name.endswith(".tar")}
    if not shards:
        advice = f"None matches '{match}'." if match else "Name the folder of the shards."
        raise InputError(f"there are no .tar files in {source} or below it. {advice}")
    held_out = sorted(filter(_HELD_OUT.search, shards))
    if match is None and 0 < len(held_out) < len(shards):
        raise InputError(
            f"{source} seems to hold validation or test shards too: {some_of(held_out, 3)}. Choose those to "
            "train on, as with `--match '*train*'`, or all with `--match '*'`."
        )
    return shards


def _read_shard(source: StoredPath, name: str, fields: Fields) -> Contents:
    file = source / name
    with ExitStack() as stack:
        path = Patience().retry(f"fetch {file}", lambda: stack.enter_context(fetched(file)))
        return read_contents(stack.enter_context(path.open("rb")), name, str(file), fields)


def write_tables(folder: StoredPath, shards: Sequence[Contents], location: str | None = None) -> ShardIndex:
    """Writes the tables and then `shards.json`, so that a reader sees the former set or the new one."""
    shards = [each for each in shards if each.shard.images]
    if not shards:
        raise InputError(f"there are no images for {folder}.")
    classes = _classes(shards)
    numbers = {name: number for number, name in enumerate(classes)}
    images = np.concatenate([each.rows for each in shards])
    images["shard"] = np.repeat(np.arange(len(shards)), [len(each.rows) for each in shards])
    tables: dict[Table, np.ndarray] = {"images": images}
    if classes:
        labels = (np.array([numbers[name] for name in each.classes])[each.rows["label"]] for each in shards)
        images["label"] = np.concatenate(list(labels))
        tables["classes"] = images[np.argsort(images["label"], kind="stable")]
    digests = np.concatenate([each.digests for each in shards])
    pages = _digest_pages(digests)
    tables["digests"] = pages.ravel()
    sides, counts = np.unique(images["side"], return_counts=True)
    index = ShardIndex(
        digest=hashlib.sha256("".join(each.shard.digest for each in shards).encode()).hexdigest()[:32],
        location=location,
        scale=_scale(shards),
        digest_pages=pages.shape[0],
        digest_page_rows=pages.shape[1],
        lowest_digests=dict(zip(CHANNELS, map(_lowest, digests.T), strict=True)),
        sides=dict(zip(sides.tolist(), counts.tolist(), strict=True)),
        classes=dict(zip(classes, np.bincount(images["label"]).tolist(), strict=False)),
        shards=[each.shard for each in shards],
    )
    for table, rows in tables.items():
        rows["check"] = row_checks(rows)
        index.table_file(folder, table).write(rows.tobytes(), Patience())
    (folder / INDEX_FILE).write(index.model_dump_json().encode(), Patience())
    for name in (folder / TABLES_FOLDER).names():
        if re.fullmatch(r"[0-9a-f]{32}\.(images|classes|digests)", name) and not name.startswith(
            index.digest
        ):
            (folder / TABLES_FOLDER / name).delete()
    return index


def _classes(shards: Sequence[Contents]) -> list[str]:
    labelled, others = ([each.shard.name for each in shards if bool(each.classes) == has] for has in (1, 0))
    if labelled and others:
        raise InputError(f"the images of {labelled[0]} have classes, but those of {others[0]} have none.")
    return sorted({name for each in shards for name in each.classes})


def _scale(shards: Sequence[Contents]) -> int | None:
    found = {scale: each.shard.name for each in shards for scale in each.scales}
    if len(found) > 1:
        kinds = (
            f"{name} has {f'pairs at scale {scale}' if scale else 'images without an LR partner'}"
            for scale, name in found.items()
        )
        raise InputError(f"a set's images must all have partners at one scale, or none: {'; '.join(kinds)}.")
    return next(iter(found)) or None


def _lowest(digests: np.ndarray) -> str:
    return " ".join(f"{digest:016x}" for digest in np.unique(digests)[:_LOWEST_DIGESTS].tolist())


def _digest_pages(digests: np.ndarray) -> np.ndarray:
    """A hash table in which a digest's page is its remainder, so that finding one takes one read."""
    distinct, places = np.unique(digests.ravel(), return_index=True)
    count = -(-len(distinct) // _DIGESTS_PER_PAGE)
    page_of = (distinct % np.uint64(count)).astype(np.int64)
    order, filled = np.argsort(page_of, kind="stable"), np.bincount(page_of, minlength=count)
    page = page_of[order]
    slot = np.arange(len(order)) - (np.cumsum(filled) - filled)[page]
    pages = np.zeros((count, filled.max()), DIGEST_ROW)
    pages["digest"][page, slot] = distinct[order]
    pages["image"][page, slot] = places[order] // digests.shape[1]
    return pages
