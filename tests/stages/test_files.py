"""What each stage of a file amounts to. Nothing is trained."""

from pathlib import Path

import pytest

import raysr
from raysr.experiment.load import Experiment
from raysr.launch.backends.cluster.jobs.spec import JobSpec
from raysr.training.options import RunOptions
from tests.harness import write_experiment
from tests.stages.files import GAN, TWO, staged

ROOT = Path(__file__).parents[2]
SEARCH = {
    "train": {"steps": 2, "validate_every": 1, "batch_size": 2},
    "tune": {
        "metric": "ssim",
        "space": {"generator.num_feat": {"grid": [4, 6]}, "optimizers.generator.lr": {"grid": [0.1]}},
    },
}
WINNER = {"generator.num_feat": 6, "optimizers.generator.lr": 0.1}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def configs(file, *overrides, winners=None):
    """Each stage's config, if its sweeps are won by these values."""
    whole, files = raysr.load(file, overrides), {}
    found = {}
    for name, stage in whole.stages.items():
        composed = whole.compose(stage, files)
        found[name], files[name] = (
            whole.experiment_of(composed).config,
            composed.won_by((winners or {}).get(name, {})),
        )
    return found


def test_each_stage_is_the_file_with_its_own_keys_alone(tmp_path):
    stages = {"psnr": {"seed": 5}, "gan": GAN, "more": GAN}
    psnr, gan, more = configs(staged(tmp_path, stages)).values()
    assert [(each.name, each.seed) for each in (psnr, gan)] == [("psnr", 5), ("gan", 0)]
    assert (gan.optimizers.generator.type, gan.optimizers.generator.lr) == ("adam", 5e-4)
    runs = tmp_path / "runs/tiny"
    assert (psnr.generator.weights, gan.generator.weights) == (None, str(runs / "psnr"))
    assert (gan.discriminator.weights, more.discriminator.weights) == (None, str(runs / "gan"))


def test_a_stages_own_weights_come_first_and_the_files_are_for_the_first_stage(tmp_path):
    generator = {"type": "compact", "weights": "a.pth", "weights_key": "params", "strict": False}
    stages = {
        "a": {},
        "b": {},
        "c": {"generator": {"weights": "c.pth"}},
        "d": {"generator": {"weights": None}},
        "e": {"start_from": "a"},
        "f": {"start_from": False},
    }
    found = {
        name: each.generator for name, each in configs(staged(tmp_path, stages, generator=generator)).items()
    }
    names = [each.weights and Path(each.weights).name for each in found.values()]
    assert names == ["a.pth", "a", "c.pth", None, "a", "a.pth"]
    assert [(found[name].weights_key, found[name].strict) for name in "ab"] == [
        ("params", False),
        (None, True),
    ]


def test_after_a_sweep_the_winners_network_is_kept_and_its_other_values_are_not(tmp_path):
    file = staged(tmp_path, {"search": SEARCH, "gan": GAN, "last": {}})
    _, gan, last = configs(file, winners={"search": WINNER}).values()
    assert [each.generator.arguments["num_feat"] for each in (gan, last)] == [6, 6]
    assert last.optimizers.generator.lr == 1e-3


def test_best_of_is_the_winner_at_the_files_length_from_the_sweeps_own_start(tmp_path):
    stages = {"psnr": {}, "search": SEARCH, "long": {"best_of": "search"}}
    stages["on"] = {"best_of": "search", "start_from": "search", "train": {"steps": 20}}
    _, _, long, on = configs(staged(tmp_path, stages), winners={"search": WINNER}).values()
    assert (long.tune, long.optimizers.generator.lr, long.generator.arguments["num_feat"]) == (None, 0.1, 6)
    train = long.train
    assert (train.steps, train.validate_every, train.batch_size, train.metric) == (8, 4, 2, "ssim")
    assert [Path(each.generator.weights).name for each in (long, on)] == ["psnr", "search"]
    assert on.train.steps == 20


def test_best_of_has_the_files_resources_and_names_what_else_the_search_has_changed(tmp_path):
    short = {"resources": {"cpus_per_worker": 0.5}, "optimizers": {"generator": {"schedule": "cosine"}}}
    stages = {"search": SEARCH | short, "long": {"best_of": "search"}}
    whole = raysr.load(staged(tmp_path, stages, resources={"workers": [1, 2]}))
    resources = whole.experiments["long"].config.resources
    assert (resources.cpus_per_worker, resources.most_workers) == (None, 2)
    search = whole.compose(whole.stages["search"], {})
    (note,) = whole.compose(whole.stages["long"], {"search": search}).notes
    assert note.endswith("keeps that stage's train.batch_size, optimizers.generator.schedule.")


