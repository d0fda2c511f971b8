"""The JSON schema, against jsonschema's validator and against what raysr itself takes and refuses."""

import copy
import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from raysr.config.reader import read_yaml, value_at
from raysr.errors import InputError
from raysr.experiment.load import load_sweep
from raysr.styles.schema import experiment_schema
from tests.harness import write_experiment
from tests.parts import TINY

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted((ROOT / "experiments").rglob("*.yml"))
OWN_STYLE = "experiments.own_style:FlowMatching"
OTHERS = sorted((ROOT / "benchmarks").glob("*.yml"))


@pytest.fixture(scope="module")
def schema():
    return Draft7Validator(json.loads(json.dumps(experiment_schema([OWN_STYLE]), allow_nan=False)))


def read(text):
    return read_yaml(text, "a file").values


def problems(schema, values):
    return [f"{error.json_path}: {error.message}" for error in schema.iter_errors(values)]


def key_paths(values, path=()):
    items = (
        values.items() if isinstance(values, dict) else enumerate(values) if isinstance(values, list) else ()
    )
    for key, value in items:
        if isinstance(values, dict):
            yield (*path, key)
        yield from key_paths(value, (*path, str(key)))


def misspelt(values, path):
    changed = copy.deepcopy(values)
    mapping = value_at(changed, path[:-1])
    mapping[f"{path[-1]}x"] = mapping.pop(path[-1])
    return changed


def test_init_writes_the_schema_that_each_example_points_to(raysr_command, tmp_path, schema):
    written = tmp_path / "experiments/raysr.schema.json"
    written.parent.mkdir()
    written.write_text('{"title": "raysr experiment", "type": "of an earlier version"}')
    assert "has no 'Flo'" in raysr_command("init", "--style", "experiments.own_style:Flo", status=2).err
    raysr_command("init", "--style", OWN_STYLE)
    assert json.loads(written.read_text()) == schema.schema
    assert (written.parent / "own_style.py").is_file()
    examples = list(written.parent.rglob("*.yml"))
    assert len(examples) == len(EXAMPLES)
    for example in examples:
        pointer = re.match(r"# yaml-language-server: \$schema=(\S+)\n", example.read_text())
        assert pointer and (example.parent / pointer[1]).resolve() == written.resolve(), example.name


@pytest.mark.slow
def test_it_is_a_schema_of_draft_7(schema):
    Draft7Validator.check_schema(schema.schema)


def test_a_style_that_it_was_not_told_of_has_the_common_keys_checked(schema):
    values = read("{style: 'mine:Style', depth: 3, train: {steps: 2}, stages: {long: {depth: 4}}}")
    assert problems(schema, values) == []
    assert not schema.is_valid(misspelt(values, ("train", "steps")))


def test_a_file_that_extends_another_can_be_of_any_style(schema):
    values = read("{extends: metric.yml, trunk: {freeze: all}}")
    assert problems(schema, values) == []
    assert not schema.is_valid(misspelt(values, ("trunk", "freeze")))


@pytest.mark.parametrize("file", [*EXAMPLES, *OTHERS], ids=lambda file: file.name)
def test_every_shipped_experiment_validates(schema, file):
    assert problems(schema, read(file.read_text())) == []


@pytest.mark.slow
@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.name)
def test_each_key_that_raysr_does_not_know_is_refused(schema, file, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    values, refused = read(file.read_text()), 0
    values |= {"extends": str(file.parent / values["extends"])} if "extends" in values else {}
    for path in key_paths(values):
        changed = misspelt(values, path)
        if not schema.is_valid(changed):
            refused += 1
            continue
        if "space" in path[:-1]:  # the schema does not follow dotted keys
            continue
        try:
            load_sweep(write_experiment(tmp_path, changed))
        except InputError as error:
            assert f"{path[-1]}x: unknown key" not in str(error)
    assert refused >= len(values) / 2


@pytest.mark.parametrize(
    "text",
    [
        "tracking: false",
        "{name: 2024, style: SR, seed: null, losses: {pixel: L1, other: null}}",
        "train: {steps: 5e3, validate_every: 0.5 epochs, loaders: auto}",
        "train: {epochs: 2, checkpoint_after: 1h, precision: BF16}",
        "resources: {workers: [1, 4], gpus_per_worker: auto}",
        "generator: {type: 'tests.sweeps.parts:Level', start: 0.5}",
        "generator: {weights: net.pth, num_feat: 8}",
        "optimizers: {generator: {lr: 1e-3, betas: [0.9, 0.99], schedule: cosine}}",
        "optimizers: {generator: {type: sgd, schedule: {type: SequentialLR, milestones: [2], schedulers:"
        " [LinearLR, {type: StepLR, step_size: 2}]}}}",
        "data: {train: {hr: [a, b], degradation: {second: false, first: {jpeg_range: 50}}}}",
        "data: {train: {hr: a}, augment: {mixup: 0.2, cutmix: {prob: 0.1, side: 0.5}}}",
        "data: {train: {hr: a, degradation: [jpeg, {type: one_of, steps: [{type: blur, shape: [iso]}]}]}}",
        "data: {train: {type: 'tests.parts:Gradients', count: 2}, val: {a: {hr: b}, real: {lr: c}}}",
        "tune: {scheduler: none, space: {generator: {grid: [{type: edsr, num_block: {randint: [1, 3]}}]}}}",
        "stages: {one: {}, two: {start_from: false, generator: {num_feat: 8}}}",
    ],
)
def test_each_form_that_raysr_takes_validates(schema, tmp_path, text):
    values = TINY | read(text)
    load_sweep(write_experiment(tmp_path, values))
    assert problems(schema, values) == []


@pytest.mark.parametrize(
    "override",
    [
        "data.val.sides={query: a, gallery: {images: b, classes: 1-3}}",
        "data.train={type: 'tests.parts:Gradients', count: 2, per_class: 4}",
        "losses.library={type: TripletMarginLoss, margin: 0.1, distance: CosineSimilarity}",
    ],
)
def test_the_forms_of_the_metric_style_validate(schema, override):
    experiment = load_sweep(ROOT / "experiments/metric.yml", [override])
    assert problems(schema, experiment.document.values) == []


@pytest.mark.parametrize(
    "text",
    [
        "style: sharp",
        "train: {steps: 0}",
        "train: {steps: 3 hours}",
        "train: {steps: 1, ema: 1}",
        "train: {steps: 1, precision: fp8}",
        "generator: {type: compakt}",
        "generator: {type: compact, num_block: 2}",
        "generator: {type: compact, num_feat: many}",
        "optimizers: {generator: {type: adam, betas: [0.9]}}",
        "optimizers: {generator: {schedule: {type: StepLR, step_size: 1, gama: 2}}}",
        "data: {train: {hr: a, degradation: [{type: sequence, steps: [{type: jpeg, qualty: 3}]}]}}",
        "tune: {space: {seed: {gird: [1]}}}",
        "trunk: conv",
        "callbacks: {notify: notify}",
        "stages: {one: {name: other}}",
        "stages: {one: {}, two: {best_off: one}}",
    ],
)
def test_each_mistake_that_raysr_refuses_is_invalid(schema, tmp_path, text):
    values = TINY | read(text)
    with pytest.raises(InputError):
        load_sweep(write_experiment(tmp_path, values))
    assert not schema.is_valid(values)
