"""A searcher of Ray's: what it is told, and a sweep that continues with one."""

import pytest
import yaml
from ray import tune
from ray.tune.search.optuna import OptunaSearch

import raysr
from raysr.config.user_code import references_in
from raysr.launch.backends.cluster.ray_search import SearcherProposer
from raysr.records.reports import Ended
from raysr.sweep import events as ev
from tests.harness import experiment_from
from tests.safety.levels import GAN, PLAIN, psnr, result
from tests.sweeps.parts import LR
from tests.sweeps.test_state import Machine
from tests.sweeps.test_steering import request as steering

pytestmark = pytest.mark.usefixtures("shared_ray")
TUNE = {"scheduler": "none", "max_concurrent": 1, "space": {LR: {"loguniform": [0.01, 0.05]}}}


class Listed(tune.search.Searcher):
    def __init__(self, *rates):
        super().__init__()
        self.rates, self.heard = list(rates), []

    def set_search_properties(self, metric, mode, config, **spec):
        self._metric, self._mode = metric, mode
        return True

    def suggest(self, trial_id):
        return {LR: self.rates.pop(0)}

    def on_trial_complete(self, trial_id, result=None, error=False):
        self.heard.append(result and result["psnr"])


def test_a_continued_sweep_repeats_no_trial_of_a_seeded_searcher(tmp_path):
    for trials in (3, 5):
        experiment = experiment_from(tmp_path, PLAIN | {"tune": TUNE | {"trials": trials}}, "train.steps=2")
        raysr.build_tuner(experiment, search_alg=OptunaSearch(seed=0)).fit()
    assert len({trial["params"][LR] for trial in result(tmp_path / "runs/tiny")["trials"]}) == 5
    stored = tmp_path / "runs/tiny/experiment.yml"
    assert yaml.safe_load(stored.read_text())["tune"]["search"] == "external"
    with pytest.raises(raysr.InputError, match="external"):
        raysr.run(experiment.with_overrides(["tune.trials=6"]))
    with pytest.raises(raysr.InputError, match="Give `search_alg`"):
        raysr.run(raysr.load(stored, ["tune.trials=6"]))


@pytest.mark.parametrize(("values", "level"), [(PLAIN, 0.18), (GAN, 0.48)], ids=["best", "last"])
def test_a_searcher_hears_the_score_of_the_given_weights(tmp_path, values, level):
    searcher = Listed(0.03)
    experiment = experiment_from(tmp_path, values | {"tune": TUNE | {"trials": 2}}, "train.validate_every=6")
    raysr.build_tuner(experiment, search_alg=searcher).fit()
    assert searcher.heard == [psnr(level)]


def test_a_searcher_hears_no_score_of_young_weights(tmp_path):
    searcher, settings = Listed(0.02), TUNE | {"trials": 2, "scheduler": {"type": "asha", "grace": 4}}
    raysr.build_tuner(experiment_from(tmp_path, GAN | {"tune": settings}), search_alg=searcher).fit()
    assert result(tmp_path / "runs/tiny")["trials"][1]["steps"] == 4 and searcher.heard == [None]


@pytest.mark.parametrize("rate", [0.03, 0.09], ids=["inside", "outside"])
def test_a_searcher_learns_from_an_added_trial_that_lies_in_its_space(tmp_path, raysr_command, rate):
    def fit(trials):
        searcher = OptunaSearch(seed=0)
        experiment = experiment_from(tmp_path, PLAIN | {"tune": TUNE | {"trials": trials}}, "train.steps=2")
        assert len(raysr.build_tuner(experiment, search_alg=searcher).fit()) == trials + (trials > 1)
        return [trial.params[LR] for trial in searcher._ot_study.trials]

    fit(1)
    trust = [f"--trust={name}" for name in references_in(PLAIN)]
    raysr_command("trials", "add", tmp_path / "runs/tiny", f"{LR}={rate}", *trust)
    assert (rate in fit(2)) == (rate < 0.05)
    ended = result(tmp_path / "runs/tiny")
    assert ended["status"] == "finished" and [t["added"] for t in ended["trials"]] == [False, True, False]


def test_a_searcher_is_answered_once_for_a_trial_that_is_stopped_and_goes_on(tmp_path):
    machine = Machine(tmp_path, f"tune.space={{{LR}: {{uniform: [0.01, 0.05]}}}}")
    sweep, searcher = machine.sweep, Listed(0.03)
    sweep.proposer = SearcherProposer(searcher, sweep.record, sweep.tune, {})
    machine.send(ev.GroupReady(0), ev.Reported(0, Ended("finished")), ev.Release("t001"))
    machine.begin_next()
    machine.send(steering(stop=["t002"]), ev.Reported(0, Ended("interrupted")), ev.Release("t002"))
    machine.send(steering(add=[{LR: 0.03}]))
    machine.begin_next()
    machine.report(0, Ended("finished"))
    assert (machine.statuses, sweep.error, len(searcher.heard)) == (["finished"] * 2, None, 1)
