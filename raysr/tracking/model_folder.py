"""The files of an MLflow model, which `raysr.serving` loads."""

import json
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from raysr.config.user_code import definitions_in_main, is_reference, libraries_of, own_files
from raysr.records.card import ModelCard
from raysr.records.formats import MLFLOW_MODEL
from raysr.storage.paths import StoredPath
from raysr.styles.catalog import saved_model
from raysr.tracking.definitions import dump_definitions
from raysr.tracking.requirements import modules_in, own_wheel, requirements
from raysr.training.interface.saved_model import Embedding, SavedModel, TensorSignature, Upscaling
from raysr.weights.files import read_card

ABOUT_FILE, WEIGHTS_FILE, DEFINITIONS_FILE = "about.json", "weights.safetensors", "definitions.pkl"
_DATA = "raysr-model"
ABOUT_PATH, WEIGHTS_PATH = (f"data/{_DATA}/{name}" for name in (ABOUT_FILE, WEIGHTS_FILE))
# A style of the user's is built whole to be loaded, with its losses and scores.
_OF_OWN_STYLES = {"torchmetrics", "torch_fidelity"}
# MLflow checks and converts an input by the signature, and only this one lets numbers and text through.
_ANY = TensorSignature("image", (-1,), "object")


def takes_images(model: SavedModel) -> bool:
    """Whether it can be given encoded images in place of a tensor."""
    forms = model.signature()
    if forms and len(forms[0]) > 1:
        return False
    if isinstance(model, Upscaling):
        return not forms or len(forms[0][0].shape) == 4  # a burst has a fifth axis
    return isinstance(model, Embedding)


def refusal(message: str) -> Exception:
    """For bad input. MLflow's server answers any other error without its message."""
    from mlflow import MlflowException

    return MlflowException.invalid_parameter_value(message)


def write_model(weights: StoredPath, folder: Path) -> None:
    """All but the weights themselves, which belong at `WEIGHTS_PATH` and need not pass this machine."""
    from mlflow import pyfunc

    model = saved_model(read_card(weights) or ModelCard(), weights)
    parts = model.portable_card().model_dump(exclude={"facts"})
    modules = libraries_of(parts) | (_OF_OWN_STYLES if is_reference(model.card.style) else set())
    wheel, packed = own_wheel()
    with tempfile.TemporaryDirectory() as scratch:
        data, code = Path(scratch, _DATA), Path(scratch, "code")
        data.mkdir()
        (data / ABOUT_FILE).write_text(json.dumps({"format": MLFLOW_MODEL.version}))
        if definitions := definitions_in_main(parts):
            (data / DEFINITIONS_FILE).write_bytes(pickled := dump_definitions(definitions))
            modules |= modules_in(pickled)
        files = own_files(parts)
        for name, file in files.items():
            (code / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, code / name)
        modules -= {name.partition("/")[0].removesuffix(".py") for name in files}
        with (data / WEIGHTS_FILE).open("wb") as blank:  # by which MLflow records the model's size
            blank.truncate(weights.size())
        warnings.filterwarnings("ignore", ".*An input example was not provided")  # the signature is given
        pyfunc.save_model(
            str(folder),
            loader_module="raysr.serving",
            data_path=str(data),
            code_paths=[str(path) for path in code.glob("*")] or None,
            signature=_signature(model),
            metadata=_tensors(model),
            # raysr comes as a file, since pip would look for that name on PyPI. Among the `code_paths` it
            # would take the place of the raysr that is installed where the model is loaded.
            pip_requirements=[*requirements(modules), f"wheels/{wheel}"],
        )
    (folder / WEIGHTS_PATH).unlink()
    (folder / "wheels").mkdir()
    (folder / "wheels" / wheel).write_bytes(packed)


def _signature(model: SavedModel) -> Any:
    from mlflow.models import ModelSignature

    if not (forms := model.signature()):
        return None
    inputs, output = forms
    if takes_images(model):
        inputs, output = [_ANY], _ANY if isinstance(model, Upscaling) else output
    return ModelSignature(_schema(inputs), _schema([output]))


def _schema(forms: list[TensorSignature]) -> Any:
    """A lone tensor has no name, so that a bare array is accepted."""
    from mlflow.types import Schema, TensorSpec

    return Schema([TensorSpec(np.dtype(f.dtype), f.shape, f.name if len(forms) > 1 else None) for f in forms])


def _tensors(model: SavedModel) -> dict[str, Any] | None:
    """The module's own inputs and output, which the signature of a model of images cannot show."""
    if not (forms := model.signature()):
        return None
    *inputs, output = (f"{form.name}: {form.dtype} {tuple(form.shape)}" for form in (*forms[0], forms[1]))
    return {"inputs": inputs, "output": output}
