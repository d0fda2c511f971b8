"""Collectors on two workers, and in mixed precision."""

from unittest import mock

import pytest

from raysr.experiment.load import Experiment
from raysr.records.reports import Started
from raysr.training.loop import take_step
from raysr.training.updater import Updater
from tests.harness import assert_same_weights, experiment_from, on_ranks, train
from tests.styles.metric.parts import COLLECTORS, EVERY_COLLECTOR, SPLITTABLE, TINY, built, folder_data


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


@pytest.mark.slow
def test_global_proxies_fitted_on_two_workers_continue_on_one(tmp_path):
    settings = (*folder_data(tmp_path), *EVERY_COLLECTOR, *SPLITTABLE)
    unbroken = train(experiment_from(tmp_path / "unbroken", TINY, *settings))
    train(experiment_from(tmp_path / "moved", TINY, *settings, "resources.workers=2"), interrupt_at=5)
    moved = train(experiment_from(tmp_path / "moved", TINY, *settings))
    assert moved.of(Started)[0].step == 5
    # They are fitted by Adam, which near its goal turns rounding into steps of its rate, 1e-3.
    assert_same_weights(moved.weights(), unbroken.weights(), atol=2e-3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_follows_fp32_closely_but_not_exactly(tmp_path, precision, device):
    full, mixed = (
        train(
            experiment_from(
                tmp_path / name, TINY, *EVERY_COLLECTOR, f"train.precision={name}", f"train.steps={steps}"
            ),
            device=device,
        )
        for name, steps in (("fp32", 1), (precision, 8))
    )
    for key in (f"loss/{name}" for name in ("main", *"abcd")):
        assert mixed.logged(key)[1] != full.logged(key)[1]
        assert mixed.logged(key)[1] == pytest.approx(full.logged(key)[1], rel=0.03)
    assert mixed.logged("train/skipped_updates")[8] < 7  # fp16 skips some while it finds its scale
    assert all(tensor.isfinite().all() for tensor in mixed.weights().values())
