"""A small GAN on 500 CIFAR-10 images, with and without DiffAugment, scored against the other images."""

import argparse
import shutil
import statistics
import time
from pathlib import Path

from torch import nn

import raysr

TRAINING_PER_CLASS = 50
WAYS = {"none": False, "diffaugment": True}
SCORES = ("frechet", "kernel", "precision", "recall")


# DCGAN's layers, which take more steps a second on a CPU than the built-in ResNets of their width.
class Generator(nn.Sequential):
    def __init__(self, noise_size: int, width: int):
        layers = [nn.Linear(noise_size, 4 * width * 16), nn.Unflatten(1, (-1, 4, 4))]
        for before, after in ((4 * width, 2 * width), (2 * width, width), (width, 3)):
            layers += [nn.BatchNorm2d(before), nn.ReLU(), nn.ConvTranspose2d(before, after, 4, 2, 1)]
        super().__init__(*layers, nn.Tanh())


class Discriminator(nn.Sequential):
    def __init__(self, width: int):
        layers = []
        for before, after in ((3, width), (width, 2 * width), (2 * width, 4 * width)):
            layers += [nn.Conv2d(before, after, 4, 2, 1), nn.LeakyReLU(0.2)]
        super().__init__(*layers, nn.Flatten(), nn.Linear(4 * width * 16, 1))


def split(images, output):
    """The first images of each class are for training, and the rest are held out."""
    for folder in sorted(images.iterdir()):
        for index, file in enumerate(sorted(folder.iterdir())):
            copy = output / ("train" if index < TRAINING_PER_CLASS else "held_out") / folder.name / file.name
            if not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)


def train(options, way, seed):
    output, began = options.output.resolve(), time.process_time()
    overrides = {
        "name": f"{way}-{seed}",
        "output": str(output / "runs"),
        "seed": seed,
        "augment": WAYS[way],
        "data.train.images": str(output / "train"),
        "data.val.held_out.images": str(output / "held_out"),
        "train.steps": options.steps,
        "train.validate_every": options.steps,
    }
    result = raysr.run(raysr.load(Path(__file__).with_suffix(".yml"), overrides), local=True)
    if result.status != "finished":
        raise SystemExit(f"{result.name} has {result.status}")
    trial, seconds = result.trials[0], time.process_time() - began
    scores = ", ".join(f"{name} {trial.last[f'{name}_resnet18']:.3f}" for name in SCORES)
    print(f"{result.name}: {scores}; {seconds:.0f} s of processor time", flush=True)
    return trial


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True, help="a folder of 32x32 images for each class")
    parser.add_argument("--output", type=Path, default=Path("runs/augmentation"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=3500)
    options = parser.parse_args()
    split(options.images, options.output)
    trials = {(way, seed): train(options, way, seed) for seed in range(options.seeds) for way in WAYS}
    print("\n| Augmentation | Each seed | Fréchet | Kernel | Precision | Recall |\n|---|---|---|---|---|---|")
    for way in WAYS:
        last = [trials[way, seed].last for seed in range(options.seeds)]
        each = ", ".join(f"{scores['frechet_resnet18']:.1f}" for scores in last)
        means = (statistics.mean(scores[f"{name}_resnet18"] for scores in last) for name in SCORES)
        print(f"| {way} | {each} | {' | '.join(f'{mean:.3f}' for mean in means)} |")


if __name__ == "__main__":
    main()
