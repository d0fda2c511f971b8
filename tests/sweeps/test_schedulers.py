"""Searches, schedulers and budgets, on real Ray."""

import pytest

from raysr.errors import InputError
from raysr.networks.weights.files import read_weights
from raysr.training.reports import Saved, Started
from tests.sweeps.parts import LR, outcomes, sweep

pytestmark = [pytest.mark.services, pytest.mark.usefixtures("shared_ray")]


def rates(*values):
    return {LR: {"grid": list(values)}}


def level(folder, trial):
    return read_weights(folder / f"runs/tiny/{trial}/last.safetensors")["level"].item()


def without_ids(result):
    return [
        {key: trial[key] for key in ("status", "params", "best", "last", "lineage")}
        for trial in result["trials"]
    ]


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


def test_a_resumed_optuna_study_remembers_its_trials(tmp_path):
    tune = {"search": "optuna", "scheduler": "none", "trials": 8, "space": {LR: {"uniform": [1e-3, 4e-2]}}}
    whole = sweep(tmp_path / "whole", tune)
    stopped = sweep(
        tmp_path / "broken",
        tune,
        interrupt_when=lambda t, report: t.id == "t006" and isinstance(report, Saved),
    )
    assert len(stopped["trials"]) == 6
    assert without_ids(sweep(tmp_path / "broken", tune)) == without_ids(whole)
    tried = [trial["params"][LR] for trial in whole["trials"]]
    # Higher is better. Its first proposal, and its first after the interrupt, pass all four that were drawn.
    assert tried[0] == 0.01 and min(tried[4], tried[6]) > max(tried[:4])


def test_the_median_rule_stops_a_trial_below_the_others_also_after_an_interrupt(tmp_path):
    tune = {"scheduler": "median", "space": rates(0.02, 0.03, 0.04, 0.005, 0.045)}
    sweep(
        tmp_path, tune, interrupt_when=lambda trial, report: trial.id == "t003" and isinstance(report, Saved)
    )
    assert outcomes(sweep(tmp_path, tune)) == [("finished", 16)] * 3 + [("stopped", 4), ("finished", 16)]


def test_halving_sees_every_trial_before_it_stops_any(tmp_path):
    # In this order each trial is the best so far, so ASHA would stop none.
    tune = {"scheduler": "halving", "space": rates(0.01, 0.02, 0.03, 0.04)}
    sweep(tmp_path, tune, interrupt_when=lambda trial, report: trial.id == "t003" and trial.steps > 4)
    assert outcomes(sweep(tmp_path, tune)) == [
        ("stopped", 4),
        ("stopped", 4),
        ("stopped", 8),
        ("finished", 16),
    ]
    assert level(tmp_path, "t004") == pytest.approx(16 * 0.04, rel=1e-4)


def test_halving_refuses_trials_whose_epochs_differ_in_length(tmp_path):
    tune = {"scheduler": "halving", "space": {"data.train.count": {"grid": [2, 3]}}}
    in_epochs = ("train.steps=null", "train.epochs=8", "train.validate_every=2 epochs")
    with pytest.raises(InputError, match=r"t001 .* steps 4, 8, 16, but t002 at 6, 12, 24"):
        sweep(tmp_path, tune, "data.train={type: tests.parts:Gradients}", *in_epochs)


def test_no_trial_is_judged_before_its_late_loss_has_begun(tmp_path):
    result = sweep(tmp_path, {"space": rates(0.02, 0.001)}, "losses.late={type: l1, after: 9}")
    assert outcomes(result) == [("finished", 16), ("stopped", 12)]


def test_a_target_ends_the_sweep_and_a_higher_one_continues_it(tmp_path):
    # 12 steps at 0.04 leave an error of 0.32, which is 11.2 dB on Y; 8 steps leave 0.48, which is 7.7.
    tune = {"target": 11, "space": rates(0.01, 0.04, 0.045)}
    result = sweep(tmp_path, tune)
    assert outcomes(result) == [("finished", 16), ("stopped", 12)]
    assert (result["status"], result["ended_by"], result["best_trial"]) == ("finished", "target", "t002")
    assert sweep(tmp_path, tune)["trials"] == result["trials"]
    assert outcomes(sweep(tmp_path, tune | {"target": 99})) == [("finished", 16)] * 3


def test_the_time_budget_saves_ends_and_counts_earlier_commands(tmp_path):
    tune = {"time_budget": "2s", "scheduler": "none", "space": rates(1e-7, 2e-7)}
    endless = ("train.steps=1e7", "train.validate_every=200", "train.log_every=200")
    result = sweep(tmp_path, tune, *endless)
    (trial,) = result["trials"]
    assert (result["status"], trial["status"], trial["stopped_by"]) == ("finished", "stopped", "time_budget")
    assert trial["checkpoints"]["latest"].endswith(f"{trial['steps']:09d}.pt") and result["seconds"] >= 2
    assert sweep(tmp_path, tune, *endless)["trials"] == result["trials"]


def test_the_step_budget_counts_all_trials(tmp_path):
    result = sweep(tmp_path, {"step_budget": 24, "keep_checkpoints": 0, "space": rates(0.01, 0.02, 0.03)})
    assert [trial["pruned"] for trial in result["trials"]] == [True, False]  # the second can go on
    assert outcomes(result) == [("finished", 16), ("stopped", 8)] and result["ended_by"] == "step_budget"
