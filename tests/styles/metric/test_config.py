"""Wrong wiring is refused when the file is read, and wrong data or parts before the first step."""

from pathlib import Path

import pytest

import raysr
from raysr.errors import InputError
from raysr.launch.check import check_experiment
from tests.harness import experiment_from
from tests.styles.metric.parts import COLLECTORS, HERE, TINY, built, folder_data, write_classes

ROOT = Path(__file__).parents[3]
BANK = ("collectors.bank=memory_bank", "losses.main.collector=bank")
MOCO = COLLECTORS["moco"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["losses.main=null"], "losses: needs at least one loss"),
        ([*BANK, "losses.main.collector=bnak"], "losses.main.collector: .*Did you mean 'bank'"),
        (["losses.main.selector=hard"], "losses.main.selector: `selectors` has no entry 'hard'"),
        (["collectors.spare=proxy"], "collectors.spare: no loss uses it"),
        (["selectors.spare=hard"], "selectors.spare: no loss uses it"),
        (["losses.main.type=arcface"], "losses.main.collector: arcface compares with class proxies"),
        ([*BANK, "losses.main.type=ArcFaceLoss"], "collector: ArcFaceLoss works on the batch alone"),
        (["selectors.s=hard", "losses.main={type: PNPLoss, selector: s}"], "PNPLoss takes no selector"),
        ([*MOCO, "selectors.s=BatchHardMiner", "losses.main.selector=s"], "selector: .*pick by class"),
        ([*BANK, "collectors.bank={type: memory_bank, size: 7}"], "bank.size: .*at least 8"),
        ([*MOCO, "data.train={images: x}"], "collectors.columns: it compares two views"),
        (["collectors.p={type: proxy, regularize: 1}"], "p.regularize: .*`centers: 2`"),
        (["collectors.p={type: proxy, num_classes: 3}"], "p.num_classes: is filled in"),
        ([f"collectors.p={HERE}:FirstPairs"], "p.type: must be a subclass"),
        (["selectors.s={type: distance_weighted, lower_cutoff: 1.5}"], "lower_cutoff: must be below"),
        (["losses.main.type=SupCon"], "Did you mean 'SupConLoss'"),
        (["losses.main={type: CosFaceLoss, scal: 3}"], "main.scal: .*Did you mean 'scale'"),
        (
            ["losses.main={type: SupConLoss, distance: Lp}"],
            "main.distance: 'Lp' is no such class.*LpDistance",
        ),
        (["losses.main={type: SupConLoss, reducer: {type: ThresholdReducer, lo: 0}}"], "reducer.lo: .*'low'"),
        (["losses.main={type: SupConLoss, reducer: {low: 0}}"], "main.reducer: needs a `type`"),
        (["losses.main={type: MultiSimilarityLoss, reducer: LpDistance}"], "reducer: .*no such class"),
        (["losses.main={type: ArcFaceLoss, distance: LpDistance}"], "refuses.*CosineSimilarity"),
        (["losses.main={type: ArcFaceLoss, weight_init_func: x}"], "weight_init_func: is a Python object"),
        (["data.train={images: x, classes: 0-99}"], "train.classes: classes are counted from 1"),
        (["data.train={images: x, classes: 100}"], "train.classes: expected a first and a last"),
        (["data.val.own={images: x, gallery: y}"], "own.images: a set has `images`, or else"),
        (["data.val.new={query: x}"], "new.gallery: "),
        (["data.size=8x4"], r"data.size: .*\[height, width\]"),
        (["data.size=[8, 4]", "data.resize=9"], r"data.resize: must be \[height, width\]"),
        (["data.size=[8, 4]", "data.resize=[9, 3]"], "data.resize: must be at least"),
        ([f"data.sampler={HERE}:FirstPairs"], "data.sampler: `data.train.per_class` makes the batches too"),
        (["optimizers.trnk.lr=1"], "optimizers.trnk: .*Did you mean 'trunk'"),
        ([*BANK, "optimizers.bank.lr=1"], "optimizers.bank: collectors.bank has nothing to learn"),
        (["trunk.freeze=all", "optimizers.trunk.lr=1"], "optimizers.trunk: trunk has nothing to learn"),
        (["trunk.freeze=all", "embedder={type: identity}"], "no part has anything to learn"),
        (["losses.trunk=margin"], "losses.trunk: trunk learns too"),
        (["data.train.per_class=3"], "train.batch_size: .*multiple of 3"),
        (["data.train.per_class=1"], "per_class: .*without positive pairs"),
        (["data.train.per_class=8"], "per_class: .*without negative pairs"),
        (["data.train={images: x, per_epoch: max}"], "per_epoch: .*Add `per_class"),
        (["data.train.per_epoch=most"], "per_epoch: expected a number of images"),
        (["data.resize=7"], "data.resize: must be at least"),
        (["scoring.metrics=[recall@1]"], "scoring.metrics.0: .*Did you mean 'recall_at_1'"),
    ],
)
def test_a_wrong_file_is_refused_when_it_is_read(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        experiment_from(tmp_path, TINY, *overrides)


def test_a_wiring_error_has_its_file_and_line(tmp_path):
    with pytest.raises(InputError) as caught:
        experiment_from(tmp_path, TINY | {"losses": {"main": {"type": "circle", "collector": "bank"}}})
    line = (tmp_path / "experiment.yml").read_text().splitlines().index("    collector: bank") + 1
    assert f"experiment.yml:{line}: losses.main.collector" in str(caught.value)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            [f"trunk={{type: '{HERE}:DropoutTrunk', flatten: false}}"],
            "trunk: it must give one vector per image",
        ),
        ([f"losses.main={HERE}:FirstPairs", "optimizers.main.lr=1"], "losses.main has nothing to learn"),
        (["data.size=9"], r"data.train: Blots\[0\] has shape \[1, 8, 8\]"),
        (["data.train.white=255"], r"data.train: .*Return images in \[0, 1\]"),
        (["data.train.count=4"], "data.train: there is only one class"),
        (["data.val.own.count=4"], "data.val.own: there is only one class"),
    ],
)
def test_wrong_parts_and_data_are_refused_before_training(tmp_path, overrides, message):
    experiment = experiment_from(tmp_path, TINY, *overrides)
    with pytest.raises(InputError, match=message):
        built(experiment)


