"""What a job is asked to run. It needs no version, since the package holds the raysr that wrote it."""

from dataclasses import dataclass, field
from pathlib import Path

import yaml

from raysr.config.reader import Document
from raysr.records.provenance import Source
from raysr.storage.paths import StoredPath
from raysr.training.options import RunOptions

SPEC_FILE = "raysr-job.yml"


@dataclass(frozen=True)
class JobSpec:
    """The experiment and the options of one `raysr submit`."""

    document: Document
    """The file merged with those that it extends and with the overrides, and the line of each key."""
    folder: Path
    """Where it was submitted from, and where its relative paths start."""
    options: RunOptions
    source: Source = field(default_factory=Source)
    """The files as they were written, and their commit."""

    def encode(self) -> bytes:
        origins = [[list(path), origin] for path, origin in self.document.origins.items()]
        checkpoint = self.options.resume_from
        options = vars(self.options) | {"resume_from": checkpoint.uri if checkpoint else None}
        plain = {"document": [self.document.values, origins], "folder": str(self.folder), "options": options}
        return yaml.safe_dump(
            plain | {"source": self.source.model_dump(mode="json")}, sort_keys=False
        ).encode()

    @classmethod
    def decode(cls, content: bytes) -> "JobSpec":
        plain = yaml.safe_load(content)
        values, origins = plain["document"]
        document = Document(values, {tuple(path): origin for path, origin in origins})
        checkpoint = plain["options"].pop("resume_from")
        options = RunOptions(**plain["options"], resume_from=StoredPath(checkpoint) if checkpoint else None)
        return cls(document, Path(plain["folder"]), options, Source(**plain["source"]))
