"""The steps of `raysr data prepare`. Files are read and written by a mapper; all else is decided here."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from signal import SIGTERM, raise_signal

from raysr.data.images.left_out import describe_left_out
from raysr.data.prepare.clips import gather_clips, share_fates
from raysr.data.prepare.containers import Taking, is_image, open_containers
from raysr.data.prepare.duplicates import compare
from raysr.data.prepare.items import Entry, Item
from raysr.data.prepare.ledger import Ledger
from raysr.data.prepare.measuring import measure_entries
from raysr.data.prepare.pairing import pair_up
from raysr.data.prepare.pictures import make_pictures
from raysr.data.prepare.rules import IGNORED, UNREADABLE, Thresholds
from raysr.data.prepare.sources import files_in, list_sources
from raysr.data.prepare.splitting import SETS, Split, split_items
from raysr.data.prepare.workers import Workers
from raysr.data.prepare.writing import SetWriter, Sharding, tell_apart, wanted_stem
from raysr.errors import InputError, some_of
from raysr.records.lock import locked
from raysr.records.outputs import check_outputs
from raysr.storage.destinations import check_writable
from raysr.storage.paths import StoredPath
from raysr.system.mapping import Mapper
from raysr.views.preparation.page import PreparationPage
from raysr.views.preparation.summary import Prepared
from raysr.views.preparation.table import files_table

log = logging.getLogger(__name__)

TABLE, REPORT, _STATE = "files.csv", "report.html", ".prepare"


@dataclass(frozen=True)
class Request:
    sources: Sequence[StoredPath]
    out: StoredPath
    lr: Sequence[StoredPath] = ()
    thresholds: Thresholds = field(default_factory=Thresholds)
    split: Split = field(default_factory=Split)
    sharding: Sharding | None = None
    frame_seconds: float = 1
    overwrite: bool = False
    frames: int | None = None
    """The length of the clips, if the sets are to hold those."""


def prepare(request: Request, mapper: Mapper) -> Prepared:
    out, state = request.out, request.out / _STATE
    entries = list_sources(request.sources, request.lr, out, SETS)
    check_writable(out, folder=True)
    check_outputs([out / TABLE, out / REPORT], (entry.file for entry in entries), overwrite=True)
    ledger_file = state / "ledger.json"
    if not request.overwrite and not ledger_file.is_file() and (others := files_in(out)):
        raise InputError(
            f"the output folder {out} already has files, such as {min(others)}. Name a new folder last, or "
            "add --overwrite to write among them."
        )
    workers = Workers(mapper, [each.uri for each in (*request.sources, *request.lr)], [out.uri])
    with _holding(out):
        ledger = _open_ledger(ledger_file, request)
        items, read = _measured(entries, request, workers)
        _refuse_losses(ledger, items, request)
        clips = gather_clips(items, request.frames) if request.frames else []
        kept, scale = _decide(clips if request.frames else items, request, ledger)
        writer = SetWriter(out, ledger, kept, scale)
        writer.plan(request.sharding)
        share_fates(clips)
        writer.write(workers, lambda: ledger.write(ledger_file), items, request.overwrite)
        prepared = Prepared(
            out, items, kept, read, request.thresholds, request.split, scale, bool(ledger.shards), writer.tile
        )
        (out / TABLE).write(files_table(items).encode(errors="backslashreplace"))
        page = PreparationPage(prepared)
        pictures = make_pictures(page.pictured, state / "pictures.json", workers)
        (out / REPORT).write(page.render(pictures).encode(errors="backslashreplace"))
    return prepared


@contextmanager
def _holding(out: StoredPath) -> Iterator[None]:
    with ExitStack() as held:
        try:
            held.enter_context(locked(out / _STATE, on_lost=lambda: raise_signal(SIGTERM)))
        except InputError as error:
            raise InputError(error.message.replace("a new `name`", "another output folder")) from None
        yield
        for file in out.partial_files():  # of a killed run, or a lost node
            file.delete()


def _open_ledger(file: StoredPath, request: Request) -> Ledger:
    ledger = Ledger.read(file) if file.is_file() else Ledger(request.split)
    if ledger.split != request.split:
        if ledger.placed and not request.overwrite:
            raise InputError(
                f"{request.out} was split by {ledger.split.flags}, and another split would move images "
                "between its sets. Give those flags again, or add --overwrite to split it anew."
            )
        ledger.split, ledger.placed = request.split, {}
    if not file.is_file():
        ledger.write(file)
    return ledger


def _measured(entries: list[Entry], request: Request, workers: Workers) -> tuple[list[Item], int]:
    """An item for every file, and how many images had to be read."""
    state, named = request.out / _STATE, {str(each) for each in (*request.sources, *request.lr)}
    taking = Taking(request.frame_seconds, request.frames)
    opened = open_containers(entries, state / "unpacked", taking, named, workers)
    items = [Item(entry) for entry in opened]
    for item in items:
        if item.entry.problem:
            item.leave_out(UNREADABLE, item.entry.problem)
        elif not is_image(item.entry.name):
            item.leave_out(IGNORED, "is not an image, a video or an archive that raysr reads")
    if ignored := [item.entry.name for item in items if item.fate == IGNORED]:
        log.warning(f"Ignoring {len(ignored):,} file(s):\n{describe_left_out(ignored)}")
    images = [item for item in items if item.is_kept]
    measured, read = measure_entries([item.entry for item in images], state / "measures", workers)
    for item, measures in zip(images, measured, strict=True):
        item.measures = measures
        if measures.problem:
            item.leave_out(UNREADABLE, measures.problem)
    return items, read


def _refuse_losses(ledger: Ledger, items: list[Item], request: Request) -> None:
    """An image in the sets whose source is gone may be the last copy."""
    digests = {item.measures.digest for item in items}
    if not request.overwrite and (
        lost := [stem for stem, each in ledger.stems.items() if each not in digests]
    ):
        raise InputError(
            f"{len(lost):,} image(s) in {request.out} are not among the sources any more, and would be "
            f"deleted: {some_of(lost)}. Name the earlier sources too, or add --overwrite."
        )


def _decide(items: list[Item], request: Request, ledger: Ledger) -> tuple[list[Item], int | None]:
    """Gives each item its fate, set and stem. Returns those that stay, and their scale if they are pairs."""
    images, scale = pair_up([item for item in items if item.fate != IGNORED])
    request.thresholds.judge(item for item in images if item.is_kept)
    good = [item for item in images if item.is_kept]
    for item in good:
        item.stem = wanted_stem(item, paired=scale is not None)
    split_items(good, compare(good, request.thresholds), request.split, ledger.placed)
    kept = [item for item in good if item.is_kept]
    tell_apart(kept, ledger.stems)
    return kept, scale
