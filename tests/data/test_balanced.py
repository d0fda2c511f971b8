import numpy as np
import pytest

from raysr.styles.metric.balanced import BalancedOrder


def order_of(sizes, share="mean", per_class=4, batch_size=16, seed=0):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    return BalancedOrder(labels, per_class=per_class, batch_size=batch_size, share=share, seed=seed), labels


def test_every_batch_has_different_classes_with_different_images_of_each():
    order, labels = order_of([4, 5, 6, 7, 9, 30, 11])
    for batch in order.indices(range(20 * len(order))).reshape(-1, 4, 4):
        assert (labels[batch] == labels[batch[:, :1]]).all()
        assert (len(set(labels[batch[:, 0]])), len(set(batch.ravel()))) == (4, 16)


def test_an_epoch_of_equal_classes_shows_each_image_once():
    order, _ = order_of([8] * 6)
    assert sorted(order.indices(range(48, 96))) == list(range(48))


def test_an_epoch_of_one_group_per_class_visits_a_class_at_most_once():
    order, labels = order_of([9] * 11, share=4)
    assert len(order) == 32
    assert len(set(labels[order.indices(range(32))])) == 8
    assert len(set(labels[order.indices(range(320))])) == 11


@pytest.mark.parametrize(("share", "each"), [("min", 4), ("mean", 8), ("max", 12), (18, 20)])
def test_each_class_gives_its_share_and_a_short_one_repeats(share, each):
    order, labels = order_of([2, 6, 9, 12], share)
    drawn = order.indices(range(len(order)))
    assert np.bincount(labels[drawn]).tolist() == [each] * 4
    assert np.bincount(drawn, minlength=29)[labels == 0].tolist() == [each // 2] * 2


def test_classes_meet_other_classes_in_each_round_and_epoch():
    order, labels = order_of([16] * 20)
    batches = labels[order.indices(range(2 * len(order)))].reshape(-1, 16)
    assert len({frozenset(batch) for batch in batches}) >= len(batches) - 1


def test_with_few_classes_a_batch_takes_several_groups_of_each():
    order, labels = order_of([20, 20], share=4)
    assert np.bincount(labels[order.indices(range(16))]).tolist() == [8, 8]


def test_a_sample_depends_only_on_the_seed_and_its_position():
    whole = order_of([5, 6, 7, 8, 9])[0].indices(range(200))
    assert order_of([5, 6, 7, 8, 9])[0].indices([199, 3, 77]).tolist() == whole[[199, 3, 77]].tolist()
    assert order_of([5, 6, 7, 8, 9], seed=1)[0].indices(range(200)).tolist() != whole.tolist()
