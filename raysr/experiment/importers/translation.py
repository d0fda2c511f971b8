"""Tells whose option file a document is, and translates it whole."""

import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from raysr.config.reader import TRANSLATED_FROM, Document, KeyPath
from raysr.config.repository import work_from
from raysr.errors import InputError
from raysr.experiment.importers.archs import Archs
from raysr.experiment.importers.basicsr import experiment as basicsr
from raysr.experiment.importers.comparison import compare_command
from raysr.experiment.importers.networks import Networks
from raysr.experiment.importers.options import KeyUsage, Options, unwrap
from raysr.experiment.importers.redux import experiment as redux
from raysr.redaction import redact

log = logging.getLogger(__name__)

ArchsFolder = str | os.PathLike[str] | None


def is_option_file(document: Document) -> bool:
    return "model_type" in document.values or "network_g" in document.values


def is_for_testing(document: Document) -> bool:
    return document.values.get("train") is None


def as_experiment(document: Document, folder: Path, archs: ArchsFolder = None) -> Document:
    """An option file's translation. An experiment is returned as it is."""
    if is_option_file(document):
        return translate(document, folder, archs=archs)[0]
    if archs is not None:
        raise InputError(
            "--archs is for an option file of BasicSR or traiNNer-redux. An experiment names its network's "
            "file itself, as `type: path/to/file.py:Name`."
        )
    return document


def translate(
    document: Document, folder: Path, *, archs: ArchsFolder = None, skip_unsupported: bool = False
) -> tuple[Document, list[str]]:
    """The experiment, and the notes that were logged. Relative paths start from `folder`."""
    program = redux if redux.is_its_file(document.values) else basicsr
    usage, source = KeyUsage(program.NAME), document.locate(())
    root = Options(document, document.values, (), usage)
    if is_for_testing(document):
        raise root.error(
            "train",
            f"is missing, so this is a file for testing. `raysr convert {shlex.quote(source)}` gives the "
            "command that scores its weights.",
        )
    origins: dict[KeyPath, str] = {(): source, TRANSLATED_FROM: source}
    with _refusing(usage, source, skip_unsupported):
        values = unwrap(
            program.translate(root, folder, _with_archs(program.NETWORKS, archs, folder)), (), origins
        )
        root.refuse_the_rest()
    return Document(values, origins), _log_notes(usage, source)


def translate_test(
    document: Document, folder: Path, *, archs: ArchsFolder = None, skip_unsupported: bool = False
) -> str:
    """The command that scores what a file for testing does. What differs is logged."""
    program = redux if redux.is_its_file(document.values) else basicsr
    usage, source = KeyUsage(program.NAME), document.locate(())
    with _refusing(usage, source, skip_unsupported):
        networks = _with_archs(program.NETWORKS, archs, folder)
        command = compare_command(Options(document, document.values, (), usage), networks, folder)
    _log_notes(usage, source)
    return f"{redact(command)}\n"


def _with_archs(networks: Networks, archs: ArchsFolder, folder: Path) -> Networks:
    work_from(folder)
    return networks if archs is None else replace(networks, archs=Archs(archs, folder))


@contextmanager
def _refusing(usage: KeyUsage, source: str, skip_unsupported: bool) -> Iterator[None]:
    """Raises one error for all the keys that were refused meanwhile."""
    heading = f"{source} cannot be converted as it is:"
    try:
        yield
    except InputError as error:
        if not usage.unsupported:
            raise
        raise InputError("\n  ".join([heading, *usage.unsupported, str(error)])) from None
    if usage.unsupported and not skip_unsupported:
        raise InputError(
            "\n  ".join([heading, *usage.unsupported])
            + "\nCorrect or remove these keys. To leave them out on purpose: "
            f"raysr convert {shlex.quote(source)} --skip-unsupported"
            "\nA loss, network or degradation step of your own can then go in as `type: module:Class`."
        )


def _log_notes(usage: KeyUsage, source: str) -> list[str]:
    notes = [
        f"LEFT OUT, which can change the result: {message}" for message in usage.unsupported
    ] + usage.notes
    if usage.ignored:
        notes.append(f"{source}: left out, with no effect on what is learned: {', '.join(usage.ignored)}")
    for note in notes:
        log.warning("%s", note)
    return notes
