"""A style of one's own in `eval`, `compare`, `upscale`, `sample` and `embed`."""

import json
import shutil
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from torch import nn

import raysr

HERE = __name__
TRUST = [f"--trust={HERE}:{name}" for name in ("Enlarger", "Able", "Needy", "worst")]


def images(name):
    seed = {"first": 0, "second": 1, "train": 2}[name]
    return torch.rand(6, 3, 8, 8, generator=torch.Generator().manual_seed(seed))


def worst(output, target):
    return (output - target).abs().max()


class Enlarger(raysr.Style):
    """Its score needs all that a trial has: an average, a second network, a teacher, its data and a state."""

    class Config(raysr.StyleConfig):
        scores: ClassVar = {"error": "lower", "judged": "lower"}

        data: str = "first"
        teacher: raysr.NetworkConfig | None = None

    @classmethod
    def training_data(cls, config):
        return images("train")

    def __init__(self, config, components, data):
        super().__init__(config, components, data)
        self.mean, self.steps = 0 if data is None else float(data.mean()), 0
        network = nn.Sequential(nn.Conv2d(3, 12, 1), nn.PixelShuffle(2))
        self.network = components.add_network("network", network, ema=config.train.ema)
        self.judge = components.add_network("judge", nn.Conv2d(3, 1, 1))
        self.teacher = config.teacher and components.place(config.teacher.create().requires_grad_(False))
        optimizer = raysr.OptimizerConfig(lr=0.05)
        self.updater = components.add_updater(
            "both", {"a": (network, optimizer), "b": (self.judge, optimizer)}
        )

    def step(self, step, batches):
        self.steps += 1
        self.updater.update(step, next(batches), self.losses)

    def losses(self, hr):
        return {
            "pixel": (self.network(hr[..., ::2, ::2]) - hr).square().mean(),
            "judge": self.judge(hr).mean(),
        }

    def evaluate(self, step, brief):
        hr = images(self.config.data).to(self.components.device)
        output = self.components.scored("network")(hr[..., ::2, ::2] + 0.01 * torch.randn(6, 3, 4, 4).to(hr))
        taught = self.teacher(hr).mean() if self.teacher else 0
        scores = {
            "error": (output - hr).abs().mean(),
            "judged": self.judge(output).mean() + self.mean + taught,
        }
        return scores | self.score_metrics(output, hr)

    def baseline(self):
        return {"error": 0.5}

    def pictures(self, step):
        return {"shown": images(self.config.data)}

    def saved_model(self):
        return self.components.scored("network"), {"class_names": ["dark", "light"]}

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, saved):
        self.steps = saved["steps"]


class Able(Enlarger):
    class Model(raysr.StyleModel):
        scale, channels = 2, 3

        @property
        def class_names(self):
            return self.description["class_names"]

        def sample(self, seed, positions, labels):
            return labels.view(-1, 1, 1, 1) * 0.8 + 0.2 * torch.rand(len(positions), 3, 8, 8).to(self.device)

        def embed(self, images):
            return torch.stack([torch.tensor(image).float().mean((0, 1)) for image in images])


class Needy(Enlarger):
    """It cannot be built without its data, and saves values under names that raysr uses."""

    class Config(Enlarger.Config):
        folder: str = "one"
        width: int = 1

    class Model(raysr.StyleModel):
        def build(self):
            return nn.Sequential(nn.Conv2d(3, 12, 1), nn.PixelShuffle(2))

    @classmethod
    def training_data(cls, config):
        return images("train")[: 6 + len(list(Path(config.folder).iterdir()))]

    def __init__(self, config, components, data):
        super().__init__(config, components, data[:])
        components.add_network("table", nn.Embedding(config.width, 1).requires_grad_(False))

    def saved_model(self):
        return self.components.scored("network"), {"step": 99, "config": "mine", "kept": 1}


@pytest.fixture
def train(raysr_command):
    def run(name, *changes, style="Enlarger"):
        keys = {"style": f"{HERE}:{style}", "tracking": False, "name": name, "data": "first"}
        keys["train"] = {"steps": 4, "batch_size": 2, "ema": 0.5, "validate_every": 2}
        Path("e.yml").write_text(yaml.safe_dump(keys))
        raysr_command("train", "e.yml", "--local", *changes)
        best = raysr.open_run(f"runs/{name}").trials[0].best
        return {key: value for key, value in best.items() if key != "step" and "/" not in key}

    return run


@pytest.fixture
def scores(raysr_command):
    def evaluate(*arguments):
        report = json.loads(raysr_command("eval", *arguments, "--json", *TRUST).out)
        return {key: value for key, value in report.items() if isinstance(value, float)}

    return evaluate


def test_eval_gives_the_recorded_scores_also_without_checkpoints(raysr_command, train, scores):
    teacher = raysr.NetworkConfig(type="compact", num_feat=2, num_conv=1).create()
    torch.save({key: each + 1 for key, each in teacher.state_dict().items()}, "teacher.bin")
    more = "teacher={type: compact, num_feat: 2, num_conv: 1, weights: teacher.bin}"
    recorded = train("a", more, f"metrics.worst={{type: '{HERE}:worst', better: lower}}")
    assert scores("runs/a") == pytest.approx(recorded) and len(recorded) == 3
    assert "baseline" in raysr_command("eval", "runs/a", *TRUST).out
    shutil.rmtree("runs/a/t001/checkpoints")
    assert scores("runs/a") == pytest.approx(recorded)
    alone = shutil.copy("runs/a/t001/best.safetensors", "alone.safetensors")
    assert "its network 'judge', which" in raysr_command("eval", alone, *TRUST, status=2).err


