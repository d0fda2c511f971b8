"""What a graph does while it trains, and what it leaves behind."""

import statistics
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.nn import functional

import raysr
from raysr.errors import InputError
from raysr.launch.check import check_experiment
from raysr.metrics.fidelity import Protocol, psnr
from raysr.models.load import load_model
from tests.harness import assert_same_weights, experiment_from, train, write_experiment
from tests.parts import Gradients
from tests.styles.graph.parts import GRAPH, OWN, style_and_stepper

HOOKED = f"generators.denoiser={{type: '{OWN}:Hooked'}}"
FROZEN = ("generators.denoiser.trainable=false", "steps.restore.trains=upscaler", "optimizers.denoiser=null")


def networks_changed_by_step(experiment, steps):
    style, take = style_and_stepper(experiment)

    def snapshot():
        return {
            name: torch.cat([tensor.flatten() for tensor in network.state_dict().values()])
            for name, network in style.networks.items()
        }

    changed = []
    for step in range(1, steps + 1):
        before = snapshot()
        take(step)
        changed.append({name for name, after in snapshot().items() if not torch.equal(after, before[name])})
    return changed


def test_a_step_changes_only_the_networks_that_it_trains(tmp_path):
    # The critic's step runs both generators itself, and the generators' step runs the critic.
    overrides = (
        "steps.restore.every=2",
        "steps.restore.losses.gan.after=1",
        "steps.judge.every=3",
        "steps.judge.injectors={a: {type: generator, generator: denoiser, in: lq}}",
        "steps.judge.injectors.b={type: generator, generator: upscaler, in: a}",
        "steps.judge.losses.gan.fake=b",
        "optimizers.denoiser.before=3",
    )
    assert networks_changed_by_step(experiment_from(tmp_path, GRAPH, *overrides), 6) == [
        set(),
        {"denoiser", "upscaler"},
        {"critic"},
        {"upscaler"},
        set(),
        {"upscaler", "critic"},
    ]


def test_a_step_waits_for_what_it_requires(tmp_path):
    experiment = experiment_from(tmp_path, GRAPH, "steps.restore.every=2", "steps.judge.requires=sr")
    assert ["critic" in changed for changed in networks_changed_by_step(experiment, 4)] == [False, True] * 2


def test_outputs_pass_to_later_steps_detached(tmp_path):
    """The later step trains the denoiser too, and has a loss on what the denoiser gave earlier."""
    later = (
        "steps.later={trains: {denoiser: fast, upscaler: fast}}",
        "optimizers.fast={type: sgd, lr: 1}",
        "optimizers.denoiser.after=2",
        "steps.later.injectors={b: {type: generator, generator: upscaler, in: clean}}",
        "steps.later.injectors.a={type: generator, generator: denoiser, in: lq}",
        "steps.later.losses={pixel: {type: mse, fake: b}, idle: {type: mse, fake: a, real: lq, after: 2}}",
    )
    assert networks_changed_by_step(experiment_from(tmp_path, GRAPH, *later), 1) == [{"upscaler"}]


def test_a_frozen_network_keeps_its_statistics_and_lets_gradients_through(tmp_path):
    overrides = (
        "generators.upscaler={type: 'tests.parts:Upscaler', norm: true, trainable: false, min_loaded: 0}",
        "steps.restore.trains=denoiser",
        "optimizers.upscaler=null",
    )
    assert networks_changed_by_step(experiment_from(tmp_path, GRAPH, *overrides), 1) == [{"denoiser"}]


def test_min_loss_rests_a_loss_while_the_mean_of_its_last_ten_values_is_lower(tmp_path):
    overrides = ("steps.judge.after=1", "steps.judge.losses.gan.min_loss=0.5")
    outcome = train(experiment_from(tmp_path, GRAPH, *overrides))
    values = list(outcome.logged("loss_detail/judge/gan/unweighted").values())
    trained = [step for step in range(1, 9) if sum(values[: step - 1]) / 10 >= 0.5]
    assert list(outcome.logged("loss/judge/gan")) == trained == [5, 6, 7, 8]
    changed = networks_changed_by_step(experiment_from(tmp_path, GRAPH, *overrides), 5)
    assert ["critic" in names for names in changed] == [False] * 4 + [True]


@pytest.fixture(scope="module")
def hooked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hooked")
    kernel = torch.randn(64, 3, 3, 3, generator=torch.Generator().manual_seed(0))
    save_file({"0.weight": kernel, "0.bias": torch.zeros(64)}, folder / "vgg.safetensors")
    overrides = (
        HOOKED,
        "metrics.feature_distance="
        f"{{type: feature_distance, layers: {{conv1_1: 1}}, weights: {folder / 'vgg.safetensors'}}}",
        f"steps.restore.losses.smooth={{type: '{OWN}:Roughness', fake: sr, real: [], weight: 0.25}}",
        "generators.upscaler.ema=0",
        "discriminators.critic.ema=0.9",
    )
    return train(experiment_from(folder, GRAPH, *overrides)), kernel


def test_hooks_logs_and_averages(hooked):
    outcome, _ = hooked
    assert outcome.logged("debug/denoiser/offset") == pytest.approx(
        {step: step / 100 for step in range(1, 9)}
    )
    weights = outcome.weights()
    assert weights["networks/denoiser/fixed"] == 1 != weights["networks/denoiser/gain"]
    assert set(outcome.checkpoint()["components"]["averages"]) == {"denoiser", "critic"}
    terms = [outcome.logged(f"loss/restore/{name}")[8] for name in ("pixel", "gan", "smooth")]
    assert outcome.logged("loss_total/restore")[8] == pytest.approx(sum(terms))
    assert outcome.logged("loss_detail/restore/smooth/unweighted")[8] == pytest.approx(terms[2] * 4)


