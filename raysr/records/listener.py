"""How the terminal and MLflow hear about a run."""

from typing import Any

from raysr.records.reports import Report
from raysr.records.result import RunRecord
from raysr.records.trial import TrialRecord


class Listener:
    """Follows a run. Its methods hold up the driver, so they must return quickly.

    Only `notice` can be called while another method runs. The records are live and go on changing.
    """

    def run_began(self, run: RunRecord) -> None:
        """The run is starting or continuing. It lists the trials of earlier commands, if any."""

    def trial_began(self, trial: TrialRecord, values: dict[str, Any]) -> None:
        """A trial is starting or continuing. `values` is its whole resolved file, without credentials."""

    def trial_reported(self, trial: TrialRecord, report: Report) -> None:
        """`trial` already reflects the report. After a restart, steps that were reported can come again."""

    def status_changed(self, run: RunRecord) -> None:
        """The run or some of its trials have gone from `running` to `queued`, or back."""

    def notice(self, text: str) -> None:
        """Something about the run as a whole that the user should know."""

    def run_ended(self, run: RunRecord) -> None:
        """No trial is running any more, and `run.status` is final."""
