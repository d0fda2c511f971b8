"""Sweeps in rounds, with real training and checkpoints."""

import pytest

from raysr.errors import InputError
from raysr.records.reports import Started
from raysr.weights.files import read_weights
from tests.sweeps.parts import LR, outcomes, sweep


def level(folder, trial):
    return read_weights(folder / f"runs/tiny/{trial}/last.safetensors")["level"].item()


def without_ids(result):
    return [
        {key: trial[key] for key in ("status", "params", "best", "last", "lineage")}
        for trial in result["trials"]
    ]


@pytest.mark.slow
def test_pbt_copies_weights_applies_the_new_rate_and_resumes_exactly(tmp_path):
    tune = {
        "scheduler": {"type": "pbt", "grace": 8, "interval": 4},
        "trials": 4,
        "space": {LR: {"loguniform": [1e-3, 4e-2]}},
    }
    result = sweep(tmp_path / "whole", tune)
    assert outcomes(result) == [("finished", 16)] * 4

    # The same population by hand: each level climbs by its rate, and the lowest takes over the highest.
    trials = {trial["id"]: trial for trial in result["trials"]}
    rate = {
        name: (t["lineage"][0]["before"] if t["lineage"] else t["params"])[LR] for name, t in trials.items()
    }
    levels = dict.fromkeys(trials, 0.0)
    for start, end in ((0, 8), (8, 12), (12, 16)):
        levels = {name: levels[name] + (end - start) * rate[name] for name in trials}
        if end < 16:
            worst, best = min(levels, key=levels.get), max(levels, key=levels.get)
            (change,) = (change for change in trials[worst]["lineage"] if change["step"] == end)
            assert change["parent"] == best and change["params"][LR] not in (rate[worst], rate[best])
            levels[worst], rate[worst] = levels[best], change["params"][LR]
    assert {name: level(tmp_path / "whole", name) for name in trials} == pytest.approx(levels, rel=1e-4)

    second_round = sweep(
        tmp_path / "broken",
        tune,
        interrupt_when=lambda t, report: t.id == "t002" and isinstance(report, Started) and report.step == 8,
    )
    assert (second_round["status"], second_round["round_step"]) == ("interrupted", 8)
    assert without_ids(sweep(tmp_path / "broken", tune)) == without_ids(result)
    with pytest.raises(InputError, match="no more can join"):
        sweep(tmp_path / "whole", tune | {"trials": 5})


def test_halving_refuses_trials_whose_epochs_differ_in_length(tmp_path):
    tune = {"scheduler": "halving", "space": {"data.train.count": {"grid": [2, 3]}}}
    in_epochs = ("train.steps=null", "train.epochs=8", "train.validate_every=2 epochs")
    with pytest.raises(InputError, match=r"t001 .* steps 4, 8, 16, but t002 at 6, 12, 24"):
        sweep(tmp_path, tune, "data.train={type: tests.parts:Gradients}", *in_epochs)
