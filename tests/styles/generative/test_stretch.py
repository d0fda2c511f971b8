"""What is scored and shown is what `raysr sample` writes, unless `scoring.stretch` says otherwise."""

import numpy as np
import pytest
import torch

from raysr.data.images.codec import read_image
from raysr.training.interface.scores import scoring
from tests.harness import experiment_from, train
from tests.styles.generative.parts import TINY, Blots, build

DIM = (f"data.train.type={__name__}:Dim", "scoring.samples=70", "scoring.extractor.size=8")


class Dim(Blots):
    """Levels 20 to 148."""

    def __init__(self):
        super().__init__()
        self.images = (20 + 128 * self.images).round() / 255


def replaying(images):
    """A generator that gives these images, in the two chunks that 70 are generated in."""
    return lambda noise, labels: 2 * (images[:50] if len(noise) == 50 else images[-len(noise) :]) - 1


def distance(style, images):
    with scoring(style):
        return style.validators["real"].evaluate(replaying(images))["frechet_pixels"]


def test_replaying_the_real_images_scores_zero_and_less_contrast_does_not(tmp_path):
    style, real = build(tmp_path, *DIM)[0], Dim().images
    assert distance(style, real) == pytest.approx(0, abs=1e-6)
    # Halving x moves the mean by m/2 and the covariance's root by half of itself.
    rows = real.flatten(1).double()
    assert distance(style, real / 2) == pytest.approx(
        (rows.mean(0).square().sum() + rows.var(0).sum()).item() / 4, rel=0.02
    )
    assert style.facts()["protocol"]["stretch"] is False


def test_the_stretch_is_an_option_that_the_protocol_records(tmp_path):
    style, real = build(tmp_path, *DIM, "scoring.stretch=true")[0], Dim().images
    assert distance(style, real) > 1
    assert distance(style, real / 2) == pytest.approx(distance(style, real), rel=1e-3)
    assert style.facts()["protocol"]["stretch"] is True


def test_an_infinite_pixel_is_not_clamped_into_a_score(tmp_path):
    images = Dim().images
    images[60, 0, 0, 0] = torch.inf
    assert np.isnan(distance(build(tmp_path, *DIM)[0], images))


def test_pictures_have_the_levels_that_sample_writes(tmp_path, raysr_command):
    painter = f"generator={{type: '{__name__}:Grey', num_feat: null}}"
    trial = train(
        experiment_from(tmp_path, TINY, painter, "train.steps=1", "train.save_outputs=true")
    ).folder.local
    raysr_command("sample", trial, "grid.png", "--trust", f"{__name__}:Grey")
    files = (tmp_path / "grid.png", next(trial.glob("pictures/fixed/*")), next(trial.glob("validation/*/*")))
    assert [set(np.unique(read_image(file, 1)).tolist()) - {0} for file in files] == [{64}] * 3


class Grey(torch.nn.Linear):
    def __init__(self, noise_size):
        super().__init__(noise_size, 64)

    def forward(self, noise, labels):
        return 0 * super().forward(noise).view(-1, 1, 8, 8) - 0.5
