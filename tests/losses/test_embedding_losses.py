"""The embedding losses against their formulas, written out as loops, and against pytorch-metric-learning."""

import itertools
import math
from statistics import fmean

import pytest
import torch
from pytorch_metric_learning import losses as library
from pytorch_metric_learning import miners

from raysr.data.seeding import seeded
from raysr.losses import embedding
from raysr.losses.comparison import Comparison
from raysr.losses.metric_library import (
    LIBRARY_LOSSES,
    LIBRARY_MINERS,
    build_from_library,
    takes_any_columns,
    takes_picks,
)

LABELS = torch.tensor([0, 0, 0, 1, 1, 2, 1, 0])
PAIR_LOSSES = [embedding.Contrastive, embedding.Triplet, embedding.MultiSimilarity, embedding.Circle]
PROXY_LOSSES = [embedding.ProxyAnchor, embedding.ProxySoftmax, embedding.CosFace, embedding.ArcFace]
EVERY_LOSS = [*PAIR_LOSSES, *PROXY_LOSSES, embedding.CrossEntropy, lambda: embedding.Margin(4)]


def vectors(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return (3 * torch.randn(count, 4, generator=generator, dtype=torch.float64)).requires_grad_()


def by_hand(rows):
    """For each row, its cosines to positives and to negatives."""
    unit = [[x / math.hypot(*row) for x in row] for row in rows.tolist()]
    return [
        [
            [sum(x * y for x, y in zip(a, b, strict=True)) for j, b in enumerate(unit) if j != i and same(j)]
            for same in (lambda j, i=i: LABELS[j] == LABELS[i], lambda j, i=i: LABELS[j] != LABELS[i])
        ]
        for i, a in enumerate(unit)
    ]


def distance(cosine):
    return math.sqrt(2 - 2 * cosine)


def non_zero_mean(terms):
    return fmean(term for term in terms if term > 0)


def pooled(rows, pull, push):
    pulls = [pull(distance(s)) for alike, _ in rows for s in alike]
    return non_zero_mean(pulls + [push(distance(s)) for _, unlike in rows for s in unlike])


def triplet(rows):
    return non_zero_mean(distance(p) - distance(n) + 1 for row in rows for p, n in itertools.product(*row))


def multi_similarity(rows):
    return fmean(
        math.log1p(sum(math.exp(-2 * (s - 0.5)) for s in alike)) / 2
        + math.log1p(sum(math.exp(50 * (s - 0.5)) for s in unlike)) / 50
        for alike, unlike in rows
    )


def circle(rows):
    return fmean(
        math.log1p(
            sum(math.exp(-80 * max(0, 1.4 - s) * (s - 0.6)) for s in alike)
            * sum(math.exp(80 * max(0, s + 0.4) * (s - 0.4)) for s in unlike)
        )
        for alike, unlike in rows
        if alike and unlike
    )


def cross_entropy(rows):
    masses = [[sum(math.exp(s / 0.07) for s in kind) for kind in row] for row in rows]
    return fmean(-math.log(alike / (alike + unlike)) for alike, unlike in masses if alike)


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        (embedding.Contrastive(), lambda rows: pooled(rows, lambda d: d, lambda d: 1 - d)),
        (embedding.Margin(3), lambda rows: pooled(rows, lambda d: 0.2 + d - 1.2, lambda d: 0.2 - d + 1.2)),
        (embedding.Triplet(), triplet),
        (embedding.MultiSimilarity(), multi_similarity),
        (embedding.Circle(), circle),
        (embedding.CrossEntropy(), cross_entropy),
    ],
)
def test_a_loss_on_the_batch_is_its_formula(loss, formula):
    rows = vectors(8)
    assert loss(Comparison.within(rows, LABELS)).item() == pytest.approx(formula(by_hand(rows)), rel=1e-6)


