import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from raysr.data.seeding import derive_seed
from raysr.data.source import sample_generator, shuffled_indices, uniform_draws

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=40)
seeds = st.integers(0, 2**64)


@seeded
@given(seeds, st.integers(1, 200), st.integers(0, 10**9))
def test_every_epoch_is_a_permutation(seed, count, epoch):
    indices = shuffled_indices(seed, range(epoch * count, (epoch + 1) * count), count)
    assert sorted(indices) == list(range(count))


@seeded
@given(seeds, st.integers(1, 9), st.integers(0, 10**12), st.integers(1, 30))
def test_a_position_draws_the_same_in_any_company(seed, count, start, length):
    positions = range(start, start + length)
    alone = [shuffled_indices(seed, [k], count)[0] for k in positions]
    assert shuffled_indices(seed, positions, count).tolist() == alone
    rows = [uniform_draws(seed, [k], "crop", 3)[0] for k in positions]
    assert np.array_equal(uniform_draws(seed, positions, "crop", 3), rows)


def test_orders_differ_by_epoch_seed_and_purpose():
    orders = [
        shuffled_indices(0, range(50), 50),
        shuffled_indices(0, range(50, 100), 50),
        shuffled_indices(1, range(50), 50),
        shuffled_indices(0, range(50), 50, "classes"),
    ]
    assert len({tuple(order) for order in orders}) == 4


def test_all_orders_are_about_equally_likely():
    orders = shuffled_indices(0, range(3 * 1200), 3).reshape(-1, 3)
    _, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(counts) == 6
    assert np.abs(counts - 200).max() < 50


def test_draws_are_uniform_and_unrelated():
    draws = np.hstack(
        [uniform_draws(seed, range(20_001), purpose, 2) for seed, purpose in [(0, "a"), (0, "b"), (1, "a")]]
    )
    assert draws.min() >= 0 and draws.max() < 1
    assert np.abs(np.histogram(draws, 10, (0, 1))[0] / draws.size - 0.1).max() < 0.005
    with_next_position = np.hstack([draws[:-1], draws[1:]])
    assert np.abs(np.corrcoef(with_next_position.T) - np.eye(12)).max() < 0.03


def test_draws_are_splitmix64():
    def splitmix(state, outputs):
        for _ in range(outputs):
            state = z = (state + 0x9E3779B97F4A7C15) % 2**64
            z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    bits = splitmix(splitmix(derive_seed(7, 0, "crop"), 6), 2)
    assert uniform_draws(7, [5], "crop", 2)[0, 1] == (bits >> 11) / 2**53


def test_generators_depend_on_all_three_arguments():
    keys = [(0, 0, "a"), (0, 0, "a"), (1, 0, "a"), (0, 1, "a"), (0, 0, "b")]
    first, again, *others = (sample_generator(*key).random() for key in keys)
    assert first == again
    assert len({first, *others}) == 4
