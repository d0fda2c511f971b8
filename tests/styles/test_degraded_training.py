"""Degradation, sharpened targets and LDL in the two styles that learn from pairs."""

import pytest
import torch
from PIL import Image
from skimage import data as photos

from raysr.data.degradation.filtering import sharpen
from raysr.errors import InputError
from raysr.losses.artifacts import LDLLoss
from raysr.sweep.plan import plan_trials
from raysr.training.device.world import World
from raysr.training.loop import take_step
from raysr.training.setup import TrialSetup
from tests.harness import assert_same_weights, experiment_from, train
from tests.parts import ADVERSARIAL, TINY

LISTED = (
    "data.train.degradation=[blur, resize, 'tests.data.test_degradation_steps:Scratches', jpeg]",
    "data.augment={mixup: 0.2, cutmix: 0.2, resizemix: 0.2, cutblur: 0.2}",
    "optimizers.generator={type: sgd, lr: 0.01}",
    "train.steps=4",
)
REAL = (
    "data.train.degradation={}",
    "losses={pixel: {type: l1, sharpen: true}, ldl: {type: ldl, weight: 10}, fft: {type: fft, weight: 0.01}}",
    "optimizers.generator={type: sgd, lr: 0.01}",
    "train.steps=4",
)


def set_up(folder, *overrides):
    experiment = experiment_from(folder, TINY, *overrides)
    return TrialSetup.load(experiment, World(torch.device("cpu")), experiment.run_folder)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(experiment_from(tmp_path_factory.mktemp("unbroken"), TINY, *REAL))


def test_an_interrupted_run_continues_exactly(tmp_path, unbroken):
    experiment = experiment_from(tmp_path, TINY, *REAL)
    assert train(experiment, interrupt_at=2).status == "interrupted"
    assert_same_weights(train(experiment).weights(), unbroken.weights())


@pytest.mark.slow
def test_two_workers_with_loaders_learn_what_one_does(tmp_path, unbroken):
    split = train(experiment_from(tmp_path, TINY, *REAL, "resources.workers=2", "train.loaders=1"))
    assert_same_weights(split.weights(), unbroken.weights(), atol=1e-6)


@pytest.mark.slow
def test_a_list_with_augmentation_continues_exactly_and_on_two_workers_with_loaders(tmp_path):
    whole = train(experiment_from(tmp_path / "whole", TINY, *LISTED))
    train(experiment_from(tmp_path, TINY, *LISTED), interrupt_at=2)
    assert_same_weights(train(experiment_from(tmp_path, TINY, *LISTED)).weights(), whole.weights())
    split = train(
        experiment_from(tmp_path / "split", TINY, *LISTED, "resources.workers=2", "train.loaders=1")
    )
    assert_same_weights(split.weights(), whole.weights(), atol=1e-6)
    plain = train(experiment_from(tmp_path / "plain", TINY, *LISTED, "data.augment=null"))
    assert plain.logged("loss/pixel") != whole.logged("loss/pixel")


def test_cutblur_on_bicubic_images_draws_a_warning(tmp_path, caplog):
    set_up(tmp_path, *LISTED)
    assert "cutblur" not in caplog.text
    set_up(tmp_path, LISTED[1])
    assert "cutblur pastes HR" in caplog.text


def test_a_graph_learns_the_same(tmp_path, unbroken):
    call = {"type": "generator", "generator": "generator", "in": "lq"}
    step = {
        "trains": "generator",
        "injectors": {"sr": call, "steady": call | {"ema": True}, "crisp": {"type": "sharpen", "in": "hq"}},
        "losses": {
            "pixel": {"type": "l1", "fake": "sr", "real": "crisp"},
            "ldl": {"type": "ldl", "weight": 10, "fake": "sr", "real": ["hq", "steady"]},
            "fft": {"type": "fft", "weight": 0.01, "fake": "sr"},
        },
    }
    values = {key: value for key, value in TINY.items() if key not in ("generator", "losses")}
    values |= {"style": "graph", "generators": {"generator": TINY["generator"]}, "steps": {"only": step}}
    values["evaluate"] = {"key": "sr"}
    overrides = [change for change in REAL if not change.startswith("losses")]
    graph = train(experiment_from(tmp_path, values, *overrides))
    assert_same_weights(graph.weights(), unbroken.weights(), atol=1e-7)
    with pytest.raises(InputError, match="has no moving average"):
        train(experiment_from(tmp_path / "plain", values, *overrides, "train.ema=0"))
    with pytest.raises(InputError, match=r"real: \[hq, averaged\]"):
        experiment_from(tmp_path, values, "steps.only.losses.ldl.real=hq")


@pytest.mark.parametrize("crisp_real", [False, True])
def test_each_loss_gets_its_own_target(tmp_path, crisp_real):
    gan = f"losses.adversarial={{type: vanilla, sharpen: {crisp_real}}}"
    setup = set_up(tmp_path, *REAL, "losses.plain={type: l1}", ADVERSARIAL[0], gan, "train.batch_size=16")
    style, (batch,) = setup.build(), next(setup.stream(0, 0))
    with torch.no_grad():
        style.generator.body[-1].bias += 0.02  # so that it differs from its average
        output, averaged = style.generator(batch["lr"]), style.components.scored("generator")(batch["lr"])
    judged = []
    style.discriminator.register_forward_pre_hook(lambda _, inputs: judged.append(inputs[0]))
    take_step(style, 1, iter([[batch]]))
    logged, hr, crisp = style.components.meter.take(), batch["hr"], sharpen(batch["hr"])
    assert (crisp - hr).abs().max() > 0.02
    assert logged["loss/pixel"] == pytest.approx((output - crisp).abs().mean().item())
    assert logged["loss/plain"] == pytest.approx((output - hr).abs().mean().item())
    assert logged["loss/ldl"] == pytest.approx(10 * LDLLoss()(output, hr, averaged).item())
    assert torch.equal(judged[1], crisp if crisp_real else hr)


