"""ACGAN and SSGAN from a discriminator with further outputs and a loss of one's own."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from raysr.errors import InputError
from raysr.losses.auxiliary import AuxiliaryLoss
from raysr.training.loop import take_step
from tests.harness import assert_same_weights
from tests.styles.generative.parts import SGD, WITHOUT_BATCH_NORM, Blots, Painter, build
from tests.styles.generative.test_step import descend


class TwoHeads(nn.Module):
    def __init__(self, outputs: int):
        super().__init__()
        self.body = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.LeakyReLU(0.2))
        self.logit, self.head = nn.Linear(32, 1), nn.Linear(32, outputs)

    def forward(self, images):
        features = self.body(images)
        return self.logit(features), self.head(features)


class NamedHeads(TwoHeads):
    def forward(self, images):
        return dict(zip(("logits", "classes"), super().forward(images), strict=True))


class Classes(AuxiliaryLoss):
    """ACGAN (Odena et al. 2017)."""

    def discriminator(self, discriminate, real, fake):
        return sum(F.cross_entropy(side.outputs["classes"], side.labels) for side in (real, fake))

    def generator(self, discriminate, real, fake):
        return F.cross_entropy(fake.outputs["classes"], fake.labels)


class Rotations(AuxiliaryLoss):
    """SSGAN (Chen et al. 2019)."""

    def error(self, discriminate, images):
        turned = torch.cat([images.rot90(turns, (2, 3)) for turns in range(4)])
        return F.cross_entropy(discriminate(turned)[1], torch.arange(4).repeat_interleave(len(images)))

    def discriminator(self, discriminate, real, fake):
        return self.error(discriminate, real.images)

    def generator(self, discriminate, real, fake):
        return 0.2 * self.error(discriminate, fake.images)


class OnlyForTheDiscriminator(Classes):
    generator = AuxiliaryLoss.generator


class Sunsets(Blots):
    """Bright at the top, so that a rotation shows."""

    def __init__(self):
        super().__init__()
        self.images = (self.images + torch.linspace(1, 0, 8)[:, None]) / 2


class Unmarked(Painter):
    """All classes start alike. Otherwise the discriminator learns to read their random patterns."""

    def __init__(self, noise_size, num_classes):
        super().__init__(noise_size, num_classes)
        nn.init.zeros_(self.shift.weight)


class Plain(nn.Sequential):
    def __init__(self, noise_size):
        super().__init__(nn.Linear(noise_size, 64), nn.Tanh(), nn.Unflatten(1, (1, 8, 8)))


def own(key, name, more=""):
    return f"{key}={{type: '{__name__}:{name}'{more}}}"


NETWORKS = ("generator", "discriminator")
ACGAN = (
    WITHOUT_BATCH_NORM,
    own("discriminator", "NamedHeads", ", num_feat: null, outputs: 3"),
    own("losses.classes", "Classes"),
    "n_dis=1",
)
SSGAN = (
    "conditional=false",
    own("data.train", "Sunsets"),
    own("generator", "Plain", ", num_feat: null"),
    own("discriminator", "TwoHeads", ", num_feat: null, outputs: 4"),
    own("losses.rotations", "Rotations"),
    "n_dis=1",
)


def trained(folder, *overrides):
    """The style after 150 steps, and what it logged in the last 20."""
    rates = (f"optimizers.{name}={{lr: 1e-2, betas: [0, 0.9], schedule: linear}}" for name in NETWORKS)
    style, batches = build(folder, *overrides, *rates, "train={steps: 150, batch_size: 24}")
    for step in range(1, 151):
        if step == 131:
            style.components.meter.take()
        take_step(style, step, batches)
    return style, style.components.meter.take()


def test_a_step_of_acgan_equals_one_written_by_hand(tmp_path):
    style, batches = build(
        tmp_path, *ACGAN, *SGD, "losses.classes.weight=0.5", "losses.r1={type: r1, weight: 2}"
    )
    g, d, batch = (
        copy.deepcopy(style.generator),
        copy.deepcopy(style.discriminator),
        style.data.batch(range(4)),
    )
    images, labels = (batch["image"] * 2 - 1).requires_grad_(), batch["discriminator_label"]
    real, fake = d(images), d(g(batch["discriminator_noise"], labels).detach())
    hinge = (1 - real["logits"]).relu().mean() + (1 + fake["logits"]).relu().mean()
    classes = F.cross_entropy(real["classes"], batch["label"]) + F.cross_entropy(fake["classes"], labels)
    (slope,) = torch.autograd.grad(real["logits"].sum(), images, create_graph=True)
    descend(d, hinge + 0.5 * classes + slope.square().sum() / 4, 0.02)
    fake = d(g(batch["generator_noise"], batch["generator_label"]))
    descend(g, 0.5 * F.cross_entropy(fake["classes"], batch["generator_label"]) - fake["logits"].mean(), 0.2)
    calls = []
    style.discriminator.register_forward_pre_hook(lambda *_: calls.append(1))
    take_step(style, 1, batches)
    assert_same_weights(style.generator.state_dict(), g.state_dict(), atol=1e-6)
    assert_same_weights(style.discriminator.state_dict(), d.state_dict(), atol=1e-6)
    assert len(calls) == 4  # real, generated, R1 and the generator's: the classes cost no further pass


def test_acgan_learns_to_make_the_class_that_is_asked_for(tmp_path):
    def brightness(*overrides):
        style, _ = trained(tmp_path, *ACGAN, own("generator", "Unmarked"), *overrides)
        noise = torch.randn(100, 4, generator=torch.Generator().manual_seed(0))
        generator = style.components.scored("generator")
        return torch.stack([generator(noise, torch.full((100,), label)).mean() for label in range(3)])

    # The real classes are at -0.67, 0 and 0.67. Three seeds span 0.6 to 0.75, and under 0.1 without the loss.
    dark, grey, light = brightness()
    assert dark < grey < light and light - dark > 0.4
    assert brightness("losses.classes.weight=0").diff().abs().sum() < 0.2


def test_ssgan_learns_the_rotations_of_real_images_and_makes_upright_ones(tmp_path):
    _, logged = trained(tmp_path, *SSGAN)
    assert logged["loss/discriminator/auxiliary/rotations"] < 0.1  # a guess costs log 4 = 1.39
    assert logged["loss/rotations"] / 0.2 < 0.3


def test_a_loss_may_leave_out_one_side(tmp_path):
    style, batches = build(tmp_path, *ACGAN, own("losses.classes", "OnlyForTheDiscriminator"))
    take_step(style, 1, batches)
    logged = style.components.meter.take()
    assert "loss/discriminator/auxiliary/classes" in logged and "loss/classes" not in logged


class Nameless(TwoHeads):
    def forward(self, images):
        return {"scores": super().forward(images)[0]}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ((*ACGAN, "losses.classes=null"), r"discriminator: .*forward\(images, labels\)"),
        (
            (*ACGAN, own("discriminator", "Nameless", ", outputs: 3")),
            "discriminator: .* a dict with `logits`",
        ),
        ((own("losses.rotations", "Rotations"),), r"discriminate\(images, labels\)"),
    ],
)
def test_a_wrong_combination_is_explained(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        style, batches = build(tmp_path, *overrides)
        take_step(style, 1, batches)