def test_a_winner_among_architectures_brings_its_own_arguments(tmp_path):
    options = [{"type": "compact", "num_conv": {"choice": [1, 2]}}, {"type": "edsr", "num_block": 1}]
    file = staged(tmp_path, {"search": {"tune": {"space": {"generator": {"grid": options}}}}, "gan": GAN})
    generator = configs(file, winners={"search": {"generator": options[1]}})["gan"].generator
    assert (generator.type, generator.arguments) == ("edsr", {"num_block": 1})
    assert Path(generator.weights).name == "search"


def test_only_the_last_stage_is_registered(tmp_path):
    found = configs(staged(tmp_path, tracking={"register_as": "upscaler"}))
    assert [each.tracking.register_as for each in found.values()] == [None, "upscaler"]


def test_overrides_reach_a_stage(tmp_path):
    file = staged(tmp_path, {"search": SEARCH, "gan": GAN})
    space = "stages.search.tune.space.optimizers.generator.lr={grid: [0.5]}"
    added = ("stages.more={}", "stages.more.seed=1")
    found = configs(file, "train.steps=3", "stages.search.train.steps=1", space, *added)
    assert [each.train.steps for each in found.values()] == [1, 3, 3]
    assert found["search"].tune.space["optimizers.generator.lr"].grid == [0.5]


def test_null_removes_a_stage_or_all_of_them(tmp_path):
    file = staged(tmp_path)
    assert configs(file, "stages.psnr=null")["gan"].generator.weights is None
    child = write_experiment(tmp_path, {"extends": "tiny.yml", "stages": {"gan": None}}, "child.yml")
    assert list(raysr.load(child).values["stages"]) == ["psnr"]
    assert raysr.load(file).with_overrides({"stages": None}).values["train"]["steps"] == 8


@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        ([{"seed": 1}], r"tiny.yml:\d+: stages: expected each stage under its name"),
        ({}, "expected each stage under its name"),
        ({"psnr": None, "gan": GAN}, r"stages.psnr: is empty. For no changes, write `\{\}`"),
        ({"psnr": 3}, "stages.psnr: expected a mapping"),
        ({"../up": {}}, "cannot be a name"),
        ({"gan": {}, "GAN": {}}, "would be one folder"),
        ({"stages.json": {}}, "name of a file"),
        ({"a": {"output": "elsewhere"}}, "stages.a.output: is the same for all stages"),
        ({"a": {}, "b": {"train": {"step": 3}}}, r"stage 'b': tiny.yml:\d+: train.step: .*'steps'"),
        ({"a": {"start_from": "b"}, "b": {}}, "'b' is no earlier stage"),
        ({"a": {}, "b": {"start_from": True}}, "is no earlier stage"),
        ({"search": SEARCH, "b": {"best_of": "serch"}}, "Did you mean 'search'"),
        ({"a": {}, "b": {"best_of": "a"}}, "'a' has no `tune`"),
        ({"a": {}, "b": {"tune": {"space": {"generator": {"grid": ["edsr"]}}}}}, "would replace `generator`"),
    ],
)
def test_a_mistake_is_named(tmp_path, stages, expected):
    with pytest.raises(raysr.InputError, match=expected):
        raysr.load(staged(tmp_path, stages))


def test_a_job_gets_the_same_stages(tmp_path):
    sent = raysr.load(staged(tmp_path), ["stages.gan.seed=3"])
    spec = JobSpec.decode(JobSpec(sent.document, sent.folder, RunOptions()).encode())
    assert Experiment(spec.document, spec.folder).values == sent.values
    assert list(sent.values["stages"]) == list(TWO)


def test_the_esrgan_recipe_is_the_two_files_of_the_release():
    stages = raysr.load(ROOT / "experiments/recipes/esrgan_x4.yml").values["stages"]
    for stage, name in (("psnr", "rrdbnet_x4"), ("gan", "esrgan_x4")):
        released = raysr.load(ROOT / f"tests/released/project/experiments/recipes/{name}.yml").values
        for values in (released, stages[stage]):
            del values["name"], values["output"], values["generator"]["weights"], values["train"]["ship"]
        assert stages[stage] == released


def test_best_of_starts_from_the_weights_that_the_sweep_has_chosen(tmp_path):
    search = {"tune": {"space": {"generator.weights": {"grid": ["a.pth", None]}}}}
    file = staged(tmp_path, {"psnr": {}, "search": search, "long": {"best_of": "search"}})
    for won, expected in (("a.pth", str(tmp_path / "a.pth")), (None, None)):
        assert (
            configs(file, winners={"search": {"generator.weights": won}})["long"].generator.weights
            == expected
        )
