"""Keeping a live run's record on storage, at a cost that does not grow with its trials."""

import math
import uuid
from collections.abc import Collection
from typing import Any

from raysr.records.folder import RunFolder
from raysr.records.formats import RECENT
from raysr.records.result import RunRecord
from raysr.records.strict_json import stored_json
from raysr.records.trial import TrialRecord
from raysr.storage.paths import StoredPath
from raysr.storage.patience import Patience

_SMALL_RUN = 50
_MOST_RECENT = 100
# Whole writes come less often as they take longer, so that their share of the time stays the same.
_SECONDS_BEHIND_PER_TRIAL = 0.05
_RANKING = {"best_trial", "ship", "settings", "pareto"}


class RecordWriter:
    """Writes `result.json` whole where that is cheap, and otherwise only what has changed since.

    Those trials go to `recent.json`, which `RunRecord.read` lays over the `result.json` that has its token.
    Each write replaces one file, so a kill leaves the record as it was before that write or after it.
    """

    def __init__(self, record: RunRecord, folder: StoredPath) -> None:
        self._record = record
        self._folder = RunFolder(folder)
        self._texts: dict[str, str] = {}
        """Each trial's entry, as last encoded."""
        self._recent: set[str] = set()
        self._token: str | None = None
        """That of the stored `result.json`, if `recent.json` may add to it."""
        self.due_at = math.inf
        """When `result.json` should catch up, which the next write after that does."""

    def write(self, changed: Collection[TrialRecord] | None, now: float, patience: Patience) -> None:
        """`changed` are the trials whose entries must last, or None for all."""
        record = self._record
        if changed is None:
            self._texts.clear()
        for trial in changed or ():
            self._encode(trial)
            self._recent.add(trial.id)
        if changed is None or self._token is None or len(self._recent) > _MOST_RECENT or now >= self.due_at:
            return self._write_whole(patience, lasting=changed is None or len(record.trials) <= _SMALL_RUN)
        self.due_at = min(self.due_at, now + _SECONDS_BEHIND_PER_TRIAL * len(record.trials))
        run = record.model_dump(exclude={"trials", *_RANKING})
        head = {"format": RECENT.version, "recent": self._token, "run": run}
        self._folder.recent.write(self._joined(head, sorted(self._recent)), patience)

    def _write_whole(self, patience: Patience, *, lasting: bool) -> None:
        """A `lasting` one stands alone, so that its readers need look no further."""
        record, token = self._record, None if lasting else uuid.uuid4().hex
        # A write that fails may still have arrived, so until one succeeds no token can be relied on.
        self._token, self.due_at = None, math.inf
        record.choose_best()
        for trial in record.trials:
            if trial.status == "running" or trial.id not in self._texts:
                self._encode(trial)
        head = record.model_dump(exclude={"trials"}) | ({"recent": token} if token else {})
        self._folder.result.write(self._joined(head, [trial.id for trial in record.trials]), patience)
        self._token, self._recent = token, set()

    def _encode(self, trial: TrialRecord) -> None:
        self._record.choose_weights(trial)
        self._texts[trial.id] = "  " + stored_json(trial.model_dump()).replace("\n", "\n  ")

    def _joined(self, head: dict[str, Any], trials: list[str]) -> bytes:
        start, entries = (
            stored_json(head).removesuffix("\n}"),
            ",\n".join(map(self._texts.__getitem__, trials)),
        )
        return f'{start},\n "trials": [\n{entries}\n ]\n}}\n'.encode()

    def tidy(self) -> None:
        """Call it after a write of all trials, which leaves `recent.json` without a use."""
        if len(self._record.trials) > _SMALL_RUN:
            self._folder.recent.delete()
