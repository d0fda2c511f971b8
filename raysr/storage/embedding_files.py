"""The file formats that hold embeddings."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from raysr.storage.csv_files import csv_text


def encode_npz(embeddings: np.ndarray, names: Sequence[str], classes: Sequence[str], **more: Any) -> bytes:
    content = io.BytesIO()
    np.savez(content, embeddings=embeddings, names=np.array(names), classes=np.array(classes), **more)
    return content.getvalue()


def encode_csv(embeddings: np.ndarray, names: Sequence[str], classes: Sequence[str]) -> bytes:
    rows = ([name, label, *vector] for name, label, vector in zip(names, classes, embeddings, strict=True))
    text = csv_text([["name", "class", *range(embeddings.shape[1])], *rows], line_end="\n")
    return text.encode(errors="surrogateescape")


FILE_FORMATS: dict[str, Callable[[np.ndarray, Sequence[str], Sequence[str]], bytes]] = {
    ".npz": encode_npz,
    ".csv": encode_csv,
}
