"""Recording each start of a run: its files, code, packages and commit, and how its trials began."""

import inspect
import linecache
import logging
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raysr.config.code_copy import CodeCopy
from raysr.config.masking import masked_python, secrets_in
from raysr.config.user_code import definitions_in_main, own_files, references_in
from raysr.errors import RunError
from raysr.experiment.load import Experiment
from raysr.launch.held_out_sets import CheckedSets
from raysr.launch.opening.script_digests import ScriptDigests
from raysr.launch.preflight import Preparation
from raysr.models.trust import remember_files
from raysr.records.folder import RunFolder
from raysr.records.listener import Listener
from raysr.records.provenance import Files, Provenance, Source, Start, TrialGroup, digests_of, write_copies
from raysr.records.reports import Report, Started
from raysr.records.result import RunRecord
from raysr.records.scores import ScoreKey
from raysr.records.settings import WholeFile
from raysr.records.trial import TrialRecord
from raysr.storage.paths import StoredPath
from raysr.system.machine import commit_of, describe_machine, package_versions
from raysr.training.fingerprints import DataFingerprint

if TYPE_CHECKING:
    from raysr.launch.command import Command

log = logging.getLogger(__name__)

_WRITTEN_AT_ONCE = 32


@dataclass(frozen=True)
class Snapshot:
    """A whole experiment's files and code as a command finds them. They may be edited while it runs."""

    file: WholeFile
    source: Source
    code: CodeCopy
    scripts: Files
    """The script or the notebook's cells that define classes of the run."""

    @classmethod
    def of(cls, experiment: Experiment) -> "Snapshot":
        values, source = experiment.document.values, experiment.source
        secrets, in_main = secrets_in(values), definitions_in_main(values)
        references = references_in(values) + ScriptDigests(in_main).references
        code = {name: file.read_bytes() for name, file in own_files(references).items()}
        code |= {name: masked_python(code[name], secrets) for name in code if name.endswith(".py")}
        if not source.packed:
            source = source.model_copy(update={"git": commit_of(experiment.folder)})
        return cls(
            WholeFile(values=values, folder=str(experiment.folder)),
            source,
            CodeCopy(code),
            {name: masked_python(content, secrets) for name, content in _scripts(in_main).items()},
        )

    def remember(self, stage: Experiment) -> None:
        """Record that this user runs it, and this stage of it, whose own file a fork begins from."""
        remember_files(self.file, self.code)
        remember_files(WholeFile(values=stage.written_values, folder=self.file.folder), self.code)

    @property
    def written(self) -> Files:
        return {name: text.encode() for name, text in self.source.files.items()} | self.scripts


def _scripts(definitions: dict[str, Any]) -> Files:
    if not definitions:
        return {}
    if (
        script := Path(getattr(sys.modules["__main__"], "__file__", ""))
    ).suffix == ".py" and script.is_file():
        return {script.name: script.read_bytes()}
    # A notebook keeps each cell's text in Python's cache of lines, under the name that its functions have.
    members = [each for value in definitions.values() for each in (value, *vars(value).values())]
    cells = dict.fromkeys(each.__code__.co_filename for each in members if inspect.isfunction(each))
    texts = ("".join(linecache.getlines(cell)) for cell in cells)
    return {f"cell-{number}.py": text.encode() for number, text in enumerate(filter(None, texts), 1)}


def record_start(
    command: "Command", ready: Preparation, test_sets: CheckedSets, provenance: Provenance
) -> list[Listener]:
    """Add a start, and give its listener. With nothing to train, only test sets make one."""
    snapshot, before, run = command.snapshot, provenance.latest, RunFolder(command.experiment.run_folder)
    tested = {f"data.test.{name}": each.fingerprint for name, each in test_sets.items()}
    if not ready.sweep.remaining and (before is None or before.test_data == tested):
        return []
    write_copies(run, run.written, snapshot.written, before.written if before else {})
    write_copies(run, run.code, snapshot.code.files, before.code if before else {})
    directions = command.experiment.config.directions()
    start = Start(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        steps=ready.opening.record.steps,
        accepted_changes=command.options.accept_changes and ready.opening.changed,
        written=digests_of(snapshot.written),
        overrides=snapshot.source.overrides,
        code=snapshot.code.digests,
        python_callbacks=[*command.options.callbacks],
        git=snapshot.source.git,
        hardware=describe_machine(),
        test_data=tested,
        modes={ScoreKey.parse(score).metric: mode for score, mode in directions.items()},
        packages=package_versions(),
    )
    provenance.starts.append(start)
    provenance.write(run.path)
    return [_StartRecorder(run.path, provenance)]


class _StartRecorder(Listener):
    """Adds to the latest start what the workers report."""

    def __init__(self, folder: StoredPath, provenance: Provenance) -> None:
        self._folder, self._provenance = folder, provenance
        self._unwritten = False

    def trial_reported(self, trial: TrialRecord, report: Report) -> None:
        if not isinstance(report, Started):
            return
        used = {"device": report.device, "workers": report.workers, "precision": report.precision}
        new = TrialGroup(
            ids=[],
            hardware=used | report.hardware,
            data=DataFingerprint.of_start(report).digests,
            weights=report.starting_weights,
        )
        groups = self._provenance.starts[-1].trials
        group = next((each for each in groups if each.model_copy(update={"ids": []}) == new), new)
        if group is new:
            groups.append(new)
        if trial.id not in group.ids:
            group.ids.append(trial.id)
            self._unwritten = True
            # A large sweep must not wait for a write at each trial. A kill then loses only some ids.
            count = sum(len(each.ids) for each in groups)
            if count <= _WRITTEN_AT_ONCE or count % _WRITTEN_AT_ONCE == 0:
                self._write()

    def run_ended(self, run: RunRecord) -> None:
        if self._unwritten:
            self._write()

    def _write(self) -> None:
        try:
            self._provenance.write(self._folder)
            self._unwritten = False
        except RunError as error:  # the next write makes up for it, and training must go on
            log.warning("%s", error)
