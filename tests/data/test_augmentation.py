"""Mixup, CutMix, ResizeMix and CutBlur, on images that show where each pixel came from."""

from collections import Counter

import pytest
import torch
from torch.nn import functional as F

from raysr.data.custom import DatasetSource
from raysr.data.pairs.augmentation import AugmentedPairs, PairAugmentConfig
from raysr.data.stream import BatchStream

COUNT = 1000


class Flat:
    """Item n has the value n / COUNT."""

    def __len__(self):
        return COUNT

    def __getitem__(self, n):
        return {"lr": torch.full((1, 10, 10), n / COUNT), "hr": torch.full((1, 30, 30), n / COUNT), "n": n}


class Darkened(Flat):
    def __getitem__(self, n):
        return {"lr": torch.zeros(1, 10, 10), "hr": torch.ones(1, 30, 30)}


def drawn(augment, count=40, dataset=Flat, **split):
    source = AugmentedPairs(DatasetSource(dataset(), 0), PairAugmentConfig(**augment), 0)
    return next(BatchStream(source, batch_size=count, **split))[0]


def test_mixup_blends_lr_and_hr_alike_with_one_partner():
    whole, quarter = (drawn({"mixup": {"prob": 1, "ratio": ratio}}) for ratio in (1, 0.25))
    own, partners = whole["n"] / COUNT, whole["hr"][:, 0, 0, 0]
    assert len(set(partners.tolist())) == 40 and (own != partners).sum() > 37
    for key in ("lr", "hr"):
        torch.testing.assert_close(quarter[key].mean((1, 2, 3)), 0.75 * own + 0.25 * partners)


@pytest.mark.parametrize("method", ["cutmix", "resizemix"])
def test_a_box_of_the_partner_lies_at_the_same_place_in_lr_and_hr(method):
    batch = drawn({method: {"prob": 1, "side": 0.4}})
    torch.testing.assert_close(F.interpolate(batch["lr"], scale_factor=3), batch["hr"])
    foreign = (batch["lr"] - (batch["n"] / COUNT).view(-1, 1, 1, 1)).abs() > 1e-4
    assert set(foreign.sum((1, 2, 3)).tolist()) == {16}
    assert foreign.any(0).any(1).all() and foreign.any(0).any(2).all(), "they reach each row and column"


def test_resizemix_shows_the_whole_partner_and_cutmix_a_part():
    class Ramp(Flat):
        def __getitem__(self, n):
            hr = torch.linspace(0, 1, 30).expand(1, 30, 30)
            return {"lr": F.avg_pool2d(hr, 3), "hr": hr}

    ramp = Ramp()[0]["hr"]
    assert torch.equal(drawn({"cutmix": 1}, 1, Ramp)["hr"][0], ramp)
    shrunk = drawn({"resizemix": {"prob": 1, "side": 0.5}}, 1, Ramp)["hr"][0, 0]
    assert shrunk.diff().median() == pytest.approx(1 / 29, rel=0.1)
    assert ((shrunk.diff() - 2 / 29).abs() < 0.005).sum() >= 15 * 10


def test_cutblur_cleans_the_box_or_all_but_the_box_and_leaves_hr():
    batch = drawn({"cutblur": {"prob": 1, "side": 0.3, "invert_prob": 0.25}}, 200, Darkened)
    cleaned = Counter(batch["lr"].sum((1, 2, 3)).round().tolist())
    assert cleaned == pytest.approx({9: 150, 91: 50}, abs=20)
    assert batch["hr"].eq(1).all()


def test_each_sample_gets_one_method_by_its_chance_whatever_the_batch():
    augment = {"mixup": 0.2, "cutmix": 0.5}
    whole = drawn(augment, 256)
    changed = (whole["hr"] != (whole["n"] / COUNT).view(-1, 1, 1, 1)).float().mean((1, 2, 3))
    kinds = Counter({0: "none", 1: "mixup"}.get(share, "cutmix") for share in changed.tolist())
    assert kinds == pytest.approx({"none": 77, "mixup": 51, "cutmix": 128}, abs=20)
    for position in range(6):
        alone = drawn(augment, 2, position=position, rank=1, world_size=2)
        assert all(torch.equal(alone[key][0], whole[key][position + 1]) for key in whole)
