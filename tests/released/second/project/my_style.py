"""A user's own style, with a teacher and a mask, and a callback with a state."""

import torch
from torch import nn

import raysr

LEVELS = (torch.arange(12 * 3 * 4 * 4) * 37 % 256).to(torch.uint8).view(12, 3, 4, 4)


class Denoiser(raysr.Style):
    class Config(raysr.StyleConfig):
        scores = {"error": "lower"}

        width: int = 2
        optimizer: raysr.OptimizerConfig = raysr.OptimizerConfig(lr=2e-2, eps=1e-5)

    @classmethod
    def training_data(cls, config):
        return [(image, image[:1]) for image in LEVELS[:8]]

    def __init__(self, config, components, data):
        super().__init__(config, components, data)
        layers = nn.Sequential(nn.Conv2d(3, config.width, 1), nn.Tanh(), nn.Conv2d(config.width, 3, 1))
        self.network = components.add_network("network", layers, ema=config.train.ema)
        self._noise = components.place(nn.Dropout(0.25))
        self.updater = components.add_updater("network", config.optimizer)

    def step(self, step, batches):
        self.updater.update(step, next(batches), self.losses)

    def losses(self, batch):
        images, weights = batch
        return {"squared": (weights * (self.network(self._noise(images)) - images) ** 2).mean()}

    def evaluate(self, step, brief):
        images = LEVELS[8:].to(self.components.device) / 255
        return {"error": (self.components.scored("network")(images) - images).abs().mean()}

    def saved_model(self):
        return self.components.scored("network"), {"channels": ["red", "green", "blue"]}


class Count(raysr.Callback):
    def __init__(self, every: int):
        self.every, self.steps = every, 0

    def on_step(self, trial):
        self.steps += trial.step % self.every == 0

    def on_validation(self, trial, scores):
        trial.log("steps", self.steps)

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, saved):
        self.steps = saved["steps"]
