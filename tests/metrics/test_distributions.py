import numpy as np
import pytest
import scipy.linalg
import scipy.special
import torch

from raysr.metrics.distributions import (
    Gaussian,
    frechet_distance,
    inception_score,
    kernel_distance,
    precision_and_recall,
    squared_mmd,
)


def frechet_by_scipy(first, second):
    one, two = np.cov(first, rowvar=False), np.cov(second, rowvar=False)
    shift = np.square(first.mean(0) - second.mean(0)).sum()
    return shift + np.trace(one + two - 2 * scipy.linalg.sqrtm(one @ two).real)


def cloud(seed, count, width=12):
    rng = np.random.default_rng(seed)
    return torch.from_numpy(
        rng.normal(size=(count, width)) @ rng.normal(size=(width, width)) / 3 + rng.random(width)
    )


def test_the_frechet_distance_agrees_with_scipy():
    first, second = cloud(0, 300), cloud(1, 200)
    expected = frechet_by_scipy(first.numpy(), second.numpy())
    assert frechet_distance(Gaussian.fit(first), Gaussian.fit(second)) == pytest.approx(expected, rel=1e-9)


def test_singular_covariances_give_the_exact_distance():
    few = cloud(0, 5)
    assert frechet_distance(Gaussian.fit(few), Gaussian.fit(few + 2)) == pytest.approx(12 * 4, abs=1e-9)
    collapsed = few.mean(0).expand(30, -1)
    assert frechet_distance(Gaussian.fit(few), Gaussian.fit(collapsed)) == pytest.approx(
        few.var(0).sum().item()
    )


def test_the_mmd_agrees_with_sums_over_pairs():
    first, second = cloud(0, 9), cloud(1, 7)

    def mean_kernel(rows, columns):
        pairs = [
            (x, y) for i, x in enumerate(rows) for j, y in enumerate(columns) if rows is not columns or i != j
        ]
        return np.mean([(float(x @ y) / 12 + 1) ** 3 for x, y in pairs])

    expected = mean_kernel(first, first) + mean_kernel(second, second) - 2 * mean_kernel(first, second)
    assert squared_mmd(first, second) == pytest.approx(expected, rel=1e-12)


@pytest.mark.slow
def test_fid_and_kid_agree_with_torchmetrics():
    from torchmetrics.image.fid import FrechetInceptionDistance
    from torchmetrics.image.kid import KernelInceptionDistance

    first, second = cloud(0, 400), cloud(1, 400)
    features = torch.nn.Identity()
    features.num_features = 12
    fid, kid = (
        FrechetInceptionDistance(features),
        KernelInceptionDistance(features, subsets=10, subset_size=40),
    )
    for metric in (fid, kid):
        metric.update(first, real=True)
        metric.update(second, real=False)
    torch.manual_seed(3)  # it then draws the same subsets
    assert kernel_distance(first, second, seed=3) == pytest.approx(kid.compute()[0].item(), rel=1e-9)
    assert frechet_distance(Gaussian.fit(first), Gaussian.fit(second)) == pytest.approx(
        fid.compute().item(), rel=1e-6
    )


def test_the_inception_score_agrees_with_scipy_and_counts_certain_classes():
    logits = cloud(0, 100) * 3
    splits = np.split(scipy.special.softmax(logits.numpy(), axis=1), 10)
    expected = np.mean([np.exp(scipy.special.rel_entr(p, p.mean(0)).sum(1).mean()) for p in splits])
    assert inception_score(logits) == pytest.approx(expected, rel=1e-9)
    assert inception_score(torch.eye(4).repeat(10, 1) * 1e4) == pytest.approx(4)


@pytest.mark.parametrize(("spread", "shift"), [(1, 0), (0.4, 0.5), (1.8, 0)])
def test_precision_and_recall_are_torch_fidelity_s_on_equally_many_rows(spread, shift):
    from torch_fidelity.metric_prc import prc_features_to_metric

    generator = torch.Generator().manual_seed(0)
    real = torch.randn(1100, 6, generator=generator).double()
    fake = torch.randn(1500, 6, generator=generator).double() * spread + shift
    expected = prc_features_to_metric(fake[:1100], real, verbose=False)
    assert precision_and_recall(real, fake) == pytest.approx((expected["precision"], expected["recall"]))
    assert 0.05 < min(precision_and_recall(real, fake)) < 0.99
