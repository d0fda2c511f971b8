"""`train.profile`: a torch profiler trace of a few steps."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from torch import profiler

from raysr.records.folder import TrialFolder
from raysr.training.interface.components import Components

log = logging.getLogger(__name__)

_WARM_UP_STEPS = 5
_TRACED_STEPS = 5


class StepTracer:
    """With `train.profile`, writes a trace of five steps. Five others come first, if they fit."""

    def __init__(self, components: Components, steps_done: int) -> None:
        self._components = components
        latest_start = components.train.total_steps - _TRACED_STEPS
        self._first = 1 + max(steps_done, min(steps_done + _WARM_UP_STEPS, latest_start))
        self._profile: profiler.profile | None = None

    @contextmanager
    def tracing(self, step: int) -> Iterator[None]:
        if self._components.train.profile and step == self._first:
            self._profile = profiler.profile(record_shapes=True, acc_events=True)
            self._profile.start()
        with profiler.record_function(f"step {step}") if self._profile else nullcontext():
            yield
        if step == self._first + _TRACED_STEPS - 1:
            self.close()

    def close(self) -> None:
        profile, self._profile = self._profile, None
        if profile is None:
            return
        profile.stop()
        file = TrialFolder(self._components.folder).profile(self._components.world.rank)
        with tempfile.TemporaryDirectory() as scratch:
            profile.export_chrome_trace(f"{scratch}/trace.json")
            file.write(Path(scratch, "trace.json").read_bytes(), self._components.patience)
        log.info("the profile is in %s. Open it in Perfetto or chrome://tracing.", file)
