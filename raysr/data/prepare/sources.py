"""Lists the files of the sources. None is opened here."""

import logging
from collections.abc import Iterator, Sequence

from raysr.data.images.listing import is_visible, stamp_of, subfolders, walk_folder
from raysr.data.images.pair_names import LR_FOLDER
from raysr.data.prepare.items import Entry
from raysr.errors import InputError
from raysr.storage.paths import StoredPath
from raysr.system.long_tasks import with_progress

log = logging.getLogger(__name__)


def list_sources(
    sources: Sequence[StoredPath], lr: Sequence[StoredPath], out: StoredPath, sets: Sequence[str]
) -> list[Entry]:
    """Each file once, sorted. Neither the output folder nor an LR folder is part of a source around it."""
    for source in (*sources, *lr):
        # A set's folder can be a link.
        if any(
            subfolders(each.uri, [(source / "any").uri]) for each in (out, *(out / name for name in sets))
        ):
            raise InputError(
                f"{source} would be written to, since the output is {out}. Choose another output folder."
            )
    for source in sources if len(sources) > 1 and not lr else ():
        if LR_FOLDER.search(f"{source.name}/"):
            log.warning(
                f"{source} is taken as HR images. If it has the LR partners of others, give it as --lr."
            )
    found: dict[str, Entry] = {}
    for is_lr, side, other in ((False, sources, lr), (True, lr, sources)):
        for number, source in enumerate(side):
            # As in training, so many LR folders as sources pair off in order.
            group = number if len(lr) in (0, len(sources)) else 0
            skipped = tuple(subfolders(source.uri, [each.uri for each in (out, *other)]))
            entries = sorted(with_progress(_entries(source), f"Listing {source}"), key=lambda each: each.name)
            if not entries:
                raise InputError(f"there are no files in {source}. Check the path.")
            for entry in entries:
                if not entry.name.startswith(skipped):
                    found.setdefault(entry.source, entry._replace(is_lr=is_lr, group=group))
    return list(found.values())


def _entries(source: StoredPath) -> Iterator[Entry]:
    if source.local is None:
        for name, (size, modified) in source.walk().items():
            if not name:
                yield Entry(str(source), source.name, f"{size}:{modified}", source, size)
            elif is_visible(name):
                yield Entry(str(source / name), name, f"{size}:{modified}", source / name, size)
    elif source.local.is_file():
        status = source.local.stat()
        yield Entry(str(source), source.name, stamp_of(status), source, status.st_size)
    else:
        prefix = str(source).rstrip("/")
        for name, stamp in walk_folder(source.local):
            yield Entry(f"{prefix}/{name}", name, stamp, source / name, int(stamp.partition(":")[0]))


def files_in(folder: StoredPath) -> set[str]:
    """The paths of the visible files below a folder, which need not exist."""
    if folder.local is None:
        return {name for name in folder.walk() if name and is_visible(name)}
    return {name for name, _ in walk_folder(folder.local)} if folder.local.is_dir() else set()
