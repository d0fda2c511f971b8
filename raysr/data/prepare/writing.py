"""Brings the sets in the output folder up to date: names each image, and writes and deletes files."""

import logging
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from raysr.data.images.pair_names import usual_endings, without_side
from raysr.data.images.shard_folder import INDEX_FILE
from raysr.data.prepare.items import RETRY_SECONDS, Item, Original, in_batches, overlapped, short_hash
from raysr.data.prepare.ledger import Ledger
from raysr.data.prepare.sources import files_in
from raysr.data.prepare.splitting import SETS, TRAIN, classes_of
from raysr.data.prepare.workers import Workers
from raysr.data.shards import writing as shards
from raysr.data.shards.index import TABLES_FOLDER
from raysr.errors import some_of
from raysr.records.outputs import check_outputs
from raysr.storage.paths import StoredPath
from raysr.storage.patience import Patience

log = logging.getLogger(__name__)


class Sharding(NamedTuple):
    size: int
    """The bytes of the files that go into one shard."""
    tile: int | None
    """None cuts large images, unless they lie in class folders."""


class _Sample(NamedTuple):
    key: str
    images: list[Original]
    """One, or the frames of a clip."""
    lr: list[Original]
    label: str | None


def wanted_stem(item: Item, paired: bool) -> str:
    stem = item.entry.stem.encode(errors="replace").decode()  # a name that is not UTF-8
    return without_side(stem) if paired else stem


def tell_apart(kept: Sequence[Item], earlier: dict[str, str]) -> None:
    """Of images with one stem, the one that had it keeps it, and the others' get a hash of their source."""
    taken = set()
    for item in sorted(kept, key=lambda item: earlier.get(item.stem) != item.measures.digest):
        # Some disks ignore case and how accents are written.
        if (comparable := unicodedata.normalize("NFC", item.stem).casefold()) in taken:
            item.stem += f"_{short_hash(item.entry.key)[:8]}"
        taken.add(comparable)


