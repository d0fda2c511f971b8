"""A user's own style: its defaults, and the commands on it. Nothing else in the package knows any style."""

import ast
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import raysr
import raysr.serving
from raysr.models.load import load_model
from raysr.records.reports import Validated
from raysr.styles.catalog import STYLES
from raysr.weights.files import read_card
from tests.harness import assert_same_weights, experiment_from, train, write_experiment
from tests.styles.toy import FLOW, LINE, Line, X

HERE = __name__
PACKAGE = Path(raysr.__file__).parent


def test_the_commands_work_on_it(raysr_command, tmp_path):
    write_experiment(tmp_path, LINE, "line.yml")
    assert "line: 2 parameters" in raysr_command("check", "line.yml").out
    raysr_command("train", "line.yml", "train.steps=100", "--local")
    result = json.loads((tmp_path / "runs/line/result.json").read_text())
    assert (result["status"], result["metric"], result["mode"]) == ("finished", "error", "min")
    assert json.loads(raysr_command("status", "runs/line", "--json").out)["style"] == LINE["style"]
    assert re.search(r"error +Lower is better", raysr_command("list", "--style", LINE["style"]).out)
    assert "has no preview" in raysr_command("preview", "line.yml", status=2).err

    with pytest.raises(raysr.InputError, match=f"add --trust {LINE['style']}"):
        load_model("runs/line/t001/best.safetensors")
    model = raysr.open_run("runs/line").best_model(trust=[LINE["style"]])
    assert model(torch.ones(1, 1)).item() == pytest.approx(3, abs=0.1)
    for command, refusal in (
        (("upscale", "runs/line", ".", "out"), "enlarge images"),
        (("sample", "runs/line", "out.png"), "generate images"),
        (("embed", "runs/line", ".", "out.npz"), "give embeddings"),
    ):
        said = raysr_command(*command, "--trust", LINE["style"], status=2).err
        assert f"Line model, which does not {refusal}" in said


def test_the_example_is_short_and_has_a_preview_and_a_report(raysr_command, tmp_path):
    assert len((PACKAGE.parent / "experiments/own_style.py").read_text().splitlines()) < 100
    write_experiment(tmp_path, FLOW, "flow.yml")
    raysr_command("preview", "flow.yml")
    assert list(tmp_path.glob("*.png"))
    raysr_command("train", "flow.yml", "--local")
    page = (tmp_path / "runs/flow/report.html").read_text()
    assert "distance" in page and "digits" in page


class Moved(Line):
    pass


def test_a_run_continues_after_its_style_has_moved(raysr_command, tmp_path):
    command = ("train", write_experiment(tmp_path, LINE), "--local")
    raysr_command(*command)
    moved = (f"style={HERE}:Moved", "train.steps=9")
    assert "--accept-changes" in raysr_command(*command, *moved, status=2).err
    assert "continues from step 8/9" in raysr_command(*command, *moved, "--accept-changes").out
    assert json.loads((tmp_path / "runs/experiment/result.json").read_text())["style"] == f"{HERE}:Moved"


class Served(Line):
    class Model(raysr.StyleModel):
        def signature(self):
            return [raysr.TensorSignature("x", (-1, 1))], raysr.TensorSignature("y", (-1, 1))


@pytest.mark.services
@pytest.mark.parametrize("style", [LINE["style"], f"{HERE}:Served"])
def test_its_model_is_logged_to_mlflow(mlflow_store, tmp_path, style):
    import mlflow

    uri = mlflow_store(tmp_path / "runs")
    result = raysr.run(experiment_from(tmp_path, LINE | {"style": style, "tracking": True}), local=True)
    client = mlflow.MlflowClient(uri)
    (logged,) = client.search_logged_models([client.get_experiment_by_name("experiment").experiment_id])
    folder = logged.artifact_location.removeprefix("file://")
    served = raysr.serving._load_pyfunc(f"{folder}/data/raysr-model")
    expected = result.best_model()(X).numpy()
    np.testing.assert_array_equal(served.predict(X.numpy()), expected)
    signature = mlflow.models.Model.load(folder).signature
    if style == LINE["style"]:
        assert signature is None
        np.testing.assert_array_equal(served.predict({"input": X.double().tolist()}), expected)
    else:
        assert signature.inputs.inputs[0].shape == (-1, 1)


class Items:
    """With a `batch`, as Hugging Face's datasets have."""

    batch = None

    def __init__(self, form):
        self.form = form

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        x = X[index]
        nested = ([-x, x], {"tokens": [index, 7, 7]})
        return {"dict": {"x": x, "path": "a.png"}, "tuple": ("a.png", x), "nested": nested}.get(self.form, x)


class Formed(Line):
    class Config(Line.Config):
        form: str

    @classmethod
    def training_data(cls, config):
        return Items(config.form)

    def losses(self, batch):
        if self.config.form == "nested":
            batch, tokens = batch[0], batch[1]["tokens"]
            assert isinstance(batch, list) and torch.equal(X[tokens[:, 0]], batch[1])
        if self.config.form == "tuple":
            assert len(batch) == 2 and batch[0] is None
        x = batch if self.config.form == "tensor" else batch["x" if self.config.form == "dict" else 1]
        return super().losses((x, self.config.slope * x))


@pytest.mark.parametrize("form", ["dict", "tuple", "nested", "tensor"])
def test_a_batch_has_the_form_of_an_item(tmp_path, form):
    settings = (LINE, "train.accumulate=2")
    formed = train(experiment_from(tmp_path / "formed", *settings, f"style={HERE}:Formed", f"form={form}"))
    assert_same_weights(formed.weights(), train(experiment_from(tmp_path, *settings)).weights())


