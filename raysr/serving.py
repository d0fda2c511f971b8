"""The loader of raysr's MLflow models. They name this module, so it must stay where it is."""

import base64
import io
import tempfile
import threading
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from raysr.config.user_code import define_in_main, is_reference, references_in
from raysr.data.images.codec import read_image
from raysr.errors import InputError
from raysr.models.load import load_model
from raysr.models.upscale.encoding import Output, write_png
from raysr.models.upscale.upscaler import Upscaler
from raysr.records.card import ModelCard
from raysr.records.formats import MLFLOW_MODEL
from raysr.storage.paths import StoredPath
from raysr.tracking.definitions import load_definitions
from raysr.tracking.model_folder import ABOUT_FILE, DEFINITIONS_FILE, WEIGHTS_FILE, refusal, takes_images
from raysr.training.device.precision import strict_fp32
from raysr.training.interface.saved_model import Embedding, FolderUpscaler, TensorSignature, Upscaling
from raysr.weights.files import read_card

_LOWEST, _HIGHEST = -0.5, 1.5  # [0, 1], with room for noise and the overshoot of resizing
_EMBEDDED_AT_ONCE = 64
# A server answers from several threads, and torch's switches are those of the whole process.
_predicting = threading.Lock()


class Predictor:
    def __init__(self, folder: Path) -> None:
        MLFLOW_MODEL.read_json(StoredPath(str(folder)) / ABOUT_FILE)
        # Whoever loads an MLflow model runs the code that it brings, so there is nothing more to trust.
        unset: list[str] = []
        if (folder / DEFINITIONS_FILE).is_file():
            definitions, unset = load_definitions((folder / DEFINITIONS_FILE).read_bytes())
            define_in_main(definitions)
        weights = folder / WEIGHTS_FILE
        try:
            self._model = load_model(weights, references_in((read_card(weights) or ModelCard()).model_dump()))
        except Exception as error:
            if not unset:
                raise
            raise InputError(
                f"this model was saved without its script's secrets, and could not be loaded ({error}). "
                f"Set {', '.join(unset)} in the environment."
            ) from error
        forms = self._model.signature()
        self._inputs = forms[0] if forms else None
        self._takes_images = takes_images(self._model)
        # Only the author of a style knows what its embedding module takes.
        self._takes_unit_range = isinstance(self._model, Upscaling | FolderUpscaler) or (
            isinstance(self._model, Embedding) and not is_reference(self._model.card.style)
        )

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """Takes a tensor, or encoded images as bytes or in Base64.

        A dict holds the inputs of the signature, or without one the module's arguments by name.
        """
        with _predicting, torch.no_grad(), strict_fp32():
            try:
                if self._takes_images and (images := _encoded_images(model_input)):
                    return self._predict_images(images)
                arguments, named = self._arguments(model_input)
            except InputError as error:
                raise refusal(str(error)) from None
            output = self._model.module(*arguments, **named)
        return tree_map_only(torch.Tensor, lambda each: np.asarray(each.float().cpu()), output)

    def _arguments(self, given: Any) -> tuple[list[torch.Tensor], dict[str, torch.Tensor]]:
        if self._inputs is None:
            if isinstance(given, dict):
                return [], {name: self._tensor(values) for name, values in given.items()}
            return [self._tensor(given)], {}
        first, *others = [given[form.name] for form in self._inputs] if isinstance(given, dict) else [given]
        if self._takes_images:  # MLflow has checked nothing then
            first = _as_form(first, self._inputs[0])
        if self._takes_unit_range:
            _check_range(np.asarray(first))
        return [self._tensor(values) for values in (first, *others)], {}

    def _tensor(self, values: Any) -> torch.Tensor:
        tensor = torch.as_tensor(np.array(values, order="C"), device=self._model.device)
        # Without a signature, MLflow reads JSON's numbers as doubles.
        return tensor.float() if self._inputs is None and tensor.is_floating_point() else tensor

    def _predict_images(self, images: list[bytes | str]) -> np.ndarray:
        files = {f"image {number}": _file(f"image {number}", each) for number, each in enumerate(images, 1)}
        if isinstance(self._model, Upscaling):
            answers = (self._upscale(name, content) for name, content in files.items())
            as_given = [
                base64.b64encode(answer).decode() if isinstance(image, str) else answer
                for image, answer in zip(images, answers, strict=True)
            ]
            return np.array(as_given, dtype=object)
        assert isinstance(self._model, Embedding)
        names, channels, rows = list(files), self._model.channels, []
        for start in range(0, len(names), _EMBEDDED_AT_ONCE):
            batch = names[start : start + _EMBEDDED_AT_ONCE]
            rows.append(self._model.embed(read_image(name, channels, content=files[name]) for name in batch))
        return np.asarray(torch.cat(rows).float().cpu())

    @cached_property
    def _upscaler(self) -> Upscaler:
        return Upscaler(self._model, final=None, tile=None, ensemble=False)

    def _upscale(self, name: str, content: bytes) -> bytes:
        """What `raysr upscale` would write to a PNG file."""
        with tempfile.TemporaryDirectory() as scratch:
            (file := Path(scratch, "image")).write_bytes(content)
            try:
                job = self._upscaler.read(file)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
        return self._upscaler.run(job, _png)


def _png(output: Output) -> bytes:
    write_png(file := io.BytesIO(), output)
    return file.getvalue()


def _encoded_images(given: Any) -> list[bytes | str]:
    """Empty if the input is anything else."""
    if isinstance(given, np.ndarray) and given.dtype.kind == "S":
        # With the zeros that pad them, since NumPy would also drop those in which a file ends.
        return [each.tobytes() for each in given.reshape(-1, 1)]
    if isinstance(given, np.ndarray) and given.dtype.kind in "OU" and given.ndim <= 1:
        given = given.reshape(-1).tolist()
    images = given if isinstance(given, list) else [given]
    return images if all(isinstance(each, bytes | str) for each in images) else []


def _file(name: str, image: bytes | str) -> bytes:
    """Text is never a path or an address, which would let a request read the server's files."""
    if isinstance(image, bytes):
        return image
    text = image.partition(",")[2] if image.startswith("data:") else image
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise InputError(
            f"{name} is not in Base64. Send the content of an image file, not its name."
        ) from None


def _as_form(values: Any, form: TensorSignature) -> np.ndarray:
    array = np.asarray(values)
    wanted = f"This model takes encoded images, or {form.dtype} of shape {form.shape}, where -1 is any size."
    fits = array.ndim == len(form.shape) and all(
        side in (-1, given) for side, given in zip(form.shape, array.shape, strict=True)
    )
    if not fits or 0 in array.shape[1:]:
        raise InputError(f"the input has shape {array.shape}. {wanted}")
    # JSON's numbers come as objects. Integers in place of floats are levels of 0 to 255.
    if array.dtype.kind not in ("O", np.dtype(form.dtype).kind):
        raise InputError(f"the input is {array.dtype}. {wanted}")
    try:
        return array.astype(form.dtype, copy=False)
    except (TypeError, ValueError):
        raise InputError(f"the input holds other things than numbers. {wanted}") from None


def _check_range(images: np.ndarray) -> None:
    if images.size and not _LOWEST <= images.min() <= images.max() <= _HIGHEST:
        raise InputError(
            f"the input must lie in [0, 1], and runs from {images.min():g} to {images.max():g}. Divide "
            "levels of 0 to 255 by 255, and do not normalise them: the model does that itself."
        )


def _load_pyfunc(data_path: str) -> Predictor:
    return Predictor(Path(data_path))
