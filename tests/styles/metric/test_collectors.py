import itertools
import math

import pytest
import torch
from pytorch_metric_learning import losses as library
from torch import nn
from torch.nn import functional as F

from raysr.errors import RunError
from raysr.losses import embedding
from raysr.networks.encoder import Encoder
from raysr.styles.metric import collectors, proxy_fit
from raysr.styles.metric.collectors import Embedded
from raysr.training.device.world import World

WORLD = World(torch.device("cpu"))
LABELS = torch.tensor([0, 0, 1, 1, 2, 2])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_the_memory_bank_is_the_librarys_while_it_fills_and_after_it_wraps():
    bank, loss = collectors.MemoryBank(4, size=16), embedding.MultiSimilarity()
    theirs = library.CrossBatchMemory(library.MultiSimilarityLoss(), 4, memory_size=16)
    for _ in range(7):
        rows, labels = torch.randn(6, 4, requires_grad=True), torch.randint(3, (6,))
        found, expected = loss(bank(Embedded(rows, labels))), theirs(rows, labels)
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(torch.autograd.grad(found, rows), torch.autograd.grad(expected, rows))


def test_moco_follows_slowly_and_queues_its_keys_afterwards():
    encoder = Encoder(nn.Flatten(), nn.Linear(4, 3, bias=False))
    moco = collectors.MomentumQueue(encoder, 3, WORLD, size=12, momentum=0.9)
    weight = encoder.embedder.weight.data
    expected_weight = weight.add_(1).clone()  # it moved before the collector's first use
    for step in range(3):
        moco.prepare(step, None)
        queries, images, queue = torch.randn(6, 3), torch.randn(6, 1, 2, 2), moco.vectors.clone()
        keys = F.normalize(images.flatten(1) @ expected_weight.T)
        logits = torch.cat([F.cosine_similarity(queries, keys)[:, None], F.normalize(queries) @ queue.T], 1)
        found = embedding.CrossEntropy()(moco(Embedded(queries, LABELS, images)))
        torch.testing.assert_close(found, F.cross_entropy(logits / 0.07, torch.zeros(6).long()))
        torch.testing.assert_close(moco.vectors.chunk(2)[step % 2], keys)
        expected_weight = 0.9 * expected_weight + 0.1 * weight.add_(torch.randn(3, 4))
    assert not any(parameter.requires_grad for parameter in moco.parameters())


def test_proxies_are_class_major_and_their_penalty_is_its_formula():
    proxies = collectors.Proxies(4, 5, centers=3, regularize=0.2)
    assert proxies(Embedded(torch.randn(6, 5), LABELS)).positive[2].nonzero().ravel().tolist() == [3, 4, 5]
    total = sum(
        math.sqrt(2 + 1e-5 - 2 * F.cosine_similarity(a, b, dim=0).item())
        for centres in proxies.proxies.view(4, 3, 5)
        for a, b in itertools.combinations(centres, 2)
    )
    assert proxies.penalty().item() == pytest.approx(0.2 * total / (4 * 3 * 2), rel=1e-5)
    assert collectors.Proxies(4, 5).penalty() is None


@pytest.mark.parametrize(("every", "expected"), [(None, [1, 4, 6, 9]), (4, [1, 5, 9])])
def test_global_proxies_are_refreshed_before_each_epoch(every, expected):
    proxies = collectors.GlobalProxies(3, 3, WORLD, steps_per_epoch=2.5, refresh_every=every)
    refreshed = []

    def embed_training_set():
        refreshed.append(step)
        return torch.eye(3)[LABELS], LABELS

    for step in range(1, 10):
        proxies.prepare(step, embed_training_set)
    assert refreshed == expected
    torch.testing.assert_close(proxies.proxies, torch.eye(3), atol=0.02, rtol=0)


def test_the_misfit_of_global_proxies_is_its_formula():
    unit, proxies = F.normalize(torch.randn(6, 4)), F.normalize(torch.randn(3, 2, 4), dim=2)
    per_proxy = [(unit[c == LABELS] @ proxy).max() for c in range(3) for proxy in proxies[c]]
    per_image = [(proxies[c] @ image).max() for c, image in zip(LABELS, unit, strict=True)]
    apart = [
        torch.log1p(
            (-proxies[c, 0] @ proxies[c, 1]).exp() * (proxies[torch.arange(3) != c] @ proxy).exp().sum()
        )
        for c in range(3)
        for proxy in proxies[c]
    ]
    expected = (sum(apart) - sum(per_proxy) - sum(per_image)) / 6
    torch.testing.assert_close(proxy_fit.proxy_loss(proxies, unit, LABELS), expected)


def test_a_fit_lowers_the_misfit_or_says_why_it_cannot(monkeypatch):
    labels = torch.arange(40) % 4
    unit = F.normalize(torch.randn(4, 64)[labels] + torch.randn(40, 64))
    fitted = proxy_fit.fit_proxies(unit, labels, 2).view(4, 2, 64)
    start = proxy_fit._starting_proxies(unit, labels, 2)
    assert proxy_fit.proxy_loss(fitted, unit, labels) < proxy_fit.proxy_loss(start, unit, labels) - 0.05
    with pytest.raises(RunError, match="not finite"):
        proxy_fit.fit_proxies(unit * math.nan, labels, 1)
    monkeypatch.setattr(proxy_fit, "_MOST_ITERATIONS", 5)
    with pytest.raises(RunError, match="did not settle"):
        proxy_fit.fit_proxies(unit, labels, 2)
