"""Threads, batches and the cache change no score."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from raysr.data.images.resize import resize_bicubic
from raysr.data.pairs.config import PairsConfig
from raysr.data.pairs.datasets import ValPairs
from raysr.metrics.config import ScoreConfig
from raysr.metrics.fidelity import Protocol, psnr, ssim
from raysr.styles.paired.validator import PairValidator, PairValidatorFactory
from raysr.training.interface.added_metrics import AddedMetric
from raysr.training.interface.components import Components

CPU = torch.device("cpu")
PROTOCOL = Protocol(border=2)


@pytest.fixture
def validator(tmp_path, monkeypatch):
    """Makes one for 20 images, of which every fourth has another size."""
    monkeypatch.setenv("RAYSR_CACHE", str(tmp_path / "cache"))
    (folder := tmp_path / "hr").mkdir()
    for index in range(20):
        pixels = np.random.default_rng(index).integers(0, 12 * (index + 1), (24, 32 if index % 4 else 40, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{index:02d}.png")

    def make(protocol=PROTOCOL):
        pairs = ValPairs(PairsConfig(hr=str(folder)), scale=2)
        return PairValidatorFactory(protocol, 2, 3).create("", Components.for_scoring(CPU), pairs)

    return make


def enlarge(images):
    return F.interpolate(images, scale_factor=2)


def mixing(images):
    return enlarge(images) / 2 + images.mean() / 2


def for_one_image(images):
    (image,) = images
    return enlarge(image[None])


def by_the_brightest(images):
    return enlarge(images / images.max())


def by_the_darkest(images):
    """The first image of each batch is its darkest, and so gets what it gets alone."""
    return enlarge(images - images.mean((1, 2, 3)).min())


def with_fixed_noise(images):
    return enlarge(images + torch.rand(images.shape, generator=torch.Generator().manual_seed(0)) / 10)


def into_one_buffer(images, buffer=torch.empty(16, 3, 24, 40)):  # noqa: B008
    output = enlarge(images)
    return buffer[: len(output), ..., : output.shape[-1]].copy_(output)


def noisy(images):
    return enlarge(images + torch.rand_like(images) / 10)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "network",
    [enlarge, into_one_buffer, mixing, for_one_image, by_the_brightest, by_the_darkest, with_fixed_noise],
)
def test_each_image_gets_the_scores_that_it_has_alone(validator, network, threads):
    scoring, batches = validator(), []
    expected = {
        name: {each.__name__: each(network(lr[None])[0], hr, PROTOCOL) for each in (psnr, ssim)}
        for name, lr, hr in (scoring.pairs[index] for index in range(20))
    }
    torch.set_num_threads(threads)
    found = scoring.report(lambda images: batches.append(len(images)) or network(images))["per_image"]
    assert list(found) == list(expected)
    assert all(found[name] == pytest.approx(expected[name], abs=1e-9) for name in expected)
    assert max(batches) == 16  # with the probe
    assert len(batches) == (7 if network in (enlarge, into_one_buffer) else 22)


def test_a_network_that_draws_noise_is_scored_the_same_again(validator):
    reports = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        reports.append(validator().report(noisy))
    assert reports[0] == reports[1]


def test_bicubic_has_the_same_bits_on_any_machine(validator):
    """At x2 many values lie halfway between two levels, where the last bit moves PSNR by over 1e-4."""
    scoring = validator()
    assert torch.equal(scoring.output(None, scoring.pairs[19]), resize_bicubic(scoring.pairs[19].lr, 2))


def test_cached_bicubic_scores_cost_no_image(validator, monkeypatch):
    def with_metric(**arguments):
        made = validator()
        made.add([AddedMetric("extra", ScoreConfig(**arguments), CPU, **made.metric_protocol)])
        return made

    first, loaded, load = validator().report(None), [], PairValidator.load
    monkeypatch.setattr(PairValidator, "load", lambda self, index: loaded.append(index) or load(self, index))
    assert validator().report(None) == first
    assert validator().baseline() == {"psnr": first["psnr"], "ssim": first["ssim"]}
    assert not loaded

    outputs = {}
    assert validator().report(None, lambda name, output, _: outputs.update({name: output})) == first
    assert outputs.keys() == first["per_image"].keys()
    assert validator(Protocol(border=3)).baseline()["psnr"] != first["psnr"]
    for _ in range(2):  # a user's metric may have changed
        loaded.clear()
        assert "extra" in with_metric(type="torch.nn.functional:l1_loss", better="lower").baseline()
        assert len(loaded) == 20
