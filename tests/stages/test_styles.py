"""What passes from stage to stage in each built-in style and in a user's own, and what callbacks see."""

from typing import ClassVar

import pytest
import torch
from torch import nn

import raysr
from raysr.storage.paths import StoredPath
from raysr.training.checkpoint.files import read_newest_checkpoint
from tests.harness import assert_same_weights, write_experiment
from tests.stages.files import staged
from tests.styles.test_contract import EXAMPLES
from tests.styles.toy import Line

HERE = __name__


class Distilling(raysr.Style):
    """It builds `model` around a section, `critic` without one, and `extra` on request."""

    class Config(raysr.StyleConfig):
        scores: ClassVar = {"error": "lower"}

        trunk: raysr.NetworkConfig = raysr.NetworkConfig(
            type="torch.nn:Linear", in_features=2, out_features=3
        )
        width: int = 4
        extra: bool = False
        optimizer: raysr.OptimizerConfig = raysr.OptimizerConfig()

    @classmethod
    def training_data(cls, config):
        return torch.utils.data.TensorDataset(torch.linspace(-1, 1, 32).view(16, 2))

    def __init__(self, config, components, data):
        super().__init__(config, components, data)
        model = nn.ModuleDict({"trunk": config.trunk.create("trunk"), "head": nn.Linear(3, config.width)})
        self.model = components.add_network("model", model, ema=config.train.ema)
        self.critic = components.add_network("critic", nn.Linear(config.width, 1))
        if config.extra:
            components.add_network("extra", nn.Linear(config.width, 1).requires_grad_(False))
        trained = {name: (components.networks[name], config.optimizer) for name in ("model", "critic")}
        self.updater = components.add_updater("both", trained)

    def error(self, model, points):
        return (self.critic(model.head(model.trunk(points))) - 1).square().mean()

    def step(self, step, batches):
        self.updater.update(step, next(batches), lambda batch: {"error": self.error(self.model, batch[0])})

    def evaluate(self, step, brief):
        return {"error": self.error(self.components.scored("model"), torch.ones(1, 2))}


OWN = {
    "name": "tiny",
    "style": f"{HERE}:Distilling",
    "output": "runs",
    "tracking": False,
    "optimizer": {"type": "adam", "lr": 0.01},
    "train": {"steps": 4, "batch_size": 4, "ema": 0.5, "ship": "last"},
}
STILL = {"optimizer": {"type": "sgd", "lr": 1e-30}, "train": {"ema": 0}}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scored(stage):
    """Each network at a stage's last step, as its moving average if it has one."""
    saved = read_newest_checkpoint(StoredPath(f"runs/tiny/{stage}/t001"))["components"]
    return saved["networks"] | saved["averages"]


class FirstWeights(raysr.Callback):
    """Notes each stage's networks before its first step."""

    def __init__(self):
        self.seen = {}

    def on_start(self, trial):
        self.seen[trial.config.name] = {
            name: {key: value.clone() for key, value in network.state_dict().items()}
            for name, network in trial.networks.items()
        }


@pytest.mark.parametrize(
    ("style", "names"),
    [
        ("graph", ["upscaler"]),
        ("generative", ["generator", "discriminator"]),
        ("burst", ["generator"]),
        ("metric", ["trunk", "embedder"]),
    ],
)
def test_each_styles_networks_pass_to_the_next_stage(tmp_path, style, names):
    example, first = EXAMPLES[style], FirstWeights()
    values = example.values | {"name": "tiny", "stages": {"a": {}, "b": {"seed": 1}}}
    overrides = [*example.write_data(tmp_path), "output=runs", "tracking=false", "train.ship=last"]
    result = raysr.run(raysr.load(values, overrides), local=True, callbacks=[first])
    assert result.status == "finished" and list(first.seen) == ["a", "b"]
    for name in names:
        assert_same_weights(first.seen["b"][name], scored("a")[name])


def test_the_networks_that_a_users_style_builds_itself_pass_too(capsys):
    stages = {
        "a": {},
        "b": STILL | {"seed": 1, "extra": True},
        "c": STILL | {"seed": 2, "trunk": {"type": "torch.nn:Linear", "in_features": 2, "out_features": 3}},
        "d": STILL | {"seed": 3, "train": {"weights": None, "ema": 0}},
    }
    stages["c"]["trunk"]["weights"] = None
    assert raysr.run(raysr.load(OWN | {"stages": stages}), local=True).status == "finished"
    a, b, c, d = map(scored, stages)

    def same(one, other):
        pairs = {f"{name}.{key}": (one[name][key], other[name][key]) for name in a for key in a[name]}
        return {key.rpartition(".")[0] for key, pair in pairs.items() if torch.equal(*pair)}

    assert same(a, b) == {"model.trunk", "model.head", "critic"}
    assert same(b, c) == {"model.head", "critic"}
    assert same(c, d) == {"model.trunk"}
    assert "has no network 'extra', so that starts afresh" in capsys.readouterr().out
    assert not torch.equal(b["extra"]["weight"], b["critic"]["weight"])
    model = raysr.load_model("runs/tiny", trust=[Distilling, "torch.nn:Linear"])
    assert_same_weights(dict(model.state_dict()), d["model"])