@pytest.mark.parametrize(
    ("ours", "theirs", "attribute"),
    [
        (embedding.ProxyAnchor(), library.ProxyAnchorLoss(4, 4), "proxies"),
        (embedding.ProxySoftmax(), library.NormalizedSoftmaxLoss(4, 4, temperature=0.1), "W"),
        (embedding.CosFace(), library.CosFaceLoss(4, 4), "W"),
        (embedding.ArcFace(), library.ArcFaceLoss(4, 4), "W"),
    ],
)
def test_a_proxy_loss_and_its_gradients_are_the_librarys(ours, theirs, attribute):
    rows, proxies = vectors(8), vectors(4, seed=1)  # the fourth class is not in the batch
    rows.data[0] = 0.05 - proxies.data[0]  # beyond half a turn, once the margin is added
    own = getattr(theirs, attribute)
    own.data = (proxies if attribute == "proxies" else proxies.T).detach().clone()
    found, expected = ours(Comparison.by_label(rows, LABELS, proxies, torch.arange(4))), theirs(rows, LABELS)
    torch.testing.assert_close(found, expected)
    on_rows, on_proxies = torch.autograd.grad(expected, [rows, own])
    gradients = (on_rows, on_proxies if attribute == "proxies" else on_proxies.T)
    torch.testing.assert_close(torch.autograd.grad(found, [rows, proxies]), gradients)


def test_the_proxy_loss_counts_all_of_a_classs_centres():
    columns = torch.tensor([[1.0, 0], [0, 1], [-1, 0], [0, -1]])
    comparison = Comparison.by_label(columns[:1], torch.tensor([0]), columns, torch.tensor([0, 0, 1, 1]))
    expected = -math.log((math.e + 1) / (math.e + 1 + 1 / math.e + 1))
    assert embedding.ProxySoftmax(gamma=1)(comparison).item() == pytest.approx(expected)


def test_the_margin_loss_on_triplets_learns_the_librarys_boundaries():
    rows = vectors(8).float()
    comparison = Comparison.within(rows, LABELS)
    triplets = tuple(indices[::3] for indices in comparison.triplets())
    ours, theirs = embedding.Margin(3), library.MarginLoss(learn_beta=True, num_classes=3)
    ours(comparison.narrowed_to(triplets)).backward()
    theirs(rows, LABELS, triplets).backward()
    torch.testing.assert_close(ours.beta.grad, theirs.beta.grad)
    assert ours.beta.grad.any()
    assert not list(embedding.Margin(3, learn_beta=False).parameters())


@pytest.mark.parametrize("make", EVERY_LOSS)
def test_nothing_to_compare_gives_a_differentiable_zero(make):
    rows, nothing = vectors(8), torch.zeros(0, dtype=torch.int64)
    loss = make()(Comparison.within(rows, LABELS).narrowed_to((nothing,) * 3))
    assert loss.item() == 0
    assert not torch.autograd.grad(loss, rows)[0].any()


@pytest.mark.parametrize(
    "make", [*EVERY_LOSS, lambda: embedding.ProxyAnchor(alpha=500), lambda: embedding.Circle(gamma=1000)]
)
def test_collapsed_embeddings_give_finite_losses_and_gradients(make):
    rows = torch.ones(8, 4, requires_grad=True)
    loss = make()(Comparison.within(rows, LABELS))
    assert loss.isfinite()
    assert torch.autograd.grad(loss, rows)[0].isfinite().all()


@pytest.mark.parametrize("name", LIBRARY_LOSSES)
def test_each_library_loss_runs_wherever_it_is_allowed(name):
    arguments = {"RankedListLoss": {"margin": 0.4, "Tn": 1}, "HistogramLoss": {"n_bins": 4}}.get(name, {})
    loss = build_from_library(LIBRARY_LOSSES[name], arguments, num_classes=4, embedding_size=4)
    rows, labels = vectors(16).float(), torch.arange(16) // 4
    within = Comparison.within(rows, labels)
    comparisons = [within]
    if takes_picks(LIBRARY_LOSSES[name]):
        comparisons.append(within.narrowed_to(within.triplets()))
    if takes_any_columns(LIBRARY_LOSSES[name]):
        comparisons.append(Comparison.by_label(rows, labels, vectors(24, 1).float(), torch.arange(24) % 4))
    for comparison in comparisons:
        assert torch.autograd.grad(loss(comparison), rows, retain_graph=True)[0].abs().sum() > 0


@pytest.mark.parametrize("name", LIBRARY_MINERS)
def test_each_library_miner_picks_what_it_does_alone(name):
    rows = vectors(8).float()
    comparison = Comparison.within(rows, LABELS)
    with seeded(rows.device, 0):
        picks = comparison.narrowed_to(build_from_library(LIBRARY_MINERS[name], {})(comparison)).picks
    with seeded(rows.device, 0):
        torch.testing.assert_close(picks, tuple(getattr(miners, name)()(rows, LABELS)))
