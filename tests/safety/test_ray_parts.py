"""A searcher of Ray's: what it is told, and a sweep that continues with one."""

import pytest
import yaml
from ray import tune
from ray.tune.search.optuna import OptunaSearch

import raysr
from tests.harness import experiment_from
from tests.safety.levels import GAN, PLAIN, psnr, result
from tests.sweeps.parts import LR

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