def test_validating_on_trained_classes_draws_a_warning(tmp_path, caplog):
    experiment = experiment_from(tmp_path, TINY, *folder_data(tmp_path))
    built(experiment)
    assert not caplog.text
    write_classes(tmp_path / "val", "b", seed=2)
    built(experiment)
    assert "1 class(es) with the name of a training class (b)" in caplog.text


def test_batches_with_hardly_any_positive_pair_draw_a_warning(tmp_path, caplog):
    built(experiment_from(tmp_path, TINY, "data.train.per_class=false"))
    assert "finds only 0.88 of its class" in caplog.text  # 7 others x 3 / 24


def test_check_knows_that_a_loss_sees_every_workers_samples(tmp_path):
    list(check_experiment(experiment_from(tmp_path, TINY, "resources.workers=4")))
    with pytest.raises(InputError, match="micro-batch of 2 without negative pairs"):
        list(check_experiment(experiment_from(tmp_path, TINY, "train.accumulate=4")))


def test_the_wiring_is_described(tmp_path):
    style, _ = built(experiment_from(tmp_path, TINY, *COLLECTORS["batch"], "optimizers.trunk.after=1 epoch"))
    text = "\n".join(style.describe())
    assert "trunk (conv) -> 64 features -> embedder (mlp) -> 6 values" in text
    assert "collector columns (batch) -> selector pick (distance_weighted) -> loss main (margin) x 1" in text
    assert "trunk learns by adam at 0.0002, constant, from step 4" in text
    assert "losses.main learns by" in text


@pytest.mark.parametrize(
    "file", ["experiments/metric.yml", "experiments/recipes/proxy_anchor_sop.yml", "benchmarks/omniglot.yml"]
)
def test_the_shipped_files_load_for_two_workers(file):
    assert raysr.load(ROOT / file, ["resources.workers=2"]).config.style == "metric"
