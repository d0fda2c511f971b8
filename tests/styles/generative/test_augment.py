"""DiffAugment, its adaptive probability, and lazy R1."""

import pytest
import torch
from PIL import Image, ImageOps
from torch import nn
from torch.nn import functional as F

from raysr.styles.generative.augment import AdaptiveConfig, AdaptiveProbability, augment_draws, augmented
from raysr.training.device.world import World
from raysr.training.loop import take_step
from tests.harness import assert_same_weights, experiment_from, train
from tests.styles.generative.parts import SMALL_DATA, TINY, build

POLICY = ("color", "translation", "cutout")


def by_the_paper(image, draws):
    """One image of 16 pixels, a step at a time."""
    brightness, saturation, contrast, down, across, row, column = draws[3:].tolist()
    image = image + brightness - 0.5
    image = (image - image.mean(0)) * 2 * saturation + image.mean(0)
    image = (image - image.mean()) * (contrast + 0.5) + image.mean()
    top, left = int(5 * down), int(5 * across)
    image = F.pad(image, [2] * 4)[:, top : top + 16, left : left + 16].clone()
    row, column = int(17 * row), int(17 * column)
    image[:, max(row - 4, 0) : row + 4, max(column - 4, 0) : column + 4] = 0
    return image


def test_the_images_and_their_gradients_equal_the_operations_done_one_by_one():
    images = torch.randn(60, 3, 16, 16, generator=torch.Generator().manual_seed(0), requires_grad=True)
    draws = augment_draws(0, range(60), "test")
    ours, expected = augmented(images, draws, POLICY, 1), torch.stack([*map(by_the_paper, images, draws)])
    torch.testing.assert_close(ours, expected)
    gradients = [torch.autograd.grad(each.sin().sum(), images)[0] for each in (ours, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("operation", POLICY)
@pytest.mark.parametrize("prob", [0, 0.3, 1])
def test_an_operation_changes_its_share_of_images_and_leaves_the_rest_exact(operation, prob):
    images = torch.rand(1, 1, 16, 16).expand(2000, 1, 16, 16)
    changed = augmented(images, augment_draws(0, range(2000), "test"), [operation], prob) != images
    moving = 24 / 25 if operation == "translation" else 1  # one shift of 25 is none
    assert changed.flatten(1).any(1).float().mean() == pytest.approx(prob * moving, abs=0.03 * (prob > 0))


def test_the_probability_moves_towards_the_target_after_every_four_updates_and_stays_a_probability():
    prob, seen = AdaptiveProbability(AdaptiveConfig(images=100), 0.5, World(torch.device("cpu")), 10), []
    for positive in [9] * 8 + [8] * 4 + [10, 10, 10, 1] * 3:  # mean signs of 0.8, 0.6 and 0.55
        prob.observe(torch.ones(positive))
        prob.observe(-torch.ones(10 - positive))
        prob.adapt()
        seen.append(prob.value.item())
    assert seen[:3] == [0.5] * 3
    assert seen[3::4] == pytest.approx([0.9, 1, 1, 0.6, 0.2, 0])


class Slope(nn.Linear):
    """Its logit's gradient is its weight."""

    def __init__(self):
        super().__init__(64, 1)

    def forward(self, images, labels):
        return super().forward(images.flatten(1))


SLOPE = f"discriminator={{type: '{__name__}:Slope', num_feat: null}}"


@pytest.mark.parametrize("setting", ["true", "false"])
def test_the_discriminator_sees_only_augmented_images_in_both_updates(tmp_path, setting):
    settings = ("n_dis=1", "losses.adversarial.type=relativistic", "losses.r1=r1", SLOPE)
    style, batches = build(tmp_path, *settings, f"augment={setting}")
    seen, made = [], []
    style.discriminator.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    style.generator.register_forward_hook(lambda _, inputs, images: made.append(images))
    take_step(style, 1, batches)
    batch = style.data.batch(range(4))
    real = batch["image"] * 2 - 1
    expected = [real, made[0], real, real, made[1]]
    if setting == "true":
        keys = [
            "discriminator_real",
            "discriminator_fake",
            "discriminator_real",
            "generator_real",
            "generator_fake",
        ]
        draws = [batch[f"{key}_augment"] for key in keys]
        assert len(torch.stack(draws).unique(dim=0)) == 4
        expected = [augmented(*pair, POLICY, 1) for pair in zip(expected, draws, strict=True)]
    torch.testing.assert_close(seen, expected)
    assert style.components.meter.take()["gradient_norm/generator"] > 0


def test_lazy_r1_is_applied_at_its_steps_with_the_weight_of_all_of_them(tmp_path):
    def weights_after_each_step(*overrides):
        settings = (SLOPE, "n_dis=1", "optimizers.discriminator={type: sgd, lr: 0.01}", *overrides)
        (style, batches), found = build(tmp_path, *settings), []
        for step in range(1, 5):
            take_step(style, step, batches)
            found.append(style.discriminator.weight.detach().clone())
        return found, style.components.meter.take()

    plain, _ = weights_after_each_step()
    lazy, logged = weights_after_each_step("losses.r1={type: r1, weight: 10, every: 4}")
    assert_same_weights(lazy[:3], plain[:3])
    # The term is 4 * 10 / 2 * |w|^2, whose gradient is 40 w.
    assert logged["loss/r1"] == pytest.approx(20 * plain[2].square().sum().item())
    torch.testing.assert_close(lazy[3], plain[3] - 0.01 * 40 * plain[2])


@pytest.mark.parametrize(("overrides", "count"), [((), 2), (("losses.r1={type: r1, every: 16}",), 1)])
def test_a_penalised_discriminator_is_not_compiled(tmp_path, monkeypatch, overrides, count):
    compiled = []
    monkeypatch.setattr(nn.Module, "compile", lambda network, **options: compiled.append(network))
    style, _ = build(tmp_path, "train.compile=true", *overrides)
    assert compiled == [style.generator, style.discriminator][:count]


def test_an_adaptive_run_resumes_in_the_middle_of_a_window(tmp_path):
    settings = (*SMALL_DATA, "n_dis=1", "train.steps=9", "scoring=false", "train.validate_every=9")
    unbroken = train(experiment_from(tmp_path / "unbroken", TINY, *settings))
    broken = experiment_from(tmp_path / "broken", TINY, *settings)
    first, second = train(broken, interrupt_at=6), train(broken)
    probs = unbroken.logged("augment/prob")
    assert first.logged("augment/prob") | second.logged("augment/prob") == probs
    assert probs[3] == 0.5 != probs[4] == probs[7] != probs[8]
    assert_same_weights(second.weights(), unbroken.weights())


def test_a_torchvision_dataset_of_pil_images_is_cropped_mirrored_and_augmented(tmp_path):
    for name in ("cats/a.png", "dogs/b.jpg"):
        (tmp_path / "pets" / name).parent.mkdir(parents=True)
        ramp = Image.linear_gradient("L").rotate(90).resize((30, 20))
        ImageOps.colorize(ramp, "black", "white").save(tmp_path / "pets" / name)
    pets = f"data.train={{type: 'torchvision.datasets:ImageFolder', root: '{tmp_path / 'pets'}'}}"
    style, batches = build(tmp_path, pets, *SMALL_DATA)
    take_step(style, 1, batches)
    batch = style.data.batch(range(60))
    rising = batch["image"][:, 0, 0, -1] > batch["image"][:, 0, 0, 0]
    assert style.class_names == ["cats", "dogs"] and 15 < rising.sum() < 45
    assert len(batch["image"][rising].unique(dim=0)) > 6
    assert "generator_fake_augment" in batch
