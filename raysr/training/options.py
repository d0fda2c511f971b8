"""The flags of a run. The commands import this module, so it must not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from raysr.storage.paths import StoredPath
    from raysr.training.interface.callbacks import Callback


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
    source_tags: dict[str, str] | None = None
    """The git commit, where the code was packed on another machine."""
