"""Workers and interruptions change speed, not what is learned."""

import random
from unittest import mock

import pytest

from raysr.experiment import Experiment
from raysr.training.loop import take_step
from raysr.training.reports import Started, Validated
from raysr.training.updater import Updater
from tests.harness import assert_same_weights, experiment_from, on_ranks, train
from tests.styles.metric.parts import COLLECTORS, HERE, TINY, built, folder_data

# Batch statistics depend on the split, and unlike Adam, plain SGD shows a gradient of the wrong size.
SPLITTABLE = (
    "trunk.freeze=batchnorm",
    "optimizers.trunk={type: sgd, lr: 0.05}",
    "optimizers.embedder={type: sgd, lr: 0.05}",
)


def gradients_of_each_step(files):
    found, apply = {}, Updater._apply
    for case, (document, folder) in files.items():
        style, batches = built(Experiment(document, folder))
        parameters = {
            f"{name}/{key}": parameter
            for name, network in style.components.networks.items()
            for key, parameter in network.named_parameters()
            if parameter.requires_grad
        }

        def recording(updater, step, active, case=case, parameters=parameters):
            found.update({f"{case}/{step}/{key}": value.grad.clone() for key, value in parameters.items()})
            return apply(updater, step, active)

        with mock.patch.object(Updater, "_apply", recording):
            for step in (1, 2):
                take_step(style, step, batches)
    return found


@pytest.mark.slow
def test_two_workers_get_the_gradients_of_one_process_on_the_joint_batch(tmp_path):
    def files(workers):
        experiments = {
            f"{name} x{accumulate}": experiment_from(
                tmp_path,
                TINY,
                *keys,
                *SPLITTABLE,
                f"train.accumulate={accumulate}",
                f"resources.workers={workers}",
            )
            for name, keys in COLLECTORS.items()
            for accumulate in (1, 2)
        }
        return {case: (experiment.document, experiment.folder) for case, experiment in experiments.items()}

    alone = gradients_of_each_step(files(1))
    first, second = on_ranks(2, gradients_of_each_step, files(2))
    assert_same_weights(first, second)
    assert_same_weights(first, alone, atol=1e-5)
    assert alone["proxy x1/1/collectors.columns/proxies"].abs().max() > 1e-2
    for name in COLLECTORS:
        assert min(alone[f"{name} x2/2/{part}/0.weight"].abs().max() for part in ("trunk", "embedder")) > 1e-3


@pytest.mark.parametrize("collector", COLLECTORS)
def test_an_interrupted_run_equals_an_unbroken_one(tmp_path, collector):
    step = random.Random(collector).randint(1, 7)
    settings = (*folder_data(tmp_path), *COLLECTORS[collector], f"trunk={{type: '{HERE}:DropoutTrunk'}}")
    settings += ("train.ema=0.9", "train.accumulate=2", "train.loaders=1")
    settings += ("optimizers.trunk={lr: 0.01, after: 2, schedule: {type: plateau, every: 2, patience: 0}}",)
    unbroken = train(experiment_from(tmp_path / "unbroken", TINY, *settings))
    experiment = experiment_from(tmp_path / "broken", TINY, *settings)
    first, second = train(experiment, interrupt_at=step), train(experiment)
    assert (first.status, second.status, second.of(Started)[0].step) == ("interrupted", "finished", step)
    assert_same_weights(second.weights(), unbroken.weights())
    assert first.of(Validated) + second.of(Validated) == unbroken.of(Validated)


def every_collector():
    """One experiment whose losses use them all."""
    return (
        "collectors={proxies: proxy, bank: {type: memory_bank, size: 18}, fitted: global_proxy}",
        "collectors.queue={type: moco, size: 18, momentum: 0.8}",
        "losses.a={type: proxy_anchor, collector: proxies, weight: 0.1}",
        "losses.b={type: contrastive, collector: bank}",
        "losses.c={type: proxy, collector: fitted, gamma: 2}",
        "losses.d={type: cross_entropy, collector: queue, temperature: 0.5}",
        "train.ema=0.9",
        "train.accumulate=2",
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fitted", "tolerance"),
    # The global proxies are fitted by Adam, which near its goal turns rounding into steps of its rate, 1e-3.
    [(("collectors.fitted=null", "losses.c=null"), 1e-5), ((), 2e-3)],
)
def test_a_run_saved_on_two_workers_continues_on_one(tmp_path, fitted, tolerance):
    settings = (*folder_data(tmp_path), *every_collector(), *SPLITTABLE, *fitted)
    unbroken = train(experiment_from(tmp_path / "unbroken", TINY, *settings))
    train(experiment_from(tmp_path / "moved", TINY, *settings, "resources.workers=2"), interrupt_at=5)
    moved = train(experiment_from(tmp_path / "moved", TINY, *settings))
    assert moved.of(Started)[0].step == 5
    assert_same_weights(moved.weights(), unbroken.weights(), atol=tolerance)


@pytest.mark.slow
def test_two_workers_with_batch_norms_of_their_own_resume_exactly(tmp_path):
    settings = (*every_collector(), "resources.workers=2", "train.validate_every=8")
    unbroken = train(experiment_from(tmp_path / "unbroken", TINY, *settings))
    experiment = experiment_from(tmp_path / "broken", TINY, *settings)
    train(experiment, interrupt_at=5)
    assert_same_weights(train(experiment).weights(), unbroken.weights())


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_follows_fp32_closely_but_not_exactly(tmp_path, precision, device):
    full, mixed = (
        train(
            experiment_from(tmp_path / name, TINY, *every_collector(), f"train.precision={name}"),
            device=device,
        )
        for name in ("fp32", precision)
    )
    for key in (f"loss/{name}" for name in ("main", *"abcd")):
        assert mixed.logged(key)[1] != full.logged(key)[1]
        assert mixed.logged(key)[1] == pytest.approx(full.logged(key)[1], rel=0.03)
    assert mixed.logged("train/skipped_updates")[8] < 7  # fp16 skips some while it finds its scale
    assert all(tensor.isfinite().all() for tensor in mixed.weights().values())
