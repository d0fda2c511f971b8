"""The fingerprint of the user's code that a run has learned with."""

from pydantic import BaseModel

from raysr.config.user_code import definitions_in_main, references_in
from raysr.experiment.load import Experiment
from raysr.launch.opening.code_digests import CodeDigests, module_digests
from raysr.launch.opening.script_digests import ScriptDigests
from raysr.records.folder import RunFolder
from raysr.records.formats import FINGERPRINTS
from raysr.storage.paths import StoredPath
from raysr.training.fingerprints import ChangedInputs

_SCRIPT = "the script or notebook"


class CodeFingerprint(BaseModel):
    """A hash of each definition that the experiment uses."""

    format: int = FINGERPRINTS.version
    files: CodeDigests = {}
    edited: bool = False
    """Whether a change has ever been accepted, so that saved scores may be those of other code."""

    @classmethod
    def of(cls, experiment: Experiment, *, script: bool = True) -> "CodeFingerprint":
        """`script` takes in the classes that the running script or notebook defines."""
        references, callbacks = [], []
        for stage in experiment.each_stage:
            values = stage.document.values
            references += references_in({key: values[key] for key in values if key != "callbacks"})
            callbacks += references_in(values.get("callbacks"))
        in_main = ScriptDigests(definitions_in_main(references) if script else {})
        files = module_digests(references + in_main.references, callbacks)
        return cls(files=files | ({_SCRIPT: in_main.digests} if in_main.digests else {}))

    @classmethod
    def read(cls, folder: StoredPath) -> "CodeFingerprint":
        file = RunFolder(folder).code_fingerprint
        return FINGERPRINTS.read_model(file, cls) if file.is_file() else cls()

    def write(self, folder: StoredPath) -> None:
        RunFolder(folder).code_fingerprint.write(self.model_dump_json(indent=1).encode())

    def changes_since(self, before: "CodeFingerprint") -> list[str]:
        """A line for each file. A name that has come or gone matters only through one that has changed."""
        lines = []
        for file, digests in self.files.items():
            then = before.files.get(file, {})
            if names := [name for name, each in digests.items() if then.get(name, each) != each]:
                lines.append(f"{file}: changed {', '.join(names)}")
        return lines


def check_same_modules(experiment: Experiment) -> None:
    """Refuse modules that were edited after the command began, or of which this node has another version."""
    folder = experiment.run_folder
    if changes := CodeFingerprint.of(experiment, script=False).changes_since(CodeFingerprint.read(folder)):
        raise ChangedInputs(folder, changes)
