"""Timing one call in a process of its own, with its share of imports and of networks."""

import contextlib
import cProfile
import functools
import importlib._bootstrap
import multiprocessing
import os
import resource
import subprocess
import sys
import threading
import time
from typing import NamedTuple

import torch


class Timing(NamedTuple):
    total: float
    imports: float = 0
    networks: float = 0


def _cpu_seconds():
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def in_new_process(arguments, cpu_time):
    """Python with these arguments, from its start."""
    clock = _cpu_seconds if cpu_time else time.perf_counter
    began = clock()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return Timing(clock() - began)


def in_fork(call, log, *, cpu_time, times_networks, profile=None):
    """A fork has this process's imports, and nothing that an earlier call has loaded or computed."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def child():
        with log.open("w") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        shares = _Shares(time.thread_time if cpu_time else time.perf_counter)
        shares.count("imports", importlib._bootstrap, "_find_and_load")
        if times_networks:
            shares.count("networks", torch.nn.Module, "__call__")
            shares.count("networks", torch.autograd, "backward")
        clock = _cpu_seconds if cpu_time else time.perf_counter
        with cProfile.Profile(time.thread_time) if profile else contextlib.nullcontext() as profiler:
            began = clock()
            call()
            results.put(Timing(clock() - began, **shares.seconds))
        if profile:
            profiler.dump_stats(profile)

    process = context.Process(target=child)
    process.start()
    process.join()
    if results.empty():
        raise RuntimeError(log.read_text()[-2000:])
    return results.get()


class _Shares:
    """The seconds that this thread spends in some functions. A call within another counts for the outer."""

    def __init__(self, clock):
        self.seconds = {"imports": 0.0, "networks": 0.0}
        self._clock, self._thread, self._is_inside = clock, threading.get_ident(), False

    def count(self, share, owner, name):
        function = getattr(owner, name)

        @functools.wraps(function)
        def timed(*arguments, **named):
            if self._is_inside or threading.get_ident() != self._thread:
                return function(*arguments, **named)
            self._is_inside, began = True, self._clock()
            try:
                return function(*arguments, **named)
            finally:
                self.seconds[share] += self._clock() - began
                self._is_inside = False

        setattr(owner, name, timed)
