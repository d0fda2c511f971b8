import copy

import pytest
import torch
from torch.nn import functional as F

from raysr.training.interface.scores import scoring
from raysr.training.loop import take_step
from tests.harness import assert_same_weights
from tests.styles.generative.parts import HERE, PENALTY, build


def bce(logits, target):
    return F.binary_cross_entropy(logits.sigmoid(), torch.full_like(logits, target))


OBJECTIVES = {
    "gan": (lambda r, f: bce(r, 1) + bce(f, 0), lambda f: bce(f, 1)),
    "ns": (lambda r, f: bce(r, 1) + bce(f, 0), lambda f: -(f.sigmoid() + 1e-8).log().mean()),
    "hinge": (lambda r, f: (1 - r).relu().mean() + (1 + f).relu().mean(), lambda f: -f.mean()),
    "wasserstein": (lambda r, f: f.mean() - r.mean(), lambda f: -f.mean()),
}


def descend(network, loss, rate):
    parameters = list(network.parameters())
    with torch.no_grad():
        for parameter, gradient in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
            parameter -= rate * gradient


@pytest.mark.parametrize("loss", OBJECTIVES)
def test_three_steps_equal_a_loop_written_by_hand(tmp_path, loss):
    style, batches = build(
        tmp_path,
        f"losses.adversarial.type={loss}",
        PENALTY,
        "train.ema_warmup=false",
        "optimizers.generator={type: sgd, lr: 0.1, schedule: linear}",
        "optimizers.discriminator={type: sgd, lr: 0.01, schedule: linear}",
    )
    data = style.training_data(style.config)
    g, d = copy.deepcopy(style.generator), copy.deepcopy(style.discriminator)
    average = {key: value.detach().clone() for key, value in g.named_parameters()}
    for_discriminator, for_generator = OBJECTIVES[loss]
    for done in range(3):
        decay = 1 - done / 4
        for first in (8 * done, 8 * done + 4):
            batch = data.batch(range(first, first + 4))
            real, fake_label = batch["image"] * 2 - 1, batch["discriminator_label"]
            fake = g(batch["discriminator_noise"], fake_label).detach()
            total = for_discriminator(d(real, batch["label"]), d(fake, fake_label))
            mix = batch["mix"].view(-1, 1, 1, 1)
            between = (mix * real + (1 - mix) * fake).requires_grad_()
            (slope,) = torch.autograd.grad(d(between, batch["label"]).sum(), between, create_graph=True)
            descend(d, total + 10 * ((slope.flatten(1).norm(dim=1) - 1) ** 2).mean(), 0.01 * decay)
        label = batch["generator_label"]
        descend(g, for_generator(d(g(batch["generator_noise"], label), label)), 0.1 * decay)
        average = {key: (average[key] + value.detach()) / 2 for key, value in g.named_parameters()}
        take_step(style, done + 1, batches)
        assert style.components.meter.take()["gradient_norm/generator"] > 0.01
    assert_same_weights(style.generator.state_dict(), g.state_dict(), atol=1e-5)
    assert_same_weights(style.discriminator.state_dict(), d.state_dict(), atol=1e-5)
    assert_same_weights(dict(style.components.scored("generator").named_parameters()), average, atol=1e-5)


def test_n_dis_draws_that_many_distinct_batches_and_fresh_noise_for_every_update(tmp_path):
    style, batches = build(tmp_path, "n_dis=5")
    judged, noises = [], []
    style.discriminator.register_forward_pre_hook(lambda _, inputs: judged.append(inputs[0].detach()))
    style.generator.register_forward_pre_hook(lambda _, inputs: noises.append(inputs[0]))
    take_step(style, 1, batches)
    assert (len(judged), len(noises), batches.position) == (11, 6, 20)
    assert len(torch.cat(judged[:10:2]).unique(dim=0)) == 20
    assert len(torch.cat(noises).unique(dim=0)) == 24
    assert style.components.steps_per_epoch == 70 / 20


def parameters(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


def test_an_update_changes_only_the_network_it_trains_and_gates_count_steps(tmp_path):
    style, batches = build(tmp_path, "optimizers.discriminator.before=1", "optimizers.generator.after=2")
    changed = []
    for step in (1, 2):
        before = {name: parameters(network) for name, network in style.components.networks.items()}
        take_step(style, step, batches)
        networks = style.components.networks.items()
        changed.append([name for name, network in networks if not parameters(network).equal(before[name])])
    assert changed == [["discriminator"], ["generator"]]
    assert batches.position == 16


def test_gated_and_own_losses_are_logged_under_their_names(tmp_path):
    own = f"losses.own={{type: '{HERE}:Brightness'}}"
    style, batches = build(
        tmp_path, "losses.adversarial.type=relativistic", own, PENALTY, "losses.penalty.every=2"
    )
    logged = []
    for step in (1, 2):
        take_step(style, step, batches)
        logged.append({key.removeprefix("loss/") for key in style.components.meter.take() if "loss/" in key})
    assert logged[0] == {"adversarial", "own", "discriminator/real", "discriminator/fake"}
    assert logged[1] == logged[0] | {"penalty"}


@pytest.mark.parametrize("ema", [0, 0.5])
def test_sampling_changes_neither_batch_norm_statistics_nor_the_training_random_stream(tmp_path, ema):
    (watched, batches), (alone, same_batches) = (build(tmp_path, f"train.ema={ema}") for _ in range(2))
    for step in (1, 2):
        take_step(alone, step, same_batches)
        take_step(watched, step, batches)
        random_state = torch.get_rng_state()
        with scoring(watched):
            watched.baseline(), watched.evaluate(step), watched.pictures(step)
        assert torch.get_rng_state().equal(random_state)
    assert all(module.training for module in watched.generator.modules())
    assert watched.generator.b3.num_batches_tracked == 6
    for part in ("networks", "averages"):
        assert_same_weights(watched.components.state_dict()[part], alone.components.state_dict()[part])


def test_the_fixed_grid_keeps_its_noise_and_the_fresh_one_does_not(tmp_path):
    style, _ = build(tmp_path)
    labels = []
    style.components.scored("generator").register_forward_pre_hook(
        lambda _, inputs: labels.extend(inputs[1].tolist())
    )
    with scoring(style):
        first, second = style.pictures(1), style.pictures(2)
    assert first["fixed"].equal(second["fixed"])
    assert not first["fresh"].equal(second["fresh"])
    assert labels[:64] == [index % 3 for index in range(64)]
    assert first["fixed"].shape == (1, 8 * 34 + 2, 8 * 34 + 2)
    stretching, _ = build(tmp_path, "scoring.stretch=true")
    with scoring(stretching):
        assert first["fixed"].max() < stretching.pictures(1)["fixed"].max() == 1
