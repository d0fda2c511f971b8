"""The graph's own losses against formulas written out by hand."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from raysr.errors import InputError
from raysr.records.settings import Settings
from raysr.storage.paths import StoredPath
from raysr.styles.graph.sections import GraphLossConfig
from tests.styles.graph.parts import context_of

FAKE, REAL = torch.rand(2, 2, 3, 8, 8, generator=torch.Generator().manual_seed(0))


def measure(section, judged, real, network=None, step=1):
    loss = GraphLossConfig.model_validate(section).build()
    return loss(context_of(networks={"n": network}, step=step), [judged], [real])


def gan(side, **more):
    return {"type": f"{side}_gan", "discriminator": "n", "fake": "sr", **more}


def bce(logits, label):
    return np.log1p(np.exp(-logits if label else logits)).mean()


def test_gan_losses():
    f, r = FAKE.numpy() * 3, REAL.numpy() * 3
    expected = {
        ("generator", "vanilla"): bce(f, 1),
        ("generator", "ragan"): (bce(r - f.mean(), 0) + bce(f - r.mean(), 1)) / 2,
        ("discriminator", "vanilla"): bce(r, 1) + bce(f, 0),
        ("discriminator", "ragan"): bce(r - f.mean(), 1) + bce(f - r.mean(), 0),
    }
    for (side, objective), value in expected.items():
        ours, _ = measure(gan(side, objective=objective), FAKE, REAL, lambda image: image * 3)
        assert ours.item() == pytest.approx(value, rel=1e-5), (side, objective)


def test_ragan_ignores_a_shift_of_all_logits_and_the_discriminator_sends_nothing_back():
    shift, fake = torch.zeros((), requires_grad=True), FAKE.clone().requires_grad_()
    measure(gan("discriminator", objective="ragan"), fake, REAL + 1, lambda image: image + shift)[
        0
    ].backward()
    assert shift.grad.item() == pytest.approx(0, abs=1e-6)
    assert fake.grad is None


def test_the_gradient_penalty_is_taken_at_real_inputs_and_trains():
    gain = torch.tensor(0.5, requires_grad=True)

    def network(image):  # its gradient is gain x image
        return gain * image.square().sum((1, 2, 3)) / 2

    plain, _ = measure(gan("discriminator"), FAKE, REAL, network)
    value, details = measure(gan("discriminator", gradient_penalty=10), FAKE, REAL, network)
    norms = np.linalg.norm(REAL.reshape(2, -1), axis=1)
    assert (value - plain).item() == pytest.approx(10 * ((0.5 * norms - 1) ** 2).mean(), rel=1e-5)
    details["penalty"].backward()
    assert gain.grad.item() == pytest.approx(20 * ((0.5 * norms - 1) * norms).mean(), rel=1e-5)


@pytest.mark.parametrize(("kind", "mean", "std"), [("gaussian", 0, 0.2), ("uniform", 0.1, 0.2 / 12**0.5)])
def test_the_discriminator_sees_fresh_noise_on_each_side(kind, mean, std):
    seen, zeros = [], torch.zeros(2, 3, 64, 64)
    measure(gan("discriminator", noise=0.2, noise_type=kind), zeros, zeros, lambda x: seen.append(x) or x)
    for image in seen:
        assert (image.mean().item(), image.std().item()) == pytest.approx((mean, std), abs=0.005)
    assert not torch.equal(*seen)


@pytest.mark.parametrize(("clamp", "cosine"), [(False, 3 / 10**0.5), (True, 1.0)])
def test_cosine_compares_colours(clamp, cosine):
    orange, yellow = torch.tensor([[2.0, 1, 0], [1, 1, 0]]).reshape(2, 1, 3, 1, 1)
    value, _ = measure({"type": "cosine", "fake": "sr", "clamp": clamp}, orange, yellow)
    assert value.item() == pytest.approx(1 - cosine, abs=1e-6)


def test_unclamped_cosine_takes_any_channels():
    features = torch.randn(2, 5, 4, 4)
    value, _ = measure({"type": "cosine", "fake": "sr", "clamp": False}, features, -features)
    assert value.item() == pytest.approx(2)


def test_a_released_runs_cosine_stays_unclamped(tmp_path):
    stored = json.loads((Path(__file__).parents[2] / "released/project/runs/graph/settings.json").read_text())
    losses = stored["values"]["steps"]["restore"]["losses"]
    losses["pixel"]["type"] = "cosine"
    losses["turn"] = {"type": "geometric", "in": ["lq"], "criterion": {"type": "cosine"}}
    losses["features"] = {"type": "perceptual", "fake": ["sr"], "criterion": "cosine"}
    (tmp_path / "settings.json").write_text(json.dumps(stored))
    read = Settings.read(StoredPath(str(tmp_path))).values["steps"]["restore"]["losses"]
    assert read["pixel"]["clamp"] is False and read["turn"]["criterion"]["clamp"] is False
    assert read["features"] == losses["features"]


def enlarge(image):
    return functional.interpolate(image, scale_factor=2)


def test_geometric_is_zero_just_for_a_generator_that_commutes_with_all_five_changes():
    section, image, seen = {"type": "geometric", "generator": "n", "in": "lq"}, FAKE[..., :6], set()

    def watched(image):
        seen.add(image.numpy().tobytes())
        return enlarge(image)

    def lopsided(image):
        return enlarge(image).roll((1, 1), (-2, -1))

    for step in range(1, 40):
        assert measure(section, image, enlarge(image), watched, step)[0] == 0
        assert measure(section, image, lopsided(image), lopsided, step)[0] > 0.05
    pixels = image.numpy()
    changed = [pixels[..., ::-1], pixels[..., ::-1, :], *(np.rot90(pixels, k, (2, 3)) for k in (1, 2, 3))]
    assert seen == {array.tobytes() for array in changed}


TRANSLATIONAL = {"type": "translational", "generator": "n", "in": "lq", "patch_size": 6}


@pytest.mark.parametrize(("overlap", "rows"), [(None, range(4, 12)), (2, range(7, 9))])
def test_translational_compares_the_same_pixels_of_two_corners(overlap, rows):
    section, corners = TRANSLATIONAL | {"overlap": overlap}, set()
    real = enlarge(FAKE[..., :6, :6])

    def doubled(image):
        corners.add(image[0, 0, 0, 0].item())
        return enlarge(image) * 2

    shared = real[..., rows, :][..., rows].mean().item()
    for step in range(1, 20):
        assert measure(section, FAKE, real, enlarge, step)[0] == 0
        assert measure(section, FAKE, real, doubled, step)[0].item() == pytest.approx(shared)
    assert corners == {FAKE[0, 0, y, x].item() for y, x in ((0, 2), (2, 0), (2, 2))}


@pytest.mark.parametrize(
    ("change", "side", "key"),
    [({"overlap": 9}, 6, "overlap"), ({}, 8, "real"), ({"patch_size": 4}, 4, "patch_size")],
)
def test_translational_refuses_what_it_cannot_align(change, side, key):
    with pytest.raises(InputError) as caught:
        measure(TRANSLATIONAL | change, FAKE, enlarge(FAKE[..., :side, :side]), enlarge)
    assert caught.value.key == key
