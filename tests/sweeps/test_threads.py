"""The cores that a sweep's trials get under an embedded Ray."""

import os
from pathlib import Path

import pytest
import torch

from raysr.system.cores import usable_cores
from tests.harness import write_experiment
from tests.styles.toy import LINE, Line


class NotingThreads(Line):
    def step(self, step, batches):
        super().step(step, batches)
        Path(os.environ["THREADS_FOLDER"], f"{step} {torch.get_num_threads()}").touch()


@pytest.mark.services
@pytest.mark.skipif(not 2 <= usable_cores() <= 4, reason="the default's trials must fill the cores")
def test_the_last_trial_has_all_cores(raysr_command, tmp_path, monkeypatch):
    (noted := tmp_path / "threads").mkdir()
    monkeypatch.setenv("THREADS_FOLDER", str(noted))
    tune = {"space": {"optimizer.lr": {"loguniform": [1e-3, 1e-1]}}}
    values = LINE | {"style": f"{__name__}:NotingThreads", "tracking": False, "tune": tune}
    changes = ["train.steps=100", "resources.gpus_per_worker=0"]
    raysr_command("tune", write_experiment(tmp_path, values), *changes)
    first, last = ({int(file.name.split()[1]) for file in noted.glob(f"{step} *")} for step in (5, 99))
    assert (first, last) == ({1}, {usable_cores()})
