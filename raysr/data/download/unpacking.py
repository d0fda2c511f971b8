"""Unpacks folders from a zip or tar archive without trusting its paths or sizes."""

import shutil
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from raysr.data.archives import DAMAGE, Member, describe_damage, open_members
from raysr.data.download.http import OnProgress
from raysr.errors import RunError

# Image files hardly compress, so an archive of them does not grow by more than this.
_MAX_GROWTH = 20


def unpack(archive: Path, folders: Sequence[str], destination: Path, advance: OnProgress) -> None:
    """Write the plain files below `folders`, without their owners and modes. All is checked first."""
    try:
        with open_members(archive) as members:
            files = _choose(list(members), folders, archive)
            done, total = 0, sum(file.size for file in files)
            if total > _MAX_GROWTH * archive.stat().st_size:
                raise RunError(f"{archive} would unpack to {total:,} bytes, too many for images of its size.")
            for file in files:
                path = destination / file.name
                path.parent.mkdir(parents=True, exist_ok=True)
                with file.open() as source, path.open("wb") as output:
                    shutil.copyfileobj(source, output)
                done += file.size
                advance(done, total)
    except DAMAGE as error:
        raise RunError(f"{archive} {describe_damage(error)}.") from error


def _choose(members: list[Member], folders: Sequence[str], archive: Path) -> list[Member]:
    files, filled = [], set()
    for member in members:
        path = PurePosixPath(member.name)
        # `\` and `:` lead elsewhere on Windows.
        if member.leads_out or "\\" in member.name or ":" in member.name:
            raise RunError(f"{archive} holds the path {member.name!r}, which leads out of its folder.")
        home = next((folder for folder in folders if path.is_relative_to(folder)), None)
        if home is None or member.is_folder:
            continue
        if not member.is_file:
            raise RunError(f"{archive} holds {member.name!r}, which is a link or a device, not a file.")
        files.append(member)
        filled.add(home)
    if missing := [folder for folder in folders if folder not in filled]:
        raise RunError(f"{archive} has no files in {', '.join(missing)}.")
    return files
