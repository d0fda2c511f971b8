"""`started-from/`: a run's own copies of what it starts from, since another run's files change and go."""

from pydantic import BaseModel

from raysr.records.folder import RunFolder
from raysr.records.formats import ORIGIN
from raysr.storage.paths import StoredPath


class Origin(BaseModel):
    """The content of `origin.json`. It is written last, so the copies beside it are whole."""

    format: int = ORIGIN.version
    named: str
    """The path that `--resume-from` or a `weights` key gives, without credentials."""
    file: str
    """The copy of the file that this meant, relative to the folder of the copies."""
    chosen: bool = False
    """Whether the path is a folder, from which that file was chosen."""

    @classmethod
    def find(cls, copies: StoredPath) -> "Origin | None":
        file = RunFolder.origin_of(copies)
        return ORIGIN.read_model(file, cls) if file.is_file() else None

    def write(self, copies: StoredPath) -> None:
        RunFolder.origin_of(copies).write(self.model_dump_json(indent=1).encode())


def kept_checkpoint(run: RunFolder, named: StoredPath) -> StoredPath:
    """A fork's copy of the checkpoint that it names. If it has none, that checkpoint itself."""
    origin = Origin.find(run.fork_copies)
    return run.fork_copies / origin.file if origin and origin.named == str(named) else named
