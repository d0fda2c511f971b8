"""`make bench-shards`. It prints a Markdown table."""

import argparse
import json
import statistics
import sys
import tempfile
from functools import cached_property
from pathlib import Path

from benchmarks.shards import sets
from benchmarks.shards.storage import slow_s3
from benchmarks.speed import peer
from benchmarks.speed.process import ROOT, run
from raysr.data.shards.writing import Encoded, Sample

PARTS = ("start", "speed", "bytes", "loader", "order")
LARGE = "s3://bucket/large"
_CLOCK = "optimizers.generator.schedule.type=benchmarks.speed.clocked:cosine"

_PEER_OPTIONS = """
{name: peer, scale: 4, num_gpu: 0, path: {}, datasets: {train: {
  name: train, type: PairedImageDataset, dataroot_gt: hr, dataroot_lq: lr, io_backend: {type: disk},
  gt_size: 128, use_hflip: true, use_rot: true}}}
"""


class Benchmark:
    """Each part yields rows of a measure and its result."""

    def __init__(self, options, scratch, relay):
        self.options, self.scratch, self.relay = options, scratch, relay

    def run(self, *command, cache=None, cache_bytes=50e9, env=None, folder=None, **watching):
        """With an empty cache, unless one is named."""
        folder = folder or Path(tempfile.mkdtemp(dir=self.scratch))
        settings = {
            "AWS_ENDPOINT_URL": self.relay.url,
            "RAYSR_CACHE": str(self.scratch / cache if cache else folder / "cache"),
            "RAYSR_CACHE_GB": str(cache_bytes / 1e9),
        }
        return run(command, folder, env=settings | (env or {}), **watching)

    def train(self, location, steps, *overrides, **settings):
        keys = (f"data.train.hr={location}", f"train.steps={steps}", f"train.validate_every={steps}")
        keys += ("output=runs", "tracking=false", *overrides)
        file = ROOT / "experiments/sr.yml"
        return self.run(sys.executable, "-m", "raysr", "train", file, "--local", *keys, **settings)

    def read(self, rank, ranks, **settings):
        command = (sys.executable, "-m", "benchmarks.shards.reader", LARGE, rank, ranks)
        return float(self.run(*command, env={"OMP_NUM_THREADS": "1"}, **settings).output.split()[-1])

    @cached_property
    def mosaics(self):
        return sets.Mosaics(self.options.photos)

    @cached_property
    def large_bytes(self):
        return sets.write_set(LARGE, self.mosaics.sample, self.options.large, sets.LARGE_PER_SHARD)

    def start(self):
        few, many = sets.TINY_PER_SHARD, self.options.many // sets.TINY_PER_SHARD * sets.TINY_PER_SHARD
        (folder := self.scratch / "tiny").mkdir()
        for sample in map(sets.tiny, range(few)):
            (folder / f"{sample.key}.png").write_bytes(sample.image.content)
        sets.write_set("s3://bucket/few", sets.tiny, few, few)
        sets.repeat_shard("s3://bucket/few", "s3://bucket/many", many // few)
        keys = (f"data.train.patch={sets.TINY_SIDE}", _CLOCK, "optimizers.generator.schedule.warmup=1")
        self.train(folder, 2, *keys, cache="folder")
        for label, location, cache in (
            (f"a cached folder of {few:,} images", folder, "folder"),
            (f"{few:,} images in shards", "s3://bucket/few", None),
            (f"{many:,} images in shards", "s3://bucket/many", None),
        ):
            ended = self.train(location, 20, *keys, cache=cache, watch_memory=True)
            seconds = ended.seconds_to_first_step
            yield (
                f"The first step, and peak private memory: {label}",
                f"{seconds:.1f} s, {ended.private_mb:,.0f} MB",
            )

    def speed(self):
        streamed = self.train(LARGE, self.options.steps, _CLOCK, cache_bytes=self.large_bytes / 10)
        self.read(0, 1, cache="whole")
        cached = self.train(LARGE, self.options.steps, _CLOCK, cache="whole")
        part, whole = streamed.steps_per_second, cached.steps_per_second
        result = f"{part:.2f} against {whole:.2f} fully cached: {part / whole:.0%}"
        yield "Steps a second of `sr.yml`, with a cache of a tenth of the set", result

    def bytes(self):
        size, before = self.large_bytes, self.relay.fetched
        for rank in range(2):
            self.read(rank, 2, cache_bytes=size / 10)
        result = f"{(self.relay.fetched - before) / size:.2f} times the set of {size / 1e6:,.0f} MB"
        yield "Bytes fetched in an epoch by two nodes together", result

    def loader(self):
        ours = self.read(0, 1, cache_bytes=self.large_bytes / 10)
        self.mosaics.write_sub_images(folder := self.scratch / "sub_images", 3)
        (folder / "options.yml").write_text(_PEER_OPTIONS)
        command = (peer.PYTHON, "-m", "benchmarks.speed.peer_main", "load", "-opt", "options.yml")
        theirs = float(self.run(*command, folder=folder, env={"OMP_NUM_THREADS": "1"}).output.split()[-1])
        result = f"{ours:,.0f} against BasicSR's {theirs:,.0f}: {ours / theirs:.1f} times"
        yield "Samples for each second of CPU time, from 2K images", result

    def order(self):
        files = sorted(self.options.photos.iterdir())

        def photo(number):
            return Sample(files[number].stem, Encoded(files[number].read_bytes(), files[number].suffix))

        # Shards this small have one image in each block, which is the least shuffled that an order can be.
        sets.write_set("s3://bucket/photos", photo, len(files), per_shard=20)
        set5 = f"data.val={{photos: null, set5: {{hr: {self.options.val}/hr, lr: {self.options.val}/lr}}}}"
        for label, location in (("streamed", "s3://bucket/photos"), ("fully shuffled", self.options.photos)):
            scores = []
            for seed in range(self.options.seeds):
                ended = self.train(location, self.options.steps, set5, f"seed={seed}", cache="order")
                (trial,) = json.loads((ended.folder / "runs/sr/result.json").read_text())["trials"]
                scores.append(trial["score"])
            result = f"{statistics.mean(scores):.3f} dB, from {min(scores):.3f} to {max(scores):.3f}"
            yield f"Set5 PSNR after {self.options.steps:,} steps, {len(scores)} seeds: {label}", result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=lambda text: Path(text).resolve(), required=True, help="BSDS200")
    parser.add_argument("--val", type=lambda text: Path(text).resolve(), required=True, help="Set5 at x4")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--many", type=int, default=1_000_000, help="tiny images in the larger set")
    parser.add_argument("--large", type=int, default=80, help="2K images")
    parser.add_argument("--steps", type=int, default=200, help="of the parts `speed` and `order`")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--delay", type=float, default=0.02, help="seconds added to each request")
    options = parser.parse_args()
    print("| Measure | Result |\n|---|---|")
    with tempfile.TemporaryDirectory() as scratch, slow_s3(Path(scratch), options.delay) as relay:
        benchmark = Benchmark(options, Path(scratch), relay)
        for part in options.parts:
            for measure, result in getattr(benchmark, part)():
                print(f"| {measure} | {result} |", flush=True)


if __name__ == "__main__":
    main()
