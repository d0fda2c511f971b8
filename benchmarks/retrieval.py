"""How long the `metric` style's default validation of a large set takes, without the network's own time."""

import argparse
import resource
import time

import numpy as np
import torch
from torch.nn import functional as F

from raysr.metrics.retrieval import DEFAULT_METRICS
from raysr.styles.metric.datasets import ClassSet, as_batch
from raysr.styles.metric.validator import RetrievalValidator
from raysr.styles.metric.views import InputFormat
from raysr.system.allocator import keep_freed_memory
from raysr.training.interface.components import Components

PICTURES, BATCH, KINDS = 997, 128, 12


class StandInSet(ClassSet):
    """Classes of at least two images. A few random pictures in memory stand for the decoded files."""

    def __init__(self, images, classes, side):
        random = np.random.default_rng(0)
        further = random.integers(classes, size=images - 2 * classes)
        self.labels = np.sort(np.concatenate([np.arange(classes).repeat(2), further]))
        self.class_names, self.fingerprint = [str(label) for label in range(classes)], "stand-in"
        planes = random.integers(256, size=(PICTURES, 3, side, side), dtype=np.uint8)
        self.pictures = planes.transpose(0, 2, 3, 1)  # as the cache holds them

    def plain(self, indices):
        return as_batch([self.pictures[index % PICTURES] for index in indices])


def stand_in_network(labels, size, noise):
    """Hands out ready embeddings: a vector of the class's kind, one of the class, and noise of any length."""
    generator, labels = torch.Generator().manual_seed(0), torch.from_numpy(labels)
    kinds, classes, own = (
        torch.randn(count, size, generator=generator) for count in (KINDS, int(labels.max()) + 1, len(labels))
    )
    lengths = noise * (0.5 + torch.rand(len(labels), 1, generator=generator))
    batches = iter(F.normalize(kinds[labels % KINDS] + classes[labels] + lengths * own).split(BATCH))
    return lambda images: next(batches)


def timed(name, work, *arguments):
    clock, processor = time.perf_counter(), time.process_time()
    scores = work(*arguments)
    seconds = f"{time.perf_counter() - clock:.1f} s, {time.process_time() - processor:.1f} processor seconds"
    shown = (f"{key} {scores[key]:.3f}" for key in ("recall_at_1", "map", "nmi") if key in scores)
    print(f"{name}: {seconds}; {', '.join(shown)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=60_000)
    parser.add_argument("--classes", type=int, default=11_000)
    parser.add_argument("--side", type=int, default=224, help="of the images, in pixels")
    parser.add_argument("--dim", type=int, default=512, help="of the embeddings")
    parser.add_argument("--noise", type=float, nargs="*", default=[2.2, 6.0], help="one validation for each")
    parser.add_argument("--metrics", nargs="+", default=DEFAULT_METRICS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--no-baseline", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    keep_freed_memory()
    images = StandInSet(options.images, options.classes, options.side)
    components, shape = Components.for_scoring(torch.device("cpu")), InputFormat(size=options.side)
    validator = RetrievalValidator("", components, images, shape, metrics=options.metrics, batch_size=BATCH)
    if not options.no_baseline:
        timed("Baseline", validator.baseline)
    for noise in options.noise:
        timed(f"Noise {noise:g}", validator.evaluate, stand_in_network(images.labels, options.dim, noise))
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB")


if __name__ == "__main__":
    main()
