"""The least that a style needs: it fits a line to noisy points. And the shipped example, made tiny."""

import torch
from torch import nn

import raysr

X = torch.linspace(-1, 1, 32)[:, None]
LINE = {"style": "tests.styles.toy:Line", "slope": 3, "train": {"steps": 8, "batch_size": 8}}
FLOW = {
    "style": "experiments.own_style:FlowMatching",
    "width": 16,
    "sampling_steps": 2,
    "train": {"steps": 8, "batch_size": 4, "ema": 0.5, "validate_every": 4, "log_every": 1},
}


class Line(raysr.Style):
    class Config(raysr.StyleConfig):
        scores = {"error": "lower"}

        slope: float = 2.0
        optimizer: raysr.OptimizerConfig = raysr.OptimizerConfig(lr=0.1)

    @classmethod
    def training_data(cls, config):
        return torch.utils.data.TensorDataset(X, config.slope * X)

    def __init__(self, config, components, data):
        super().__init__(config, components, data)
        self.model = components.add_network("line", nn.Linear(1, 1), ema=config.train.ema)
        self.updater = components.add_updater("line", config.optimizer)

    def step(self, step, batches):
        self.updater.update(step, next(batches), self.losses)

    def losses(self, batch):
        x, y = batch
        return {"squared": (self.model(x) - y - 0.1 * torch.randn_like(y)).square().mean()}

    def evaluate(self, step, brief):
        x = X.to(self.components.device)
        return {"error": (self.components.scored("line")(x) - self.config.slope * x).abs().mean()}
