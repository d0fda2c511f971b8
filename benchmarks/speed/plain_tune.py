"""A sweep as one would write it without raysr: a Tune function, with Tune's own MLflow logger."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import ray
import torch
import torch.nn.functional as F
from PIL import Image
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from torch import nn

SCALE, PATCH, BATCH, STEPS, FEATURES = 4, 64, 8, 20, 4


class Compact(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, FEATURES, 3, padding=1),
            nn.PReLU(FEATURES),
            nn.Conv2d(FEATURES, FEATURES, 3, padding=1),
            nn.PReLU(FEATURES),
            nn.Conv2d(FEATURES, 3 * SCALE**2, 3, padding=1),
            nn.PixelShuffle(SCALE),
        )

    def forward(self, image):
        return self.body(image) + F.interpolate(image, scale_factor=SCALE)


def read_pairs(folder):
    names = sorted(file.name for file in (folder / "hr").iterdir())
    return [[np.asarray(Image.open(folder / side / name)) for side in ("lr", "hr")] for name in names]


def as_batch(images):
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255


def random_crop(pairs, random):
    small, large = pairs[random.integers(len(pairs))]
    side = PATCH // SCALE
    top, left = (random.integers(length - side + 1) for length in small.shape[:2])
    return (
        small[top : top + side, left : left + side],
        large[top * SCALE : top * SCALE + PATCH, left * SCALE : left * SCALE + PATCH],
    )


@torch.no_grad()
def psnr(network, small, large):
    error = F.mse_loss(network(as_batch([small])).clamp(0, 1), as_batch([large]))
    return -10 * error.log10().item()


def train(config, training, validation):
    torch.manual_seed(0)
    network, random = Compact(), np.random.default_rng(0)
    optimizer = torch.optim.Adam(network.parameters(), config["lr"])
    for _ in range(STEPS):
        small, large = map(as_batch, zip(*(random_crop(training, random) for _ in range(BATCH)), strict=True))
        loss = F.l1_loss(network(small), large)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    scores = {"loss": loss.item(), "psnr": float(np.mean([psnr(network, *pair) for pair in validation]))}
    with tempfile.TemporaryDirectory() as folder:
        torch.save(
            {"network": network.state_dict(), "optimizer": optimizer.state_dict()}, f"{folder}/state.pt"
        )
        tune.report(scores, checkpoint=tune.Checkpoint.from_directory(folder))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("training", type=Path)
    parser.add_argument("validation", type=Path)
    parser.add_argument("tracking_uri")
    parser.add_argument("trials", type=int)
    options = parser.parse_args()
    ray.init(include_dashboard=False)
    data = {"training": read_pairs(options.training), "validation": read_pairs(options.validation)}
    logger = MLflowLoggerCallback(options.tracking_uri, experiment_name="plain", save_artifact=True)
    results = tune.Tuner(
        tune.with_parameters(train, **data),
        param_space={"lr": tune.loguniform(1e-4, 1e-2)},
        tune_config=tune.TuneConfig(metric="psnr", mode="max", num_samples=options.trials, reuse_actors=True),
        run_config=tune.RunConfig(storage_path=str(Path("runs").resolve()), callbacks=[logger], verbose=0),
    ).fit()
    if results.errors:
        raise results.errors[0]
    print(results.get_best_result().config)


if __name__ == "__main__":
    main()
