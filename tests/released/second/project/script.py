"""A script that defines its own style, which its MLflow model then holds as a pickle."""

import torch
from torch import nn

import raysr


class Target(raysr.Section):
    gain: float = 2


class Line(raysr.Style):
    class Config(raysr.StyleConfig):
        scores = {"error": "lower"}

        target: Target = Target()
        teacher: raysr.NetworkConfig | None = None
        optimizer: raysr.OptimizerConfig = raysr.OptimizerConfig(lr=0.1)

    class Model(raysr.StyleModel):
        def signature(self):
            return [raysr.TensorSignature("x", (-1, 1))], raysr.TensorSignature("y", (-1, 1))

    @classmethod
    def training_data(cls, config):
        return torch.arange(8.0)[:, None]

    def __init__(self, config, components, data):
        super().__init__(config, components, data)
        self.line = components.add_network("line", nn.Linear(1, 1))
        self.updater = components.add_updater("line", config.optimizer)

    def step(self, step, batches):
        self.updater.update(step, next(batches), self.losses)

    def losses(self, x):
        return {"squared": (self.line(x) - self.config.target.gain * x).square().mean()}

    def evaluate(self, step, brief):
        return {"error": (self.line.weight - self.config.target.gain).abs().sum()}


keys = {"style": Line, "output": "script-runs", "target": {"gain": 3}, "train": {"steps": 2, "batch_size": 2}}
raysr.run(raysr.load(keys), local=True)
