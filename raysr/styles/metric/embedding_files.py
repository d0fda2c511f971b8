"""The file formats that hold embeddings."""

import csv
import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from raysr.storage.tables import csv_cell


def encode_npz(embeddings: np.ndarray, names: Sequence[str], classes: Sequence[str], **more: Any) -> bytes:
    content = io.BytesIO()
    np.savez(content, embeddings=embeddings, names=np.array(names), classes=np.array(classes), **more)
    return content.getvalue()


def encode_csv(embeddings: np.ndarray, names: Sequence[str], classes: Sequence[str]) -> bytes:
    content = io.StringIO()
    table = csv.writer(content, lineterminator="\n")
    table.writerow(["name", "class", *range(embeddings.shape[1])])
    for name, label, vector in zip(names, classes, embeddings, strict=True):
        table.writerow([csv_cell(name), csv_cell(label), *vector])
    return content.getvalue().encode(errors="surrogateescape")


FILE_FORMATS: dict[str, Callable[[np.ndarray, Sequence[str], Sequence[str]], bytes]] = {
    ".npz": encode_npz,
    ".csv": encode_csv,
}
