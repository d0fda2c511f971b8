"""What is chosen by a clock: the memory format, the loaders, and when ranks meet. The clocks are false."""

from unittest import mock

import pytest
import torch

from raysr.training import rehearsal
from raysr.training.auto import timing
from raysr.training.device import polling
from raysr.training.device.precision import release_memory
from raysr.training.device.world import World
from raysr.training.options import TrialOptions
from raysr.training.rehearsal import rehearse
from raysr.training.setup import TrialSetup
from raysr.training.telemetry import speed
from tests.harness import experiment_from, on_ranks
from tests.parts import TINY

CPU = torch.device("cpu")


def setup_on(device, folder, *overrides):
    experiment = experiment_from(folder, TINY, *overrides)
    return TrialSetup.load(experiment, World(torch.device(device)), experiment.run_folder)


@pytest.mark.parametrize("faster", ["channels_last", "contiguous"])
def test_the_faster_format_is_found_with_one_more_build(tmp_path, monkeypatch, faster):
    monkeypatch.setattr(rehearsal, "fixed_format", lambda config, device_type: None)
    monkeypatch.setattr(
        rehearsal, "seconds_a_step", lambda style, *_: style.components.memory_format != faster
    )
    setup = setup_on("cpu", tmp_path, "train.precision=fp32")
    with mock.patch.object(TrialSetup, "build", autospec=True, side_effect=TrialSetup.build) as build:
        rehearse(setup, TrialOptions())
    assert (setup.choices.memory_format, build.call_count) == (faster, 2)


def test_a_steps_time_is_its_least_and_leaves_loading_out(tmp_path, monkeypatch):
    setup, now, durations = setup_on("cpu", tmp_path), [0], iter([9, 3, 2, 4])
    batch, take_step = setup.data.batch, timing.take_step

    def passing(seconds, result):
        now[0] += seconds
        return result

    monkeypatch.setattr(timing, "time", mock.Mock(perf_counter=lambda: now[0]))
    monkeypatch.setattr(type(setup.data), "batch", lambda _, positions: passing(100, batch(positions)))
    monkeypatch.setattr(timing, "take_step", lambda *given: passing(next(durations), take_step(*given)))
    assert timing.seconds_a_step(setup.build(), 1, setup.stream(0, 0)) == 2
    assert timing.seconds_to_load(setup.data, 4) == 100


@pytest.mark.parametrize(
    ("loading", "training", "cores", "loaders"),
    [
        (0.001, 0.001, 16, 0),
        (0.004, 0.05, 16, 1),
        (0.11, 0.02, 16, 9),
        (0.11, 0.02, 4, 3),
        (0.11, 0.02, 1, 0),
    ],
)
def test_loaders_are_enough_to_keep_up_and_leave_training_a_core(loading, training, cores, loaders):
    assert timing.loaders_for(loading, training, cores) == loaders


@pytest.mark.parametrize(
    ("device", "asked", "started"),
    [
        ("cpu", "auto", 0),
        pytest.param("cuda", "auto", 2, marks=pytest.mark.gpu),
        pytest.param("cuda", "1", 1, marks=pytest.mark.gpu),
    ],
)
def test_the_rehearsal_times_loaders_only_for_auto_on_a_gpu(tmp_path, monkeypatch, device, asked, started):
    monkeypatch.setattr(timing, "seconds_to_load", lambda *_: 0.1)
    monkeypatch.setattr(timing, "seconds_a_step", lambda *_: 0.1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    setup = setup_on(device, tmp_path, f"train.loaders={asked}")
    rehearse(setup, TrialOptions())
    batches = setup.stream(0, setup.experiment.config.train.loaders)
    assert (batches.loaders, next(batches)[0]["hr"].device.type) == (started, device)
    batches.close()


def test_a_gpus_gauge_counts_what_is_reserved(monkeypatch):
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda _: 7)
    assert speed._peak_memory(torch.device("cuda")) == 7


def test_a_gpus_cache_is_emptied_only_after_garbage_is_gone(monkeypatch):
    events = []

    class Cycle:
        def __del__(self):
            events.append("freed")

    garbage = Cycle()
    garbage.itself = garbage
    del garbage
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: events.append("emptied"))
    release_memory(torch.device("cuda"))
    assert events == ["freed", "emptied"]


def _poll_until_stopped(seconds_by_rank, asked_at):
    world, step = World(CPU), 0
    clock = mock.Mock(monotonic=lambda: step * seconds_by_rank[world.rank])
    with mock.patch.object(polling, "time", clock), mock.patch.object(world, "largest", wraps=world.largest):
        poll = polling.FlagPoll(world)
        for step in range(1, 1000):
            if poll.any_of_each(world.rank == 1 and step >= asked_at)[0]:
                break
        return step, world.largest.call_count


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seconds", "stopped", "meetings"),
    # The slower rank needs a meeting every 16 steps: after steps 1, 3, 7, 15, 31, 47, 63, 79, 95 and 111.
    [((1 / 128, 1 / 32), 111, 10), ((1.0, 1.0), 100, 100)],
)
def test_ranks_meet_twice_a_second_and_stop_at_the_same_step(seconds, stopped, meetings):
    assert on_ranks(2, _poll_until_stopped, seconds, 100) == [(stopped, meetings)] * 2
