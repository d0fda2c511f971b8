"""Writing zip archives that depend on their files' names and contents alone."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO


def write_zip(target: Path | BinaryIO, files: Mapping[str, bytes]) -> None:
    with zipfile.ZipFile(target, "w") as archive:
        for name, content in sorted(files.items()):
            entry = zipfile.ZipInfo(name)  # without a date
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