class Unscored(raysr.Style):
    Config = raysr.StyleConfig
    training_data = classmethod(lambda cls, config: X)

    def __init__(self, config, components, data):
        super().__init__(config, components, data)
        self.line = components.add_network("line", nn.Linear(1, 1))
        self.updater = components.add_updater("line", raysr.OptimizerConfig())

    def step(self, step, batches):
        self.updater.update(step, next(batches), lambda x: {"size": self.line(x).abs().mean()})


def test_a_style_needs_no_score(tmp_path):
    outcome = train(experiment_from(tmp_path, {"style": f"{HERE}:Unscored", "train": LINE["train"]}))
    assert (outcome.status, outcome.of(Validated)) == ("finished", [])
    assert load_model(str(outcome.folder), [f"{HERE}:Unscored"]).card.step == 8


class Measured(Line):
    class Config(Line.Config):
        images: bool = False

    def evaluate(self, step, brief):
        output = torch.tensor([0.2, 0.6]).view(2, 1, 1, 1) if self.config.images else torch.tensor([0.2, 0.6])
        return super().evaluate(step, brief) | self.score_metrics(output, torch.zeros_like(output))


def worst(output, target):
    return (output - target).abs().max()


@pytest.mark.parametrize(("images", "expected"), [(False, 0.6), (True, 0.4)])
def test_the_files_metrics_score_images_one_by_one_and_the_rest_whole(tmp_path, images, expected):
    metric = f"metrics.worst={{type: '{HERE}:worst', better: lower}}"
    outcome = train(experiment_from(tmp_path, LINE, f"style={HERE}:Measured", f"images={images}", metric))
    assert outcome.scores("val/worst")[8] == pytest.approx(expected)


class Shifted(nn.Linear):
    """With a random constant that is in no state dict."""

    def __init__(self):
        super().__init__(1, 1)
        self.shift = torch.rand(1)

    def forward(self, x):
        return super().forward(x + self.shift)


class Chain(Line):
    """Two networks are one model. The first comes from the file."""

    class Config(Line.Config):
        first: raysr.NetworkConfig

    def __init__(self, config, components, data):
        raysr.Style.__init__(self, config, components, data)
        first = components.add_network("first", config.first.create("first"), ema=config.train.ema)
        self.model = nn.Sequential(first, components.add_network("second", Shifted()))
        self.updater = components.add_updater("both", {"both": (self.model, config.optimizer)})

    def saved_model(self):
        return nn.Sequential(*map(self.components.scored, ("first", "second"))), {}

    def evaluate(self, step, brief):
        return {"error": (self.saved_model()[0](X) - self.config.slope * X).abs().mean()}


def test_a_model_loads_without_its_starting_weights_or_optimizer_and_from_a_checkpoint(tmp_path):
    linear = "first={type: 'torch.nn:Linear', in_features: 1, out_features: 1}"
    settings = (LINE, f"style={HERE}:Chain", linear, "train.ema=0.5", "train.validate_every=1")
    earlier = train(experiment_from(tmp_path / "earlier", *settings))
    later = (f"first.weights={earlier.folder}", "optimizer={type: 'torch.optim:NAdam', lr: 0.1}")
    outcome = train(experiment_from(tmp_path, *settings, *later))
    assert 0 in outcome.scores("val/error")
    (tmp_path / "earlier").rename(tmp_path / "gone")
    for weights, step in (("last", 8), ("7", 7)):
        model = load_model(str(outcome.folder), [f"{HERE}:Chain", "torch.nn:Linear"], weights=weights)
        error = (model.module.cpu()(X) - 3 * X).abs().mean().item()
        assert error == outcome.scores("val/error")[step]


class Sized(Line):
    """Its network's shape comes from the data."""

    class Model(raysr.StyleModel):
        def build(self):
            return nn.Linear(self.description["inputs"], 1)

    def __init__(self, config, components, data):
        super().__init__(config, components, data)
        self.inputs = len(data[0][0])

    def saved_model(self):
        return self.model, {"inputs": self.inputs}


def test_a_model_can_say_itself_how_it_is_built(tmp_path):
    outcome = train(experiment_from(tmp_path, LINE, f"style={HERE}:Sized"))
    model = load_model(str(outcome.folder / "last.safetensors"), [f"{HERE}:Sized"])
    assert model.module.weight.item() == outcome.weights()["networks/line/weight"].item()


def test_a_model_outlives_a_key_of_its_style_and_holds_no_credential(tmp_path, monkeypatch, caplog):
    settings = (f"style={HERE}:Formed", "form=dict", "output=runs", "tracking.uri=https://me:secret@host")
    monkeypatch.chdir(tmp_path)
    file = str(train(experiment_from(tmp_path, LINE, *settings)).folder / "last.safetensors")
    assert "secret" not in str(read_card(file))
    monkeypatch.setattr(Formed, "Config", Line.Config)
    assert load_model(file, [f"{HERE}:Formed"]).config.slope == 3
    assert "trained with form, which its style no longer takes" in caplog.text


def test_nothing_outside_the_styles_names_one():
    """`metric` is a key of files and records too, so that word counts only where it is compared."""
    found = []
    for file in set(PACKAGE.rglob("*.py")) - {*PACKAGE.glob("styles/**/*.py"), *PACKAGE.rglob("migrate.py")}:
        for node in ast.walk(ast.parse(file.read_text())):
            names = STYLES.keys() if isinstance(node, ast.Compare) else STYLES.keys() - {"metric"}
            texts = {each.value for each in ast.iter_child_nodes(node) if isinstance(each, ast.Constant)}
            found += [f"{file}: {name}" for name in texts & names]
    # There the word is a kind of another program's dataset, and a key of a dataset's items.
    assert set(found) <= {
        f"{PACKAGE / file}: burst" for file in ("experiment/importers/datasets.py", "data/levels.py")
    }