def test_overrides_name_other_data(raysr_command, train, scores):
    train("a")
    on_second = train("b", "data=second", "train.validate_every=4")
    assert scores("runs/a", "data=second", "--weights", "last") == pytest.approx(on_second)
    report = raysr.evaluate("runs/a", weights="last", overrides={"data": "second"}, trust=Enlarger)
    assert report["error"] == pytest.approx(on_second["error"])
    assert "Did you mean 'data'" in raysr_command("eval", "runs/a", "dta=second", *TRUST, status=2).err
    assert "KEY=VALUE" in raysr_command("eval", "runs/a", "--images", ".", *TRUST, status=2).err


def test_compare_takes_its_own_sets_or_others(raysr_command, train):
    first, _ = train("a"), train("b", "seed=1")
    printed = raysr_command("compare", "runs/a", "runs/b", *TRUST).out
    assert f"{first['error']:.4f}" in printed and "Scores over val.\n" in printed
    sets = ("--set", "{name: one, data: first}", "--set", "{name: two, data: second}")
    raysr_command("compare", "runs/a", "runs/b", *sets, "-o", "a.csv", "-o", "a.html", *TRUST)
    assert "one/error" in (table := Path("a.csv").read_text()) and "two/judged" in table


def test_a_value_under_a_name_of_the_card_is_passed_over(raysr_command, train):
    Path("one").mkdir()
    train("a", style="Needy")
    assert raysr.load_model("runs/a", trust=Needy).saved_values == {"kept": 1}
    assert "`config`, `step`, which raysr writes itself" in "".join(raysr_command("check", "e.yml", "name=b"))


def test_eval_says_what_keeps_it_from_the_runs_scores(raysr_command, train):
    for name in ("one", "two"):
        Path(name).mkdir()
        train(name, f"folder={name}", style="Needy")

    def said(*arguments, status=0):
        return raysr_command("eval", *arguments, *TRUST, status=status).err

    assert "different `folder`" in said("runs/one", "runs/two")
    assert "different" not in said("runs/one", "runs/two", "folder=one")
    assert "Needy cannot be built without it" in said("runs/one", "folder=gone", status=2)
    assert "must not change the network's shape" in said("runs/one", "width=2", status=2)
    assert "with --metric" in said("runs/one", "metrics.ms=ms_ssim", status=2)
    shutil.rmtree("runs/one/t001/checkpoints")
    assert "lacks weights of the network 'table'" in said("runs/one")


def test_a_model_that_says_nothing_is_told_what_it_needs(raysr_command, train):
    train("a")
    for command, need in ((["upscale", "in", "out"], "`scale`"), (["sample", "a.png"], "`sample`")):
        assert need in raysr_command(command[0], "runs/a", *command[1:], *TRUST, status=2).err
    assert "`embed`" in raysr_command("embed", "runs/a", "builtin:photos/val", "a.npz", *TRUST, status=2).err


def test_a_model_that_says_so_upscales_samples_and_embeds(raysr_command, train):
    train("a", style="Able")
    module = raysr.load_model("runs/a", trust=Able)
    assert module.saved_values == {"class_names": ["dark", "light"]}
    Path("in").mkdir()
    pixels = np.random.default_rng(0).integers(0, 255, (3, 20, 24, 3), dtype=np.uint8)
    for number, image in enumerate(pixels):
        Image.fromarray(image).save(f"in/{number}.png")

    raysr_command("upscale", "runs/a", "in", "out", *TRUST)
    expected = module(torch.from_numpy(pixels[:1]).permute(0, 3, 1, 2) / 255)[0].clamp(0, 1).permute(1, 2, 0)
    assert np.abs(np.asarray(Image.open("out/0.png")) - 255 * expected.numpy()).max() < 0.51
    assert "PSNR" in raysr_command("compare", "runs/a", "bicubic", "--set", "in", "--size", "8x8", *TRUST).out
    assert "ERROR" in raysr_command("eval", "runs/a", *TRUST).out
    assert "its style alone" in raysr_command("eval", "runs/a", "bicubic", *TRUST, status=2).err
    assert "no effect" in raysr_command("eval", "runs/a", "data=second", "--hr", "in", *TRUST, status=2).err

    for folder in ("one", "again"):
        raysr_command("sample", "runs/a", folder, "--count", 4, *TRUST)
    light = np.asarray(Image.open("one/light/seed0-00001.png"))
    assert light.min() >= 204 and (light == np.asarray(Image.open("again/light/seed0-00001.png"))).all()

    raysr_command("embed", "runs/a", "in", "a.npz", "--batch-size", 2, *TRUST)
    assert np.load("a.npz")["embeddings"] == pytest.approx(pixels.mean((1, 2)), rel=1e-5)
    raysr_command("export", "runs/a", "a.safetensors", *TRUST)


def test_a_later_run_starts_from_it_without_its_checkpoints(raysr_command, train):
    train("a")
    shutil.rmtree("runs/a/t001/checkpoints")
    train("b", "train.weights=runs/a")
    first, later = (raysr.open_run(f"runs/{name}").trials[0] for name in "ab")
    assert later.initial["judged"] == pytest.approx(first.best["judged"])


@pytest.mark.services
def test_a_text_as_data_is_recorded_in_mlflow(train):
    from mlflow import MlflowClient

    train("a", "tracking=true")
    client = MlflowClient(f"sqlite:///{Path.cwd()}/runs/mlflow.db")
    run = client.get_run(raysr.open_run("runs/a").trials[0].mlflow_run_id)
    assert [each.dataset.name for each in run.inputs.dataset_inputs] == ["train: first"]
    assert run.info.status == "FINISHED"
