"""Overlapping the stages of a stream."""

import itertools
import threading

import pytest
import torch

from raysr.system.threads import in_threads, read_ahead
from raysr.training.device.precision import restoring_settings


def stage_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("raysr-stage")]


def test_results_keep_their_order_though_a_later_one_is_finished_first():
    second_is_done = threading.Event()

    def work(item):
        if item == 0:
            assert second_is_done.wait(60)
        second_is_done.set()
        return item * 10

    with in_threads(work, range(5), threads=2) as results:
        assert list(results) == [0, 10, 20, 30, 40]


@pytest.mark.parametrize("stage", [lambda items: in_threads(abs, items, ahead=3), read_ahead])
def test_an_endless_stream_is_drawn_only_a_little_ahead_and_an_interrupt_leaves_no_thread(stage):
    items = itertools.count()
    with pytest.raises(KeyboardInterrupt), stage(items) as results:
        assert [next(results), next(results)] == [0, 1]
        raise KeyboardInterrupt
    assert next(items) <= 5
    assert not stage_threads()


@pytest.mark.parametrize(
    "stage",
    [
        lambda items: in_threads(lambda item: 6 // item, items),
        lambda items: in_threads(abs, (6 // item for item in items)),
        lambda items: read_ahead(6 // item for item in items),
    ],
)
def test_an_error_comes_after_the_results_before_it(stage):
    taken = []
    with pytest.raises(ZeroDivisionError), stage([3, 2, 0, 1]) as results:
        taken.extend(results)
    assert taken == [2, 3]
    assert not stage_threads()


def test_reading_ahead_draws_in_another_thread_and_keeps_empty_items():
    with read_ahead(threading.current_thread() for _ in range(3)) as threads:
        assert threading.current_thread() not in list(threads)
    with read_ahead([None, [], 0]) as items:
        assert list(items) == [None, [], 0]


def test_torch_uses_one_core_in_a_stage_and_keeps_its_others_outside():
    with restoring_settings():
        torch.set_num_threads(3)
        with in_threads(lambda _: torch.get_num_threads(), range(2), threads=2) as counts:
            assert list(counts) == [1, 1]
        assert torch.get_num_threads() == 3
