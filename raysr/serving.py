"""The loader of raysr's MLflow models. They name this module, so it must stay where it is."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch

from raysr.config.user_code import define_in_main, references_in
from raysr.inference.load import load_model
from raysr.networks.weights.files import read_description
from raysr.storage.formats import MLFLOW_MODEL
from raysr.storage.paths import StoredPath
from raysr.tracking.model import ABOUT_FILE, DEFINITIONS_FILE, WEIGHTS_FILE
from raysr.training.precision import strict_fp32


class Predictor:
    def __init__(self, folder: Path) -> None:
        MLFLOW_MODEL.read_json(StoredPath(str(folder)) / ABOUT_FILE)
        # Whoever loads an MLflow model runs the code that it brings, so there is nothing more to trust.
        if (folder / DEFINITIONS_FILE).is_file():
            define_in_main(pickle.loads((folder / DEFINITIONS_FILE).read_bytes()))
        weights = folder / WEIGHTS_FILE
        self._model = load_model(weights, references_in(read_description(weights)))
        self._inputs = [spec.name for spec in self._model.signature()[0]]

    def predict(self, model_input: np.ndarray | dict[str, np.ndarray], params: Any = None) -> np.ndarray:
        arrays = (
            [model_input[name] for name in self._inputs] if isinstance(model_input, dict) else [model_input]
        )
        with torch.no_grad(), strict_fp32():
            output = self._model.module(*(torch.tensor(array, device=self._model.device) for array in arrays))
        return np.asarray(output.float().cpu())


def _load_pyfunc(data_path: str) -> Predictor:
    return Predictor(Path(data_path))
