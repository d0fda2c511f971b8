"""What the measures share: the prepared data, both tools, and the printed table."""

import copy
import functools
import hashlib
import itertools
import json
import statistics
import sys
import tempfile
from pathlib import Path

import yaml

import raysr
from benchmarks.speed import peer
from benchmarks.speed.process import run
from raysr.config.composition import override
from raysr.config.reader import Document
from raysr.data.images.codec import encode_png
from raysr.data.pairs.config import PairsConfig
from raysr.data.pairs.datasets import ValPairs
from raysr.system.cores import usable_cores

SCALE = 4
SIDES = ("hr", "lr")


def changed(values, **changes):
    """`a__b=1` sets the key `a.b`."""
    settings = [(key.replace("__", "."), value, "") for key, value in changes.items()]
    return override(Document(values), settings).values


def unvalidated(values, steps):
    """Neither tool validates or saves before its last step."""
    return changed(values, train__steps=steps, train__validate_every=steps)


def result_of(finished):
    return json.loads((finished.folder / "runs/components/result.json").read_text())


def spread(values, digits=2):
    median = f"{statistics.median(values):,.{digits}f}"
    return median if len(values) == 1 else f"{median} ({min(values):,.{digits}f}-{max(values):,.{digits}f})"


def ratio(first, second):
    return statistics.median(first) / statistics.median(second)


class Session:
    """Data and weights are made when first asked for, so a measure pays only for what it uses."""

    def __init__(self, options):
        self.options = options
        self.cores = usable_cores()
        self.rows = []
        self.peer_best = {"optimizers.generator.lr": options.peer_lr}
        self._numbers = itertools.count()

    @functools.cached_property
    def compact(self):
        """The experiment that the measures vary."""
        options = self.options
        values = {
            "name": "components",
            "scale": SCALE,
            "data": {
                "train": self.pairs(options.train) | {"patch": 128},
                "val": {"val": self.pairs(options.val)},
            },
            "generator": {"type": "compact", "num_feat": 32, "num_conv": 8},
            "losses": {"pixel": {"type": "l1"}},
            "optimizers": {
                "generator": {"lr": 2e-3, "betas": [0.9, 0.99], "schedule": {"type": "cosine", "warmup": 20}}
            },
            "train": {"steps": options.steps, "batch_size": 16, "ema": 0.9, "ema_warmup": False},
            "tracking": {"uri": f"sqlite:///{options.keep}/mlflow.db"},
        }
        # This decodes the images into the cache, and creates the store.
        warm_up = changed(values, train__steps=1)
        self.kept("warm", values["data"], lambda mark: self.raysr(warm_up, "--local") and mark.touch())
        return values

    @functools.cached_property
    def weights(self):
        """A `.pth` file of `compact` after 100 steps, which spandrel and BasicSR can read too."""

        def train(file):
            trained = self.raysr(unvalidated(self.compact, 100), "--local").folder
            raysr.export(trained / "runs/components", file)

        return self.kept("compact.pth", str(self.options.train), train)

    def pairs(self, source):
        """PNG pairs, which BasicSR needs. `source` holds images, or the folders `hr` and `lr`."""
        given = {side: str(source / side) for side in SIDES if (source / side).is_dir()}

        def write(folder):
            for index, pair in enumerate(ValPairs(PairsConfig(**given or {"hr": str(source)}), scale=SCALE)):
                for side in SIDES:
                    (folder / side).mkdir(parents=True, exist_ok=True)
                    (folder / side / f"{index:06d}.png").write_bytes(encode_png(getattr(pair, side)))

        folder = self.kept("pairs", str(source), write)
        return {side: str(folder / side) for side in SIDES}

    def kept(self, name, inputs, make):
        """A file or folder that `make(path)` writes, unless `--keep` has one made from equal `inputs`."""
        path = self.kept_path(name, inputs)
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=self.options.keep) as unfinished:
                make(made := Path(unfinished, name))
                made.rename(path)
        return path

    def kept_path(self, name, inputs):
        return self.options.keep / f"{hashlib.sha256(repr(inputs).encode()).hexdigest()[:8]}-{name}"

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
