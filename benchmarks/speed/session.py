"""What the measures share: the prepared data, both tools, and the printed table."""

import copy
import functools
import itertools
import statistics
import sys

import yaml

from benchmarks.speed import peer
from benchmarks.speed.process import run
from raysr.config.composition import override
from raysr.config.reader import Document
from raysr.data.images.codec import encode_png
from raysr.data.pairs.config import PairsConfig
from raysr.data.pairs.datasets import ValPairs
from raysr.system.cores import usable_cores

SCALE = 4


def changed(values, **changes):
    """`a__b=1` sets the key `a.b`."""
    settings = [(key.replace("__", "."), value, "") for key, value in changes.items()]
    return override(Document(values), settings).values


def spread(values, digits=2):
    median = f"{statistics.median(values):,.{digits}f}"
    return median if len(values) == 1 else f"{median} ({min(values):,.{digits}f}-{max(values):,.{digits}f})"


def ratio(first, second):
    return statistics.median(first) / statistics.median(second)


class Session:
    def __init__(self, options):
        self.options = options
        self.cores = usable_cores()
        self.rows = []
        self.peer_best = {"optimizers.generator.lr": options.peer_lr}
        self._numbers = itertools.count()
        self.confirmation = self._as_pairs("confirm", options.confirm)
        self.compact = {
            "name": "components",
            "scale": SCALE,
            "data": {
                "train": self._as_pairs("train", options.train) | {"patch": 128},
                "val": {"val": self._as_pairs("val", options.val)},
            },
            "generator": {"type": "compact", "num_feat": 32, "num_conv": 8},
            "losses": {"pixel": {"type": "l1"}},
            "optimizers": {
                "generator": {"lr": 2e-3, "betas": [0.9, 0.99], "schedule": {"type": "cosine", "warmup": 20}}
            },
            "train": {"steps": options.steps, "batch_size": 16, "ema": 0.9, "ema_warmup": False},
        }
        self.compact["tracking"] = {"uri": f"sqlite:///{options.work}/mlflow.db"}
        self.raysr(changed(self.compact, train__steps=1), "--local")  # decodes, and creates the store

    def _as_pairs(self, name, source):
        """PNG pairs, which BasicSR needs. `source` holds images, or the folders `hr` and `lr`."""
        given = {side: str(source / side) for side in ("hr", "lr") if (source / side).is_dir()}
        folders = {side: self.options.work / name / side for side in ("hr", "lr")}
        for index, pair in enumerate(ValPairs(PairsConfig(**given or {"hr": str(source)}), scale=SCALE)):
            for side, folder in folders.items():
                folder.mkdir(parents=True, exist_ok=True)
                (folder / f"{index:06d}.png").write_bytes(encode_png(getattr(pair, side)))
        return {side: str(folder) for side, folder in folders.items()}

    def folder(self):
        folder = self.options.work / f"run-{next(self._numbers):03d}"
        folder.mkdir()
        return folder

    def write(self, values, *, clocked=True):
        folder, values = self.folder(), copy.deepcopy(values)
        if clocked:
            schedule = values["optimizers"]["generator"]["schedule"]
            schedule["type"] = f"benchmarks.speed.clocked:{schedule['type']}"
        (folder / "components.yml").write_text(yaml.safe_dump(values, sort_keys=False))
        return folder / "components.yml"

    def raysr(self, values, *flags, clocked=True, **options):
        """Under Ray, with MLflow on."""
        file, verb = self.write(values, clocked=clocked), "tune" if values.get("tune") else "train"
        return run([sys.executable, "-m", "raysr", verb, file, *flags], file.parent, **options)

    def floor(self, verb, values, **options):
        file = self.write(values)
        return run([sys.executable, "-m", "benchmarks.speed.floor", verb, file], file.parent, **options)

    def peer(self, values, setting, verb="train"):
        return peer.run_peer(values, setting, self.folder(), verb)

    def best_setting(self, values, steps):
        """BasicSR's fastest number of loaders and threads, and its steps a second with them."""
        cores = self.cores
        candidates = {(0, cores), (1, max(1, cores - 1)), (min(cores, 8), cores)}
        speeds = {
            setting: self.peer(changed(values, train__steps=steps), setting).steps_per_second
            for setting in itertools.starmap(peer.Setting, sorted(candidates))
        }
        self.say("BasicSR's steps a second: " + ", ".join(f"{v:.2f} with {k}" for k, v in speeds.items()))
        return max(speeds.items(), key=lambda item: item[1])

    @functools.cached_property
    def compact_setting(self):
        return self.best_setting(self.compact, self.options.steps // 20)

    def say(self, text):
        print(text, flush=True)

    def row(self, measure, ours, other="", verdict=""):
        self.rows.append(f"| {measure} | {ours} | {other} | {verdict} |")
        self.say(self.rows[-1])