def test_a_users_network_that_a_sweep_may_change_is_refused_before_it_begins(tmp_path, raysr_command):
    search = {"tune": {"space": {"width": {"grid": [4, 5]}}}}
    file = write_experiment(tmp_path, OWN | {"stages": {"search": search, "on": {}}})
    said = raysr_command("check", file, status=2).err
    assert "search/t002/last.safetensors do not fit the network 'model'" in said and "best_of: search" in said
    raysr_command("check", file, "stages.on={best_of: search, start_from: search}")


def test_train_weights_is_refused_where_it_would_have_no_effect(tmp_path):
    with pytest.raises(raysr.InputError, match=r"train.weights: is for a style of your own"):
        raysr.load(staged(tmp_path, None), ["train.weights=runs/other"])
    raysr.run(raysr.load(OWN), local=True)
    with pytest.raises(raysr.InputError, match="cannot start from other weights"):
        raysr.run(raysr.load(OWN, ["train.weights=runs/other"]), local=True, accept_changes=True)


class Unbuildable(raysr.Callback):
    def __init__(self):
        raise raysr.InputError("it has no address")


def test_a_later_stages_callback_is_built_before_anything_trains(tmp_path):
    late = {"callbacks": {"notify": {"type": f"{HERE}:Unbuildable"}}}
    with pytest.raises(raysr.InputError, match=r"stage 'late': .*it has no address"):
        raysr.run(raysr.load(staged(tmp_path, {"first": {}, "late": late})), local=True)
    assert not (tmp_path / "runs").exists()
    experiment = raysr.load(staged(tmp_path, {"late": late, "last": {}}))
    with pytest.raises(raysr.InputError, match="notify"):
        raysr.run(experiment, local=True, callbacks={"notify": FirstWeights()})


LINEAR = {"type": "torch.nn:Linear", "in_features": 1, "out_features": 1}


class Branch(raysr.Section):
    network: raysr.NetworkConfig


class Taught(Line):
    """Its teacher is in no checkpoint, and its two branches have a section of the same name."""

    teachers: ClassVar = []

    class Config(Line.Config):
        teacher: raysr.NetworkConfig
        left: Branch
        right: Branch

    def __init__(self, config, components, data):
        super().__init__(config, components, data)
        self.teacher = components.place(config.teacher.create("teacher")).requires_grad_(False)
        if config.teacher.weights:
            self.teachers.append(self.teacher.weight.item())
        for name in ("left", "right"):
            components.add_network(name, getattr(config, name).network.create(name).requires_grad_(False))


@pytest.fixture
def taught():
    torch.save({"weight": torch.full((1, 1), 7.0), "bias": torch.zeros(1)}, "teacher.pth")
    Taught.teachers.clear()
    branches = {name: {"network": LINEAR | {"out_features": 2}} for name in ("left", "right")}
    return OWN | branches | {"style": f"{HERE}:Taught", "teacher": LINEAR | {"weights": "teacher.pth"}}


def test_sections_of_the_same_name_all_pass(taught):
    later = {"seed": 1, "teacher": {"weights": "teacher.pth"}}
    raysr.run(raysr.load(taught | {"stages": {"a": {}, "b": later}}), local=True)
    for name in ("left", "right"):
        assert_same_weights(scored("b")[name], scored("a")[name])


def test_a_teacher_that_no_stage_saves_keeps_the_files_weights(taught):
    stages = {"a": {}, "b": {}}
    for each in (stages, stages | {"c": {}}):
        assert raysr.run(raysr.load(taught | {"stages": each}), local=True).status == "finished"
    assert set(Taught.teachers) == {7}


def faulty_score(embeddings, labels):
    raise raysr.InputError("it has a mistake")


def test_a_later_stages_metric_is_tried_before_anything_trains(tmp_path):
    example = EXAMPLES["metric"]
    late = {"metrics": {"own": {"type": f"{HERE}:faulty_score", "better": "higher"}}}
    values = example.values | {"name": "tiny", "stages": {"first": {}, "late": late}}
    experiment = raysr.load(values, [*example.write_data(tmp_path), "output=runs", "tracking=false"])
    with pytest.raises(raysr.InputError, match=r"stage 'late': .*it has a mistake"):
        raysr.run(experiment, local=True)
    assert not (tmp_path / "runs").exists()
