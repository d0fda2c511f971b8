"""`train.profile`: a torch profiler trace of a few steps."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torch import profiler

from raysr.storage.paths import StoredPath

log = logging.getLogger(__name__)

_WARM_UP_STEPS = 5
_TRACED_STEPS = 5


class StepTracer:
    """Traces nothing without a `file`. `steps_left` shortens the warm-up of a run that would end in it."""

    def __init__(self, file: StoredPath | None, steps_left: int) -> None:
        self._file = file
        self._first = min(_WARM_UP_STEPS, max(0, steps_left - _TRACED_STEPS))
        self._taken = 0
        self._profile: profiler.profile | None = None

    @contextmanager
    def tracing(self, step: int) -> Iterator[None]:
        if self._file is not None and self._taken == self._first:
            self._profile = profiler.profile(record_shapes=True, acc_events=True)
            self._profile.start()
        self._taken += 1
        if self._profile is None:
            yield
            return
        with profiler.record_function(f"step {step}"):
            yield
        if self._taken == self._first + _TRACED_STEPS:
            self.close()

    def close(self) -> None:
        profile, self._profile = self._profile, None
        if profile is None or self._file is None:
            return
        profile.stop()
        with tempfile.TemporaryDirectory() as scratch:
            profile.export_chrome_trace(f"{scratch}/trace.json")
            self._file.write(Path(scratch, "trace.json").read_bytes())
        log.info("the profile is in %s. Open it in Perfetto or chrome://tracing.", self._file)
