"""The loader of raysr's MLflow models. They name this module, so it must stay where it is."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from raysr.config.user_code import define_in_main, references_in
from raysr.errors import InputError
from raysr.models.load import load_model
from raysr.records.card import ModelCard
from raysr.records.formats import MLFLOW_MODEL
from raysr.storage.paths import StoredPath
from raysr.tracking.definitions import load_definitions
from raysr.tracking.model import ABOUT_FILE, DEFINITIONS_FILE, WEIGHTS_FILE
from raysr.training.device.precision import strict_fp32
from raysr.weights.files import read_card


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
        self._inputs = [form.name for form in forms[0]] if forms else None

    def predict(self, model_input: np.ndarray | dict[str, np.ndarray], params: Any = None) -> Any:
        """A dict holds the inputs of the signature, or without one the module's arguments by name."""
        with torch.no_grad(), strict_fp32():
            if not isinstance(model_input, dict):
                output = self._model.module(self._tensor(model_input))
            elif self._inputs is None:
                output = self._model.module(**{key: self._tensor(each) for key, each in model_input.items()})
            else:
                output = self._model.module(*(self._tensor(model_input[name]) for name in self._inputs))
        return tree_map_only(torch.Tensor, lambda each: np.asarray(each.float().cpu()), output)

    def _tensor(self, values: Any) -> torch.Tensor:
        tensor = torch.tensor(np.asarray(values), device=self._model.device)
        # Without a signature, MLflow reads JSON's numbers as doubles.
        return tensor.float() if self._inputs is None and tensor.is_floating_point() else tensor


def _load_pyfunc(data_path: str) -> Predictor:
    return Predictor(Path(data_path))
