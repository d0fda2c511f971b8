"""A saved `metric` model, which embeds images."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import torch
from torch import nn

from raysr.data.classes import open_classes
from raysr.data.images.codec import BadImageError, read_image
from raysr.data.images.listing import list_images
from raysr.data.images.problems import report_problems
from raysr.errors import InputError
from raysr.networks.encoder import Encoder
from raysr.networks.weights.layouts import State, with_prefixes
from raysr.storage.destinations import check_writable
from raysr.storage.mirror import local_copy
from raysr.storage.paths import StoredPath
from raysr.styles.metric.data_config import InputFormat
from raysr.styles.metric.datasets import as_batch
from raysr.styles.metric.embedding_files import FILE_FORMATS
from raysr.styles.metric.parts import EmbedderConfig, TrunkConfig
from raysr.styles.metric.views import middle_view
from raysr.training.saved_model import SavedModel, TensorSignature


class EmbeddingModel(SavedModel):
    """Maps square images to unit vectors."""

    def signature(self) -> tuple[list[TensorSignature], TensorSignature]:
        channels, size = (self.description["input"][key] for key in ("channels", "size"))
        return [TensorSignature("image", (-1, channels, size, size))], TensorSignature("embedding", (-1, -1))

    def build(self) -> nn.Module:
        trunk = TrunkConfig.model_validate(self.description["trunk"]).bare()
        embedder = EmbedderConfig.model_validate(self.description["embedder"]).bare()
        return Encoder(trunk.create(), embedder.create())

    def state_in(self, networks: Mapping[str, State]) -> State:
        return with_prefixes({name: networks[name] for name in ("trunk", "embedder")})

    @torch.no_grad()
    def write_embeddings(
        self, images: str, out: StoredPath, *, batch_size: int, skip_bad: bool
    ) -> tuple[int, int]:
        check_writable(out, suffixes=FILE_FORMATS)
        shape = InputFormat.model_validate(self.description["input"])
        found = _read(images, shape.channels, skip_bad)
        views = (
            (name, middle_view(pixels, shape.size, shape.resize or shape.size)) for name, pixels in found
        )
        names, parts = [], []
        while batch := dict(itertools.islice(views, batch_size)):
            names += list(batch)
            parts.append(self.module((as_batch(list(batch.values())) / 255).to(self.device)).cpu())
        out.write(FILE_FORMATS[out.suffix](torch.cat(parts).numpy(), names))
        return len(names), parts[0].shape[1]


def _read(location: str, channels: int, skip_bad: bool) -> Iterator[tuple[str, np.ndarray]]:
    """One image at a time and past the cache, since each is needed only once."""
    if location.lower().startswith("builtin:"):
        builtin = open_classes(location, channels=channels)
        yield from zip(builtin.names, builtin, strict=True)
        return
    place = Path(local_copy(location))
    if not place.exists():
        raise InputError(f"there is no image or folder {place}. Check the path.")
    files = {place.name: place} if place.is_file() else {file.name: file.path for file in list_images(place)}
    problems = {}
    for name, path in files.items():
        try:
            pixels = read_image(path, channels)
        except BadImageError as error:
            problems[path] = error.reason
            continue
        if skip_bad or not problems:
            yield name, pixels
    report_problems(problems, usable=len(files) - len(problems), skip_bad=skip_bad)
