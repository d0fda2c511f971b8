"""What `data prepare` remembers of its output folder."""

import json
from dataclasses import dataclass, field
from typing import Self

from raysr.data.prepare.splitting import Placed, Split
from raysr.errors import InputError
from raysr.storage.paths import StoredPath

_VERSION = 1


@dataclass
class Ledger:
    """A file is entered before it is written, and taken out after it is deleted.

    Files appear whole or not at all. So whatever a kill leaves, one that is entered and exists is right.
    """

    split: Split
    placed: dict[str, Placed] = field(default_factory=dict)
    """By digest. Images that have left the pile stay here, in case they return."""
    stems: dict[str, str] = field(default_factory=dict)
    """The digest of each image in the sets."""
    files: dict[str, str] = field(default_factory=dict)
    """What each plain file holds, by its path in the output folder."""
    shards: dict[str, list[str]] = field(default_factory=dict)
    """What each shard holds, by its name."""

    @classmethod
    def read(cls, file: StoredPath) -> Self:
        try:
            stored = json.loads(file.read())
            version, split, placed = (stored.pop(key) for key in ("version", "split", "placed"))
        except (ValueError, KeyError) as error:
            raise InputError(f"{file} is damaged ({error}). Prepare into another folder.") from error
        if version > _VERSION:
            raise InputError(f"{file} is from a later raysr. Upgrade, or prepare into another folder.")
        return cls(Split(*split), {digest: Placed(*each) for digest, each in placed.items()}, **stored)

    def write(self, file: StoredPath) -> None:
        file.write(json.dumps({"version": _VERSION, **vars(self)}).encode())
