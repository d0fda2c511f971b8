"""The flags of a run. The commands import this module, so it must not import torch."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from raysr.storage.paths import StoredPath
    from raysr.training.interface.callbacks import Callback
    from raysr.training.setup import Choices


@dataclass(frozen=True)
class RunOptions:
    """What a command, `raysr.run` or a job asks for beside the file. Each trial gets this whole object."""

    sweep: bool = True
    """False runs the file's own values once, whatever `tune:` says."""
    accept_changes: bool = False
    resume_from: "StoredPath | None" = None
    """The checkpoint that a trial starts from if it has none of its own."""
    callbacks: Mapping[str, "Callback"] = field(default_factory=dict)
    """Those that were given from Python. They run after the file's."""


@dataclass(frozen=True)
class TrialOptions:
    """All that a trial is told beside its experiment."""

    run: RunOptions = RunOptions()
    round_after: int | None = None
    """Under a scheduler that pauses trials: pause at the first comparison after this step."""
    under_way: bool = False
    """Whether any trial of the run has saved. Some mistakes of a style then only draw a note."""
    cpu_precision: str | None = None
    """What `train.precision: auto` means on a CPU for the whole run. None lets each trial find that."""
    code_edited: bool = False
    """Whether a change of the user's code was accepted, so that saved scores may be other code's."""
    given_rates: Collection[str] = ()
    """The `lr` keys that came as overrides with the run's latest change, which this trial may yet meet."""
    rehearsed: "Choices | None" = None
    """The result of this trial's rehearsal, if that took place before the run folder was written."""
