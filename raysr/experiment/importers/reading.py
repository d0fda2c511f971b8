"""Reads an experiment or an option file, and refuses by name those of programs that are not converted."""

import logging
import re
from pathlib import Path

from raysr.config import composition
from raysr.config.reader import MAX_BYTES, Document
from raysr.errors import InputError
from raysr.experiment.importers.translation import is_option_file

log = logging.getLogger(__name__)

# Each program's file, by a line that no experiment has.
_MARKS = {
    "neosr's TOML option file": rb"^\s*\[(network_g|datasets\.train)\]",
    "KAIR's JSON option file": rb'"netG"\s*:',
}
_MMAGIC = rb"^(_base_\s*=|model\s*=\s*dict\(|with read_base\(\)|train_dataloader\s*=)"


def read_known_file(file: Path, folder: Path) -> Document:
    if file.suffix == ".py" and re.search(_MMAGIC, _beginning(file), re.MULTILINE):
        raise _refusal(file, "MMagic's Python config")
    repeats: list[str] = []
    try:
        document = composition.read_file(file, folder, repeats=repeats)
    except InputError:
        text = _beginning(file)
        for kind, mark in _MARKS.items():
            if re.search(mark, text, re.MULTILINE):
                raise _refusal(file, kind) from None
        raise
    if "netG" in document.values:  # JSON without comments is YAML too
        raise _refusal(file, "KAIR's JSON option file")
    if document.values.get("model_type") in ("default", "image", "otf"):
        raise _refusal(file, "neosr's older option file")
    for repeat in repeats:
        if not is_option_file(document):
            raise InputError(f"{repeat} Remove one of them.")
        log.warning("%s The later one holds, as it does in the program that the file is for.", repeat)
    return document


def _beginning(file: Path) -> bytes:
    if not file.is_file():  # a pipe can be read only once
        return b""
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_BYTES)
    except OSError:  # the first reading has reported that
        return b""


def _refusal(file: Path, kind: str) -> InputError:
    return InputError(
        f"{file.name} is {kind}, which raysr does not convert. It takes the YAML files of BasicSR, its forks "
        "and traiNNer-redux. Start from an example of `raysr init`, where `generator: {weights: FILE}` goes "
        "on from that program's weights."
    )
