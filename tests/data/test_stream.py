import multiprocessing
import os
import signal
import sys
from contextlib import closing

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from raysr.data.stream import BatchStream
from raysr.errors import InputError, TransientError


class Counting:
    def __len__(self):
        return 10

    def batch(self, positions):
        numbers = torch.tensor(positions)
        return {
            "number": numbers,
            "lr": (numbers % 256).to(torch.uint8),
            "hr": (numbers % 65536).to(torch.uint16),
        }


class Breaking(Counting):
    def batch(self, positions):
        if positions.start >= 4:
            raise InputError("sample 4 is bad", key="data.train")
        return super().batch(positions)


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(st.integers(1, 4), st.integers(1, 3), st.integers(1, 3), st.integers(0, 10**10))
def test_ranks_and_micro_batches_tile_the_global_stream(world_size, accumulate, micro, start):
    size = world_size * accumulate * micro
    shared = {"batch_size": size, "accumulate": accumulate, "world_size": world_size, "position": start}
    streams = [BatchStream(Counting(), rank=rank, **shared) for rank in range(world_size)]
    batches = [batch for _ in range(3) for stream in streams for batch in next(stream)]
    assert {len(batch["number"]) for batch in batches} == {micro}
    for key in ("number", "position"):
        assert torch.cat([batch[key] for batch in batches]).tolist() == list(range(start, start + 3 * size))
    assert {stream.position for stream in streams} == {start + 3 * size}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("loaders", [0, 1])
def test_every_level_becomes_the_nearest_float(device, loaders):
    with closing(BatchStream(Counting(), batch_size=65536, device=device, loaders=loaders)) as stream:
        (batch,) = next(stream)
    levels = torch.arange(65536, dtype=torch.float64)
    assert torch.equal(batch["lr"].cpu(), (levels % 256 / 255).float())
    assert torch.equal(batch["hr"].cpu(), (levels / 65535).float())
    assert (batch["number"].dtype, batch["number"].device.type) == (torch.int64, device)
    assert (batch["position"].dtype, batch["position"].device.type) == (torch.int64, "cpu")


def test_loaders_change_nothing_and_end_on_close():
    options = {"batch_size": 8, "accumulate": 2, "rank": 1, "world_size": 2, "position": 24}
    children, random_state = set(multiprocessing.active_children()), torch.get_rng_state()
    inline = BatchStream(Counting(), **options)
    with closing(BatchStream(Counting(), loaders=2, **options)) as background:
        for _ in range(5):
            torch.testing.assert_close(next(background), next(inline), rtol=0, atol=0)
    assert background.position == 64
    assert background.waited > 0
    assert torch.equal(torch.get_rng_state(), random_state)
    assert set(multiprocessing.active_children()) == children
    background.close()
    with pytest.raises(RuntimeError, match="closed"):
        next(background)


@pytest.mark.skipif(sys.platform != "linux", reason="needs sigwaitinfo")
def test_a_loader_outlives_signals_that_are_not_from_its_parent():
    class Signalled(Counting):
        def batch(self, positions):
            os.kill(os.getpid(), signal.SIGINT)
            os.kill(os.getpid(), signal.SIGTERM)
            return super().batch(positions)

    with closing(BatchStream(Signalled(), batch_size=1, loaders=1)) as stream:
        assert [next(stream)[0]["number"].item() for _ in range(6)] == list(range(6))


@pytest.mark.parametrize("loaders", [0, 1])
def test_bad_input_arrives_unwrapped_at_its_own_step(loaders):
    with closing(BatchStream(Breaking(), batch_size=4, loaders=loaders)) as stream:
        next(stream)
        with pytest.raises(InputError, match=r"^data\.train: sample 4 is bad$"):
            next(stream)
    assert stream.position == 4


def _hang_up():
    raise ConnectionResetError("reset by peer")


class HalfSent(torch.Tensor):
    """Arrives as a tensor does whose loader dies before it has passed on the memory."""

    def __reduce_ex__(self, protocol):
        return _hang_up, ()


def test_a_loader_that_dies_in_a_handover_is_told_from_data_that_loses_its_connection():
    class Dying(Counting):
        def batch(self, positions):
            return {"number": torch.tensor(positions).as_subclass(HalfSent)}

    class Offline(Counting):
        def batch(self, positions):
            return _hang_up() if positions.start else super().batch(positions)

    for source, error in ((Dying(), TransientError), (Offline(), ConnectionResetError)):
        with closing(BatchStream(source, batch_size=1, loaders=1)) as stream, pytest.raises(error):
            next(stream), next(stream)


def test_an_uneven_split_is_refused():
    with pytest.raises(InputError, match="multiple of 6"):
        BatchStream(Counting(), batch_size=16, accumulate=3, world_size=2)
