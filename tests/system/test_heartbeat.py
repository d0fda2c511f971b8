"""What counts as progress."""

import queue
import threading

import torch

from raysr.system.heartbeat import ThreadWatch, beat, transferring
from tests.commands.processes import wait_until


def test_a_beat_or_another_line_is_progress_and_waiting_at_one_line_is_not():
    watches, first, second = queue.SimpleQueue(), threading.Event(), threading.Event()

    def work():
        watches.put(ThreadWatch())
        first.wait()
        second.wait()

    threading.Thread(target=work, daemon=True).start()
    watch = watches.get()
    wait_until(lambda: not watch.look().moved, 10)
    assert watch.look() == (False, f"{__file__}:{work.__code__.co_firstlineno + 2}", False)
    beat()
    assert [watch.look().moved for _ in range(2)] == [True, False]
    with transferring():
        assert [watch.look().moved for _ in range(2)] == [True, True]
    assert not watch.look().moved
    first.set()
    wait_until(lambda: watch.look().moved, 10)
    second.set()


def test_compiling_is_progress_however_long_it_waits():
    watch, moved = ThreadWatch(), []

    def compiler(graph, inputs):
        moved.extend(watch.look().moved for _ in range(3))
        return graph

    torch.compile(lambda x: x + 1, backend=compiler)(torch.ones(1))
    assert moved == [True] * 3 and [watch.look().moved for _ in range(3)] == [True, False, False]


def test_compiling_the_backward_pass_in_another_thread_is_progress():
    """As on a GPU, where the caller of `backward` waits for a thread of autograd's own."""
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    compiling, looked = threading.Event(), threading.Event()

    def backward_compiler(graph, inputs):
        compiling.set()
        looked.wait(60)
        return make_boxed_func(graph)

    backend = aot_autograd(fw_compiler=lambda graph, inputs: graph, bw_compiler=backward_compiler)
    loss = torch.compile(lambda x: x.sin().sum(), backend=backend)(torch.ones(2, requires_grad=True))
    watch, autograd = ThreadWatch(), threading.Thread(target=loss.backward)
    assert not compiling.is_set()
    autograd.start()
    assert compiling.wait(60)
    moved = [watch.look().moved for _ in range(3)]
    looked.set()
    autograd.join()
    assert moved == [True] * 3 and [watch.look().moved for _ in range(3)] == [True, False, False]
