import math

import numpy as np
import pytest
import torch
from torch import nn

from raysr.data.images.codec import read_image
from raysr.metrics import extractors
from raysr.metrics.cache import features_folder
from raysr.training.interface.scores import scoring
from tests.harness import experiment_from
from tests.metrics.test_distributions import frechet_by_scipy
from tests.styles.generative.parts import HERE, TINY, Blots, RowMeans, build

COUNTED = f"scoring.extractor={{type: '{HERE}:RowMeans', size: null}}"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSR_CACHE", str(tmp_path / "cache"))


def evaluate(style):
    with scoring(style):
        return style.evaluate(1)


def test_the_score_is_the_distance_between_the_saved_outputs_and_the_training_images(tmp_path):
    style, _ = build(
        tmp_path, COUNTED, "scoring.samples=80", "train.save_outputs=true", "data.train.flip=true"
    )
    scores = evaluate(style)
    files = sorted(style.components.folder.local.glob("validation/step-000000001/*.png"))
    fake = np.stack([read_image(file, 1)[..., 0] for file in files])
    real = np.rint(Blots().images[:, 0].numpy() * 255)
    assert len(fake) == 80
    expected = frechet_by_scipy(real.mean(2) / 255, fake.mean(2) / 255)
    assert scores["real/frechet_rowmeans"] == pytest.approx(expected, rel=1e-4)
    assert scores.keys() == style.config.directions().keys()


def test_held_out_sets_take_the_place_of_the_training_images(tmp_path):
    def blots(seed, count):
        return f"{{type: '{HERE}:Blots', seed: {seed}, count: {count}}}"

    held, _ = build(tmp_path, f"data.val={{a: {blots(1, 30)}, b: {blots(2, 90)}}}")
    expected = {}
    for name, data in {"a": blots(1, 30), "b": blots(2, 90)}.items():
        scores = evaluate(build(tmp_path, f"data.train={data}")[0])
        expected |= {key.replace("real/", f"{name}/"): value for key, value in scores.items()}
    assert evaluate(held) == expected and list(expected) == list(held.config.directions())
    assert expected["a/frechet_pixels"] != expected["b/frechet_pixels"]
    assert held.describe()[-1] == "  'b' compares 60 generated and 60 held-out images"
    other, _ = build(tmp_path, f"data.val={{a: {blots(1, 30)}, b: {blots(3, 90)}}}")
    assert other.facts() != held.facts()


def test_precision_and_recall_tell_a_collapsed_generator_from_a_noisy_one(tmp_path):
    style, real = build(tmp_path, "scoring.samples=50", "data.train.count=50")[0], Blots(50, seed=1).images
    noise = torch.rand(50, 1, 2, 2, generator=torch.Generator().manual_seed(0))

    def shares(images):
        with scoring(style):
            scores = style.validators["real"].evaluate(lambda noise, labels: 2 * images - 1)
        return scores["precision_pixels"], scores["recall_pixels"]

    assert min(shares(real)) > 0.8
    assert shares(Blots(50).images[:1].expand(50, 1, 8, 8)) == (1, pytest.approx(0, abs=0.03))
    precision, recall = shares(noise.repeat_interleave(4, 2).repeat_interleave(4, 3))
    assert precision < 0.2 and recall > 0.8


def seven(generated, real):
    return 7


def test_a_metric_of_ones_own_keeps_a_name_that_a_built_in_score_has(tmp_path):
    style, _ = build(tmp_path, f"metrics.Recall_pixels={{type: '{__name__}:seven', better: lower}}")
    scores = evaluate(style)
    assert scores.keys() == style.config.directions().keys()
    assert scores["real/Recall_pixels"] == 7 and "real/recall_pixels" not in scores


def test_real_features_are_computed_once_and_again_only_when_they_would_differ(tmp_path, monkeypatch, caplog):
    def real_images_seen(*overrides):
        monkeypatch.setattr(RowMeans, "seen", 0)
        scores = evaluate(build(tmp_path, COUNTED, *overrides)[0])
        return RowMeans.seen - 60, scores

    seen, scores = real_images_seen()
    assert seen == 60
    assert real_images_seen() == (2, scores)
    assert real_images_seen("seed=1")[0] == 2
    (file,) = features_folder().iterdir()
    file.write_bytes(file.read_bytes()[:100])
    assert real_images_seen() == (60, scores)
    assert "computed again" in caplog.text
    assert real_images_seen("data.train.seed=1")[0] == 60
    monkeypatch.setattr(RowMeans, "gain", 2)  # as if its code had been edited
    seen, doubled = real_images_seen()
    assert seen == 62
    assert doubled["real/frechet_rowmeans"] == pytest.approx(4 * scores["real/frechet_rowmeans"])


def test_repeats_give_a_mean_and_a_deviation(tmp_path):
    once, twice = (evaluate(build(tmp_path, f"scoring.repeats={repeats}")[0]) for repeats in (1, 2))
    # The deviation of two numbers is the distance of either from their mean.
    apart = abs(twice["real/frechet_pixels"] - once["real/frechet_pixels"])
    assert twice["real/frechet_pixels_std"] == pytest.approx(apart)
    assert apart > 0


def test_a_diverged_generator_scores_nan(tmp_path):
    style, _ = build(tmp_path)
    style.components.scored("generator").l1.bias.fill_(math.nan)
    assert all(map(math.isnan, evaluate(style).values()))


@pytest.mark.parametrize(
    ("extractor", "label"),
    [
        ("null", None),
        ("pixels", "pixels"),
        ("timm", "resnet18"),
        ("{type: timm, backbone: timm/inception_v3.tv_in1k}", "inception_v3"),
    ],
)
def test_only_inception_gives_the_names_of_papers(tmp_path, extractor, label):
    config = experiment_from(tmp_path, TINY | {"scoring": {}}, f"scoring.extractor={extractor}").config
    shares = {"precision": "max", "recall": "max"}
    directions = {"fid": "min", "kid": "min", "inception_score": "max", **shares}
    if label:
        ways = {"frechet": "min", "kernel": "min", **shares}
        directions = {f"{name}_{label}": way for name, way in ways.items()}
    assert config.directions() == {f"real/{name}": way for name, way in directions.items()}
    assert config.directions()[config.deciding_score()] == "min"


def test_inception_adds_its_score(tmp_path, monkeypatch):
    class Undecided(nn.Module):
        """In place of the network, whose weights are a download: it finds every class equally likely."""

        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(3, 5)
            nn.init.ones_(self.fc.weight)

        def forward(self, images):
            assert images.dtype == torch.uint8
            return (images.float().mean((2, 3)),)

    def stand_in(self, weights=None):
        nn.Module.__init__(self)
        self.network = Undecided()

    monkeypatch.setattr(extractors.Inception, "__init__", stand_in)
    scores = evaluate(build(tmp_path, "scoring.extractor=null")[0])
    assert list(scores) == ["real/fid", "real/kid", "real/inception_score", "real/precision", "real/recall"]
    assert scores["real/inception_score"] == pytest.approx(1)
