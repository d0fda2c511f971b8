"""The file formats that are read as images."""

from typing import Annotated

from pydantic import AfterValidator, Field

from raysr.errors import InputError, suggest

EXTENSIONS = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp")


def _known_extension(text: str) -> str:
    names = [extension.removeprefix(".") for extension in EXTENSIONS]
    name = text.lower().removeprefix(".")
    if name not in names:
        raise InputError(f"'{text}' is not the extension of an image format. {suggest(name, names)}")
    return name


Extensions = Annotated[tuple[Annotated[str, AfterValidator(_known_extension)], ...], Field(min_length=1)]
"""The type of a set's `extensions` key. Each is in lower case and has no dot."""