def test_the_saved_model_gives_the_scores_of_the_run(hooked):
    outcome, kernel = hooked
    model = load_model(str(outcome.folder / "last.safetensors"), trust=[f"{OWN}:Hooked"])
    module = model.module.cpu()
    assert (model.card.values["scale"], model.card.values["channels"]) == (2, 3)
    assert list(model.card.values["networks"]) == ["denoiser", "upscaler"]
    pairs = [(module(item["lr"][None]), item["hr"]) for item in map(Gradients().__getitem__, range(3))]
    score = statistics.fmean(psnr(output[0], hr, Protocol().for_scale(2)) for output, hr in pairs)
    assert outcome.scores("own/psnr")[8] == pytest.approx(score, abs=1e-6)
    std = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
    distances = [
        functional.conv2d((out.clamp(0, 1) - hr) / std, kernel, padding=1).abs().mean() for out, hr in pairs
    ]
    assert outcome.scores("own/feature_distance")[8] == pytest.approx(np.mean(distances), rel=1e-4)


def test_a_frozen_network_starts_from_one_network_of_an_earlier_graph(tmp_path, hooked):
    earlier, _ = hooked
    start = (HOOKED, f"generators.denoiser.weights={earlier.folder / 'last.safetensors'}", *FROZEN)
    style, take = style_and_stepper(experiment_from(tmp_path, GRAPH, *start))
    take(1)
    assert_same_weights(style.networks["denoiser"].gain.data, earlier.weights()["averages/denoiser/gain"])
    with pytest.raises(InputError, match="has no entry 'critic'"):
        style_and_stepper(experiment_from(tmp_path, GRAPH, *start, "generators.denoiser.weights_key=critic"))


def test_any_key_is_pictured_as_it_was_written_with_every_micro_batch(tmp_path):
    overrides = (
        HOOKED,  # which changes its input in place
        f"data.train={{type: '{OWN}:Masked'}}",
        "extra_inputs=mask",
        "steps.restore.injectors.noisy={type: constant, in: lq, value: 0.4}",
        "steps.restore.injectors.rare={type: copy, in: lq, every: 8}",
        "pictures=[noisy, ref, mask, rare]",
        "train.accumulate=2",
    )
    folder = (train(experiment_from(tmp_path, GRAPH, *overrides)).folder / "pictures").local
    for key, level, side in (("noisy", 102, 8), ("ref", 64, 16), ("mask", 191, 8)):
        pixels = np.array(Image.open(folder / f"state-{key}/step-000000004.png"))
        assert (pixels == level).sum() == 4 * 3 * side**2, key
    assert [file.name for file in (folder / "state-rare").iterdir()] == ["step-000000008.png"]


def test_steps_that_take_turns_are_evaluated_in_turn(tmp_path):
    overrides = (
        "steps.restore.before=4",
        "steps.judge.before=4",
        "steps.direct={trains: upscaler, after: 5, losses: {pixel: {type: l1, fake: sr}}}",
        "steps.direct.injectors={sr: {type: generator, generator: upscaler, in: lq}}",
    )
    style, take = style_and_stepper(experiment_from(tmp_path, GRAPH, *overrides))
    for step, networks in ((4, ["denoiser", "upscaler"]), (5, ["upscaler"])):
        take(step)
        assert list(style.saved_model()[1]["networks"]) == networks
    assert set(style.components.rates(5)) == {"denoiser", "critic", "restore/upscaler", "direct/upscaler"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["evaluate.key=clean"], "evaluate.key: from LR of shape"),
        (["steps.restore.losses.pixel.real=lq"], "losses.pixel: a loss got an output of shape"),
        ([f"data.train={{type: '{OWN}:Masked'}}", "extra_inputs=masks"], "Did you mean 'mask'"),
        (
            [
                "steps.judge.injectors={n: {type: scheduled_scalar, schedule: {type: fixed, weight: 1}}}",
                "pictures=n",
            ],
            "pictures: 'n' has shape",
        ),
    ],
)
def test_shapes_are_tried_before_training(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        list(check_experiment(experiment_from(tmp_path, GRAPH, *overrides)))


def test_the_example_passes_its_check(tmp_path):
    file = Path(__file__).parents[3] / "experiments/graph.yml"
    lines = list(check_experiment(raysr.load(file, [f"output={tmp_path}", "tracking=false"])))
    assert "  clean = denoiser(noisy)" in lines


@pytest.mark.parametrize(
    ("section", "key"),
    [
        ("{type: cosine, fake: sr}", "losses.hue"),
        ("{type: geometric, generator: upscaler, in: lq, criterion: cosine}", "losses.hue.criterion"),
    ],
)
def test_a_bare_cosine_is_refused_with_the_step_that_mends_it(raysr_command, tmp_path, section, key):
    file, loss = write_experiment(tmp_path, GRAPH), f"steps.restore.losses.hue={section}"
    said = raysr_command("check", file, loss, status=2).err
    assert f"{key}:" in said and "Add `clamp: false`" in said
    raysr_command("check", file, loss, f"steps.restore.{key}.clamp=false")
