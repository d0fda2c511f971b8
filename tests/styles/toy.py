"""A whole style in one file: it fits a line to noisy points."""

import torch
from torch import nn

from raysr.data.custom import DatasetSource
from raysr.metrics.catalog import Metric
from raysr.training.optim.optimizers import OptimizerConfig
from raysr.training.saved_model import SavedModel, TensorSignature
from raysr.training.style import Style, StyleConfig

X = torch.linspace(-1, 1, 32)[:, None]


class LineConfig(StyleConfig):
    metric_catalog = (Metric("error", "min", "The mean distance from the true line."),)

    slope: float = 2.0
    optimizer: OptimizerConfig = OptimizerConfig(type="adam", lr=0.1)


class LineModel(SavedModel):
    def build(self):
        return nn.Linear(1, 1)

    def signature(self):
        return [TensorSignature("x", (-1, 1))], TensorSignature("y", (-1, 1))


class Line(Style[LineConfig]):
    Config, Model = LineConfig, LineModel

    @classmethod
    def training_data(cls, config):
        return DatasetSource([{"x": x, "y": config.slope * x} for x in X], config.seed)

    def __init__(self, config, components, data):
        super().__init__(config, components, data)
        self.line = components.add_network("line", nn.Linear(1, 1))
        self.updater = components.add_updater("line", {"line": (self.line, config.optimizer)})

    def step(self, step, batches):
        def terms(batch):
            noisy = batch["y"] + 0.1 * torch.randn_like(batch["y"])
            return {"squared": (self.line(batch["x"]) - noisy).square().mean()}

        self.updater.update(step, next(batches), terms)

    def evaluate(self, step, *, brief=False):
        x = X.to(self.components.device)
        return {"val/error": (self.line(x) - self.config.slope * x).abs().mean().item()}

    def saved_model(self):
        return self.line, {}
