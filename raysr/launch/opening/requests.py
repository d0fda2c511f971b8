"""Answering the requests of `raysr trials` that no live sweep has taken."""

from collections.abc import Iterable

from raysr.records.requests import Request, read_requests
from raysr.records.result import RunRecord
from raysr.records.settings import Settings
from raysr.storage.paths import StoredPath
from raysr.sweep import steering


def answer_requests(record: RunRecord, folder: StoredPath, more: Iterable[Request] = ()) -> None:
    """Those in the folder, and then `more`. It changes the record, and writes nothing."""
    if record.kind != "sweep":
        return
    record.interrupt_trials()
    stored = read_requests(folder, record.answers)
    steering.forget_answers(record, stored)
    for request in (*filter(None, stored.values()), *more):
        if request.name not in record.answers:
            scheduler = Settings.read(folder).values["tune"]["scheduler"]["type"]
            steering.answer(request, record, scheduler, upcoming={})
    record.interrupt_trials()
