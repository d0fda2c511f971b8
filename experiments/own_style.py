"""A style of your own: flow matching (Lipman et al. 2023) that learns to write digits.

The network learns the velocity that carries noise to a digit along a straight line. raysr adds workers,
exact resume, sweeps and records. docs/extending.md explains each method.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn

import raysr


class Digits(torch.utils.data.Dataset):
    """scikit-learn's 8x8 digits. Every fifth is held out."""

    def __init__(self, held_out: bool) -> None:
        digits = load_digits()
        chosen = (torch.arange(len(digits.target)) % 5 == 0) == held_out
        self.images = torch.tensor(digits.images / 16, dtype=torch.float32)[chosen, None]
        self.labels = torch.tensor(digits.target)[chosen]

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        # raysr seeds each item, so what is drawn here is the same on any number of workers.
        return self.images[index], self.labels[index], torch.randn(1, 8, 8), torch.rand(())


class Flow(nn.Module):
    def __init__(self, width: int, sampling_steps: int) -> None:
        super().__init__()
        self.sampling_steps = sampling_steps
        layers = [nn.Linear(64 + 10 + 1, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()]
        self.layers = nn.Sequential(*layers, nn.Linear(width, 64))

    def velocity(self, images, labels, time):
        inputs = torch.cat([images.flatten(1), nn.functional.one_hot(labels, 10), time[:, None]], 1)
        return self.layers(inputs).view_as(images)

    def forward(self, noise, labels):
        """Digits in [0, 1], by Euler steps from the noise."""
        images = noise
        for step in range(self.sampling_steps):
            time = torch.full_like(labels, step / self.sampling_steps, dtype=noise.dtype)
            images = images + self.velocity(images, labels, time) / self.sampling_steps
        return ((images + 1) / 2).clamp(0, 1)


class FlowMatching(raysr.Style):
    class Config(raysr.StyleConfig):
        scores = {"distance": "lower", "legible": "higher"}

        width: int = 256
        sampling_steps: int = 16
        optimizer: raysr.OptimizerConfig = raysr.OptimizerConfig()

    class Model(raysr.StyleModel):  # for `raysr sample`
        class_names = tuple("0123456789")

        def sample(self, seed, positions, labels):
            return self.module(torch.randn(len(positions), 1, 8, 8, device=self.device), labels)

    @classmethod
    def training_data(cls, config):
        return Digits(held_out=False)

    def __init__(self, config, components, data):
        super().__init__(config, components, data)
        flow = Flow(config.width, config.sampling_steps)
        self.flow = components.add_network("flow", flow, ema=config.train.ema)
        self.updater = components.add_updater("flow", config.optimizer)

    def step(self, step, batches):
        self.updater.update(step, next(batches), self.losses)

    def losses(self, batch):
        images, labels, noise, time = batch
        velocity = images * 2 - 1 - noise
        between = noise + time.view(-1, 1, 1, 1) * velocity
        return {"velocity": nn.functional.mse_loss(self.flow.velocity(between, labels, time), velocity)}

    def write(self, labels):
        noise = torch.randn(len(labels), 1, 8, 8)
        device = self.components.device
        return self.components.scored("flow")(noise.to(device), labels.to(device)).cpu()

    def evaluate(self, step, brief):
        """The energy distance to the held-out digits, and how often the nearest is the digit asked for."""
        real = Digits(held_out=True)
        written, images = self.write(real.labels).flatten(1), real.images.flatten(1)
        across = torch.cdist(written, images)
        distance = 2 * across.mean() - torch.pdist(written).mean() - torch.pdist(images).mean()
        legible = real.labels[across.argmin(1)] == real.labels
        return {"distance": distance, "legible": legible.float().mean()}

    def pictures(self, step):
        return {"digits": self.write(torch.arange(100) % 10)}
