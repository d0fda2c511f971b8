"""Train and sweep super-resolution, GAN and embedding models from one YAML file.

The names in `__all__` are the public interface. Everything in the submodules can change.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from raysr.api import build_tuner as build_tuner
    from raysr.api import run as run
    from raysr.config.fields import Section as Section
    from raysr.errors import InputError as InputError
    from raysr.errors import RunError as RunError
    from raysr.experiment.load import Experiment as Experiment
    from raysr.experiment.load import load as load
    from raysr.listing import list_runs as list_runs
    from raysr.model_api import evaluate as evaluate
    from raysr.model_api import export as export
    from raysr.model_api import upscale as upscale
    from raysr.models.interface import load_model as load_model
    from raysr.networks.catalog import NetworkConfig as NetworkConfig
    from raysr.result import Result as Result
    from raysr.result import open_run as open_run
    from raysr.training.interface.callbacks import Callback as Callback
    from raysr.training.interface.callbacks import Trial as Trial
    from raysr.training.interface.components import Components as Components
    from raysr.training.interface.saved_model import TensorSignature as TensorSignature
    from raysr.training.interface.style import Style as Style
    from raysr.training.interface.style_config import StyleConfig as StyleConfig
    from raysr.training.interface.style_model import StyleModel as StyleModel
    from raysr.training.optim.optimizers import OptimizerConfig as OptimizerConfig

__version__ = "0.1.0"

# Imported on first use, so that `raysr --help` and Ray's helper processes do not wait for torch.
_HOMES = {
    "Callback": "training.interface.callbacks",
    "Components": "training.interface.components",
    "Experiment": "experiment.load",
    "InputError": "errors",
    "NetworkConfig": "networks.catalog",
    "OptimizerConfig": "training.optim.optimizers",
    "Result": "result",
    "RunError": "errors",
    "Section": "config.fields",
    "Style": "training.interface.style",
    "StyleConfig": "training.interface.style_config",
    "StyleModel": "training.interface.style_model",
    "TensorSignature": "training.interface.saved_model",
    "Trial": "training.interface.callbacks",
    "build_tuner": "api",
    "evaluate": "model_api",
    "export": "model_api",
    "list_runs": "listing",
    "load": "experiment.load",
    "load_model": "models.interface",
    "open_run": "result",
    "run": "api",
    "upscale": "model_api",
}
__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]


if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'raysr' has no attribute '{name}'")
        return getattr(importlib.import_module(f"raysr.{_HOMES[name]}"), name)
