"""What a job is asked to run. It needs no version, since the package holds the raysr that wrote it."""

from dataclasses import dataclass
from pathlib import Path

import yaml

from raysr.config.reader import Document

SPEC_FILE = "raysr-job.yml"


@dataclass(frozen=True)
class JobSpec:
    """The experiment and the options of one `raysr submit`."""

    document: Document
    """The file merged with those that it extends and with the overrides, and the line of each key."""
    folder: Path
    """Where it was submitted from, and where its relative paths start."""
    sweep: bool
    accept_changes: bool
    resume_from: str | None
    source_tags: dict[str, str]

    def encode(self) -> bytes:
        origins = [[list(path), origin] for path, origin in self.document.origins.items()]
        plain = vars(self) | {"document": [self.document.values, origins], "folder": str(self.folder)}
        return yaml.safe_dump(plain, sort_keys=False).encode()

    @classmethod
    def decode(cls, content: bytes) -> "JobSpec":
        plain = yaml.safe_load(content)
        values, origins = plain["document"]
        document = Document(values, {tuple(path): origin for path, origin in origins})
        return cls(**plain | {"document": document, "folder": Path(plain["folder"])})
