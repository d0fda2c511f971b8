"""A tiny run, and commands on it."""

import pytest

import raysr
from tests.harness import write_experiment
from tests.parts import TINY

SCHEDULE, LR = "optimizers.generator.schedule", "optimizers.generator.lr"


@pytest.fixture
def train(tmp_path, raysr_command):
    """`train(*arguments)` gives all that the command said, on one line."""

    def run(*arguments, command="train", status=0, values=None):
        file = write_experiment(tmp_path, TINY | {"tracking": False, "output": "runs"} | (values or {}))
        printed = raysr_command(command, file, "--local", *arguments, status=status)
        return " ".join((printed.out + printed.err).split())

    return run


def logged(run, key="lr/generator", trial="t001"):
    return raysr.open_run(run).history(trial).set_index("step")[key].dropna().to_dict()
