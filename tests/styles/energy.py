"""A second style, which uses only what docs/extending.md says: an energy-based model of points on a ring.

Its negatives come from Langevin steps on a replay buffer. A second network learns to land where those end.
"""

import torch
from torch import nn

import raysr


def ring(count):
    angles = torch.linspace(0, 2 * torch.pi, count)
    return torch.stack([angles.cos(), angles.sin()], 1)


def layers(outputs: int, width: int = 32):
    return nn.Sequential(
        nn.Linear(2, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, outputs)
    )


class Langevin(raysr.Section):
    steps: int = 5
    size: float = 0.4
    buffer: int = 256


class Energy(raysr.Style):
    class Config(raysr.StyleConfig):
        scores = {"off_ring": "lower"}

        energy: raysr.NetworkConfig
        langevin: Langevin = Langevin()
        optimizer: raysr.OptimizerConfig = raysr.OptimizerConfig(lr=1e-2)

    class Model(raysr.StyleModel):
        def signature(self):
            return [raysr.TensorSignature("noise", (-1, 2))], raysr.TensorSignature("points", (-1, 2))

    @classmethod
    def training_data(cls, config):
        return ring(512)

    def __init__(self, config, components, data):
        super().__init__(config, components, data)
        self.sampler = components.add_network("sampler", layers(2), ema=config.train.ema)
        self.energy = components.add_network("energy", config.energy.create("energy"))
        self.shaping = components.add_updater("energy", config.optimizer)
        self.imitating = components.add_updater("sampler", config.optimizer)
        self.buffer = torch.randn(config.langevin.buffer, 2)

    def descend(self, points):
        for _ in range(self.config.langevin.steps):
            points = points.detach().requires_grad_()
            (slope,) = torch.autograd.grad(self.energy(points).sum(), points)
            points = points - self.config.langevin.size * slope + 0.02 * torch.randn_like(points)
        return points.detach()

    def step(self, step, batches):
        pairs, moves = [], []
        for real in next(batches):
            noise = torch.randn_like(real)
            kept = self.buffer[torch.randint(len(self.buffer), (len(real),))].to(real.device)
            pairs.append((real, self.descend(torch.where(torch.rand_like(real[:, :1]) < 0.5, noise, kept))))
            moves.append((noise, self.descend(noise)))
        self.shaping.update(step, pairs, self.contrast)
        self.imitating.update(step, moves, self.imitation)
        self.remember(torch.cat([negatives for _, negatives in pairs]).cpu())

    def remember(self, negatives):
        everyones = self.components.world.gather(negatives)
        self.buffer = torch.cat([*everyones, self.buffer])[: self.config.langevin.buffer]

    def contrast(self, pair):
        low, high = map(self.energy, pair)
        self.components.log("gap", high.mean() - low.mean())
        return {"contrast": low.mean() - high.mean(), "size": 0.3 * (low.square() + high.square()).mean()}

    def imitation(self, move):
        return {"imitation": nn.functional.mse_loss(self.sampler(move[0]), move[1])}

    def off_ring(self, sampler, parts):
        noise = torch.randn(parts, 64, 2).to(self.components.device)
        errors = self.components.map_shared(
            parts, lambda part: (sampler(noise[part]).norm(dim=1) - 1).abs().mean().item()
        )
        return {"off_ring": sum(errors) / parts}

    def evaluate(self, step, brief):
        return self.off_ring(self.components.scored("sampler"), 1 if brief else 8)

    def baseline(self):
        return self.off_ring(nn.Identity(), 8)

    def state_dict(self):
        return {"buffer": self.buffer}

    def load_state_dict(self, saved):
        self.buffer = saved["buffer"]
