import numpy as np
import pytest
import scipy.stats
import torch
from PIL import Image

from raysr.errors import InputError
from raysr.training.interface.scores import scoring
from raysr.training.loop import take_step
from tests.harness import experiment_from
from tests.styles.generative.parts import HERE, TINY, WITHOUT_BATCH_NORM, Blots, build

RANDOM = ("data.train.flip=true", "augment=true", "data.resize=12", "data.crop=random")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["n_dis=0"], "n_dis"),
        (["losses.adversarial.type=gradient_penalty"], "losses: needs an adversarial loss"),
        (["losses.adversarial.type=wasserstien"], "Did you mean 'wasserstein'"),
        (["generator.num_classes=3"], "generator.num_classes: is filled in from `conditional`"),
        (["data.size=40"], "generator: .* not 40. Change `data.size`"),
        (["data.channels=3"], r"data.train: Blots\[\d+\] has shape \[1, 8, 8\]"),
        (["data.train.count=1"], "data.train: one image is too few"),
        (["optimizers.discriminator.schedule=plateau"], "one update a step"),
        (["data.resize=6"], "data.resize: a square of 8 pixels cannot be cut from 6"),
        (["data.resize=false"], "data.resize: expected a number of pixels, or `none`"),
        ([f"data.val.held={{type: '{HERE}:Blots', count: 1}}"], "data.val.held: one image is too few"),
        (["data.val.held={images: nowhere}"], "data.val.held: .*nowhere"),
        (["data.val.held={images: x, flip: true}"], "data.val.held.flip: unknown key"),
        (["augment.policy=[colour]"], "augment.policy"),
        (["augment.policy=[]"], "augment.policy: is empty"),
        (["data.val.images=x"], "data.val: each set needs a name"),
        (["augment.prob=1.5"], "augment.prob"),
        (["augment.adaptive=true", "losses.adversarial.type=wasserstein"], "augment.adaptive: .* sign"),
        (["scoring.samples=5"], "scoring.samples"),
        (
            ["scoring.extractor=null", "scoring.extractor='torch.nn:Identity'"],
            "scoring.extractor: it must give one row",
        ),
        (["tune={metric: fid}"], "no score is called 'fid'"),
        (
            [f"generator={{type: '{HERE}:Classless', num_feat: null}}"],
            r"generator: .*forward\(noise, labels\)",
        ),
        ([WITHOUT_BATCH_NORM, "generator.side=4"], r"generator: it gave shape \[4, 1, 4, 4\]"),
    ],
)
def test_bad_input_names_its_key(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        style, batches = build(tmp_path, *overrides)
        take_step(style, 1, batches)
        with scoring(style):
            style.evaluate(1, brief=True)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["scoring=false", "tune={trials: 2}"], "scoring: a sweep needs a score"),
        (["tune={space: {scoring.samples: {choice: [20, 40]}}}"], "cannot be compared"),
        (["tune={space: {data.crop: {choice: [center, random]}}}"], "cannot be compared"),
    ],
)
def test_a_sweep_without_comparable_scores_is_refused(tmp_path, overrides, message):
    experiment = experiment_from(tmp_path, TINY, *overrides)
    with pytest.raises(InputError, match=message):
        experiment.check_sweep()


def test_classes_are_needed_only_by_a_conditional_run(tmp_path):
    for name in ("flat/a.png", "flat/b.png", "mixed/a.png", "mixed/cats/b.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (12, 9)).save(tmp_path / name)
    for folder, message in {"flat": "conditional: .* all of one class", "mixed": "lie beside them"}.items():
        data = f"data.train={{type: folder, images: '{tmp_path / folder}'}}"
        assert build(tmp_path, data, "conditional=false")[0].class_names == []
        with pytest.raises(InputError, match=message):
            build(tmp_path, data)


def training_data(folder, *overrides):
    style, _ = build(folder, *overrides)
    return style.training_data(style.config)


def test_everything_random_follows_from_the_seed_and_the_position(tmp_path):
    data = training_data(tmp_path, *RANDOM)
    whole, part = data.batch(range(60, 80)), data.batch(range(67, 73))
    torch.testing.assert_close(part, {key: value[7:13] for key, value in whole.items()}, atol=0, rtol=0)
    other = training_data(tmp_path, *RANDOM, "seed=1").batch(range(60, 80))
    assert [key for key in whole if whole[key].equal(other[key])] == []


def test_noise_is_normal_classes_and_mixes_are_uniform_and_half_are_mirrored(tmp_path):
    batch = training_data(tmp_path, "data.train.flip=true", "noise_size=32").batch(range(350))
    assert scipy.stats.kstest(batch["generator_noise"].flatten(), "norm").pvalue > 0.01
    assert scipy.stats.kstest(batch["mix"], "uniform").pvalue > 0.01
    assert scipy.stats.chisquare(np.bincount(batch["discriminator_label"], minlength=3)).pvalue > 0.01
    plain, mirrored = (
        (images[:, None] == Blots().images).flatten(2).all(2).any(1)
        for images in (batch["image"], batch["image"].flip(-1))
    )
    assert (plain ^ mirrored).all()
    assert 140 < mirrored.sum() < 210