class SetWriter:
    def __init__(self, out: StoredPath, ledger: Ledger, kept: Sequence[Item], scale: int | None) -> None:
        self._out, self._ledger, self._kept, self._scale = out, ledger, kept, scale
        self._files: dict[str, Item] = {}
        self._shards: dict[str, list[str]] = {}
        self._samples: dict[str, _Sample] = {}
        self.tile = 0
        """The side of the tiles in the shards, or 0."""

    def plan(self, sharding: Sharding | None) -> None:
        """Gives each item its `output`."""
        for item in self._kept:
            if sharding is None or item.split != TRAIN:
                self._plan_files(item)
        if sharding is not None:
            self._plan_shards([item for item in self._kept if item.split == TRAIN], sharding)

    def _plan_files(self, item: Item) -> None:
        self._place(item, f"{item.split}/{'hr/' if item.lr else ''}{item.stem}")
        if (lr := item.lr) is not None:
            assert self._scale is not None
            # Any other ending would need `lr_names`.
            ending = lr.entry.stem.rpartition("/")[2].removeprefix(item.stem.rpartition("/")[2])
            ending = ending if ending in usual_endings(self._scale) and not item.frames else ""
            lr.split = item.split
            self._place(lr, f"{item.split}/lr/{item.stem}{ending}")

    def _place(self, item: Item, stem: str) -> None:
        """A clip becomes a folder of frames."""
        frames = {f"{stem}/{number:08d}": each for number, each in enumerate(item.frames)}
        for name, each in (frames or {stem: item}).items():
            each.output = name + each.entry.extension
            self._files[each.output] = each

    def _plan_shards(self, items: list[Item], sharding: Sharding) -> None:
        """An earlier shard stays if all that it holds is still wanted. The other images go into new ones."""
        classes = classes_of(items)
        has_classes = len(set(classes)) > 1 and not items[0].frames
        self.tile = (0 if has_classes else shards.TILE) if sharding.tile is None else sharding.tile
        by_id = {}
        for item, name in zip(items, classes, strict=True):
            label = name if has_classes else None
            contents = [_content_of(each) for each in _files_of(item) + _files_of(item.lr)]
            key = short_hash(item.stem, *contents, repr((label, self.tile, sharding.size)))
            by_id[key] = item
            images, lr = ([each.original for each in _files_of(side)] for side in (item, item.lr))
            self._samples[key] = _Sample(item.stem, images, lr, label)
        self._shards = {
            name: keys for name, keys in self._ledger.shards.items() if all(key in by_id for key in keys)
        }
        # In the order of the hashes, so that a shard is a random sample of the set.
        rest = sorted(by_id.keys() - {key for keys in self._shards.values() for key in keys})
        sizes = {
            key: sum(each.entry.size for each in sample.images + sample.lr)
            for key, sample in self._samples.items()
        }
        for keys in in_batches(rest, sizes.__getitem__, sharding.size, most=len(rest)):
            self._shards[short_hash(*keys)[:16]] = keys
        for name, keys in self._shards.items():
            for item in (each for key in keys for each in (by_id[key], by_id[key].lr) if each):
                item.split, item.output = TRAIN, f"{TRAIN}/{name}.tar"

    def write(
        self, workers: Workers, save: Callable[[], None], inputs: Sequence[Item], overwrite: bool
    ) -> None:
        """`save` stores the ledger."""
        out, ledger, train = self._out, self._ledger, self._out / TRAIN
        present = {f"{name}/{file}" for name in SETS for file in files_in(out / name)}
        foreign = present - ledger.files.keys()
        in_the_way = sorted(foreign & self._files.keys())
        check_outputs(
            [out / name for name in in_the_way], (each.entry.file for each in inputs), overwrite=overwrite
        )
        wanted = {name: _content_of(item) for name, item in self._files.items()}
        stale = [name for name in present - foreign if wanted.get(name) != ledger.files[name]] + in_the_way
        overlapped(partial(_delete, out), stale, only_if=out.local is None)
        if ledger.shards.keys() - self._shards.keys():
            self._remove_shards()
        self._note_foreign(foreign - self._files.keys())
        ledger.files, ledger.shards = wanted, self._shards
        ledger.stems = {item.stem: item.measures.digest for item in self._kept}
        ledger.stems |= {f"{item.stem} (LR)": item.lr.measures.digest for item in self._kept if item.lr}
        save()

        done = present.difference(stale)
        copies = [(name, item.original) for name, item in self._files.items() if name not in done]
        batches = list(in_batches(copies, lambda copy: copy[1].entry.size))
        list(workers.each(partial(_copy, out), batches, "Writing"))
        if self._shards:
            finished = shards.written_shards(train)
            new = [
                (name, [self._samples[key] for key in keys])
                for name, keys in self._shards.items()
                if name not in finished
            ]
            workers.do(partial(_write_shard, train, self.tile), new, "Writing shards")
            shards.write_index(train, sorted(self._shards))

    def _remove_shards(self) -> None:
        train = self._out / TRAIN
        (train / INDEX_FILE).delete()  # first, so that it never names a shard that is gone
        for name in self._ledger.shards.keys() - self._shards.keys():
            shards.remove_shard(train, name)
        if not self._shards:
            for name in files_in(train / TABLES_FOLDER):
                _delete(train, f"{TABLES_FOLDER}/{name}")

    def _note_foreign(self, names: set[str]) -> None:
        if self._ledger.shards:
            names = {name for name in names if not name.startswith(f"{TRAIN}/")}
        if names:
            log.warning(
                f"{self._out} has {len(names):,} file(s) that this command did not write or check, and they "
                f"stay in the sets: {some_of(sorted(names))}"
            )


def _files_of(item: Item | None) -> list[Item]:
    return [] if item is None else list(item.frames) or [item]


def _content_of(item: Item) -> str:
    return f"{item.measures.digest[:16]}{item.measures.checksum:08x}"


def _delete(out: StoredPath, name: str) -> None:
    (out / name).delete()
    if out.local is not None:
        with suppress(OSError):  # at the first folder that is not empty
            while name := name.rpartition("/")[0]:
                (out.local / name).rmdir()


def _copy(out: StoredPath, copies: list[tuple[str, Original]]) -> list[None]:
    """Several at a time on a local disk too, where each waits until it is safely stored."""
    return overlapped(lambda copy: (out / copy[0]).write(copy[1].read(), Patience(RETRY_SECONDS)), copies)


def _write_shard(folder: StoredPath, tile: int, task: tuple[str, list[_Sample]]) -> None:
    def encoded(original: Original) -> shards.Encoded:
        return shards.Encoded(original.read(), original.entry.extension)

    def read(sample: _Sample) -> shards.Sample | shards.ClipSample:
        images, lr = (list(map(encoded, side)) for side in (sample.images, sample.lr))
        if len(images) > 1:
            return shards.ClipSample(sample.key, images, lr)
        return shards.Sample(sample.key, images[0], lr[0] if lr else None, sample.label)

    name, samples = task
    remote = any(sample.images[0].entry.file.local is None for sample in samples)
    shards.write_shard(folder, name, overlapped(read, samples, only_if=remote), tile)
