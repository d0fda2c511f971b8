"""Progress in a notebook: one table that is updated in place."""

import time

from IPython.display import HTML, display
from rich.console import Console

from raysr.records.reports import Ended, Report
from raysr.records.result import RunRecord
from raysr.records.trial import TrialRecord
from raysr.views.live.terminal import Display
from raysr.views.trial_table import ranking_html

_SECONDS_BETWEEN_UPDATES = 1


class NotebookTable(Display):
    def __init__(self) -> None:
        super().__init__(
            Console(markup=False, highlight=False, emoji=False, force_jupyter=False, color_system=None)
        )
        self._updated = 0.0

    def run_began(self, run: RunRecord) -> None:
        super().run_began(run)
        self._table = display(HTML(ranking_html(run)), display_id=True)

    def trial_reported(self, trial: TrialRecord, report: Report) -> None:
        super().trial_reported(trial, report)
        due = isinstance(report, Ended) or time.monotonic() - self._updated > _SECONDS_BETWEEN_UPDATES
        if due and self._may_rank():
            self._update()

    def status_changed(self, run: RunRecord) -> None:
        self._update()

    def run_ended(self, run: RunRecord) -> None:
        self._update()
        if run.status == "interrupted":
            self.say("Interrupted. Run the cell again to continue.")

    def _update(self) -> None:
        self._updated = time.monotonic()
        self._table.update(HTML(ranking_html(self.run)))
