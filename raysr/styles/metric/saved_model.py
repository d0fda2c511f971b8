"""A saved `metric` model, which embeds images."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from raysr.data.class_lists import ClassList, is_list, read_list
from raysr.data.classes import open_classes
from raysr.data.images.codec import BadImageError, read_image
from raysr.data.images.listing import list_images
from raysr.data.images.problems import report_problems
from raysr.errors import InputError
from raysr.networks.encoder import Encoder
from raysr.storage.destinations import check_writable
from raysr.storage.mirror import local_copy
from raysr.storage.paths import StoredPath
from raysr.styles.metric.data_config import InputFormat
from raysr.styles.metric.datasets import as_batch, on_device
from raysr.styles.metric.embedding_files import FILE_FORMATS
from raysr.styles.metric.evaluation import retrieval_validators
from raysr.styles.metric.parts import EmbedderConfig, TrunkConfig
from raysr.styles.metric.views import middle_view
from raysr.training.interface.saved_model import SavedModel, TensorSignature
from raysr.training.interface.validator import Validator
from raysr.weights.layouts import State, with_prefixes


class EmbeddingModel(SavedModel):
    """Maps images of one size to unit vectors."""

    scoring_options = ("images", "gallery", "split", "classes", "depth")

    @property
    def shape(self) -> InputFormat:
        return InputFormat.model_validate(self.description["input"])

    def signature(self) -> tuple[list[TensorSignature], TensorSignature]:
        images = (-1, self.shape.channels, *self.shape.sides)
        return [TensorSignature("image", images)], TensorSignature("embedding", (-1, -1))

    def build(self) -> nn.Module:
        trunk = TrunkConfig.model_validate(self.description["trunk"]).bare()
        embedder = EmbedderConfig.model_validate(self.description["embedder"]).bare()
        return Encoder(trunk.create(), embedder.create())

    def state_in(self, networks: Mapping[str, State]) -> State:
        return with_prefixes({name: networks[name] for name in ("trunk", "embedder")})

    def validators(self, models: Sequence[SavedModel | None], options: Mapping[str, Any]) -> list[Validator]:
        return retrieval_validators([model for model in models if model is not None], options)

    @torch.no_grad()
    def write_embeddings(
        self, images: str, out: StoredPath, *, batch_size: int, skip_bad: bool
    ) -> tuple[int, int]:
        check_writable(out, suffixes=FILE_FORMATS)
        shape = self.shape
        listed = read_list(images) if is_list(images) else None
        found = _read(images, listed, shape.channels, skip_bad)
        views = ((name, middle_view(pixels, shape.sides, shape.resized)) for name, pixels in found)
        names, parts = [], []
        while batch := dict(itertools.islice(views, batch_size)):
            names += list(batch)
            parts.append(self.module(on_device(as_batch(list(batch.values())), self.device)).cpu())
        labels = {row.path: row.label for row in listed.rows} if listed else {}
        classes = [labels.get(name, name.partition("/")[0] if "/" in name else "") for name in names]
        out.write(FILE_FORMATS[out.suffix](torch.cat(parts).numpy(), names, classes))
        return len(names), parts[0].shape[1]


def _read(
    location: str, listed: ClassList | None, channels: int, skip_bad: bool
) -> Iterator[tuple[str, np.ndarray]]:
    """One image at a time and past the cache, since each is needed only once."""
    if location.lower().startswith("builtin:"):
        builtin = open_classes(location, channels=channels)
        yield from zip(builtin.names, builtin, strict=True)
        return
    place = Path(local_copy(listed.folder if listed else location))
    if not place.exists():
        raise InputError(f"there is no image or folder {place}. Check the path.")
    if listed:
        files = {row.path: place / row.path for row in listed.rows}
    else:
        files = {place.name: place} if place.is_file() else {f.name: f.path for f in list_images(place)}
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