def test_a_sweep_reaches_one_end_of_a_range_that_the_file_leaves_out(tmp_path):
    key = "data.train.degradation.second.noise_range.1"
    experiment = experiment_from(tmp_path, TINY, REAL[0], f"tune.space.{key}={{uniform: [5, 10]}}")
    plan = plan_trials(experiment, sweep=True).values()
    ranges = [experiment.for_trial(p).config.data.train.degradation.second.noise_range for p in plan]
    assert ranges[0] == (1, 25)
    assert len(set(ranges)) == 24 and all(low == 1 and 5 <= high <= 10 for low, high in ranges[1:])


def test_a_sweep_reaches_into_a_list(tmp_path):
    steps = "data.train.degradation=[{type: one_of, steps: [jpeg, {type: webp, quality: [5, 50]}]}]"
    experiment = experiment_from(tmp_path, TINY, steps)
    key = "data.train.degradation.0.steps"
    trial = experiment.for_trial({f"{key}.0.quality.1": 40, f"{key}.1.quality.0": 7, f"{key}.1.prob": 0.5})
    assert trial.values["data"]["train"]["degradation"][0]["steps"] == [
        {"type": "jpeg", "prob": 1, "quality": [30, 40]},
        {"type": "webp", "prob": 0.5, "quality": [7, 50]},
    ]


def test_degraded_validation_ignores_the_seed_and_the_training_set(tmp_path):
    (tmp_path / "val").mkdir()
    Image.fromarray(photos.astronaut()[:64, 200:264]).save(tmp_path / "val/a.png")

    def scored(*overrides):
        style = set_up(tmp_path, f"data.val={{v: {{hr: {tmp_path / 'val'}}}}}", *overrides).build()
        return style.baseline()["v/psnr"], style.facts()["validation_sets"], style.validators["v"].load(0).lr

    clean, degraded = scored(), scored("data.val.v.degradation={}")
    other = scored("data.val.v.degradation={}", "seed=3", "data.train.degradation.first.blur_prob=0")
    assert degraded[0] < clean[0] - 1 and degraded[1] != clean[1]
    assert other[1] == degraded[1] and torch.equal(other[2], degraded[2])
    assert scored("data.val.v.degradation.final_sinc_prob=0")[1] != degraded[1]
    rough, again, fine = (
        scored(f"data.val.v.degradation=[{{type: jpeg, quality: [{low}, {low + 5}]}}]", f"seed={seed}")
        for low, seed in [(5, 0), (5, 1), (50, 0)]
    )
    assert (
        rough[0] < fine[0] < clean[0] and fine[1] != rough[1] == again[1] and torch.equal(rough[2], again[2])
    )


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ([REAL[0], "data.train.lr=somewhere"], "data.train.degradation: makes the LR images"),
        (["data.train.degradation.first.jpeg_range=[90, 20]"], "jpeg_range: a range is"),
        (["data.train.degradation.first.jpeg_range.2=5"], "jpeg_range: is a list, whose positions are 0, 1"),
        (["data.train.degradation.second.resize_prob=[0, 0, 0]"], "resize_prob: at least one"),
        (["data.train.degradation.first.kernel_range=[8, 8]"], "kernel_range: kernels have odd sizes"),
        (["data.train.degradation=[]"], "degradation: expected a list of steps"),
        (["data.train.degradation={type: jpeg}"], "degradation: steps go in a list"),
        (["data.train.degradation=[blur, jpg]"], "degradation.1.type: unknown degradation step.*'jpeg'"),
        (["data.train.degradation=[{type: jpeg, quality: [0, 9]}]"], "degradation.0.quality: .*greater"),
        (["data.train.degradation=[{type: resize, mode: lanzcos}]"], "0.mode: .*Did you mean 'lanczos'"),
        (["data.train.degradation=[{type: shuffle, steps: [{type: jpeg, prob: 2}]}]"], "0.steps.0.prob: "),
        (["data.train.degradation=[{type: shuffle, steps: [blur, {type: jpeg, q: 2}]}]"], "0.steps.1.q: unk"),
        (["data.train.degradation=[{type: one_of, steps: [jpeg], chances: [1, 2]}]"], "chances: needs one"),
        (["data.augment={mixup: 0.6, cutmix: 0.6}"], "data.augment: .*add up to 1.2"),
        (["data.train.degradation=[{type: blur, shape: {iso: -1}}]"], "0.shape: expected a name, a list"),
        (["data.train.degradation=[blur, null]"], "degradation.1: is null"),
        (["data.augment={}"], "data.augment: names no method"),
        (["data.train.unpaired=true", "data.train.lr=other"], "unpaired: this style learns from pairs"),
        (["losses.ldl=ldl", "train.ema=0"], "losses.ldl: compares with the generator's moving average"),
        ([*ADVERSARIAL, "losses.other={type: hinge, sharpen: true}"], "losses.other.sharpen"),
    ],
)
def test_mistakes_are_named(tmp_path, overrides, said):
    with pytest.raises(InputError, match=said):
        experiment_from(tmp_path, TINY, *overrides)
