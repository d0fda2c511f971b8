"""What every style promises: interruptions, workers and accumulation change speed and not what is learned,
and the model that it saves loads again. A new style needs one entry in `EXAMPLES`.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
import torch

from raysr.models.load import load_model
from raysr.records.history import read_history
from raysr.records.reports import Logged, Pictured, Started, Validated
from raysr.styles.catalog import STYLES
from raysr.training.checkpoint.checkpointer import Checkpointer
from raysr.training.checkpoint.restorer import Restorer
from raysr.training.device.world import World
from raysr.training.interface.scores import as_scores, scoring
from raysr.training.setup import TrialSetup
from tests import parts as sr
from tests.harness import assert_same_weights, experiment_from, train
from tests.styles.burst import parts as burst
from tests.styles.generative import parts as generative
from tests.styles.graph import parts as graph
from tests.styles.metric import parts as metric
from tests.styles.toy import FLOW

WORKERS, ACCUMULATE = "resources.workers=2", "train.accumulate=2"


@dataclass
class Example:
    """A tiny experiment of one style. Its tuples are overrides, as on the command line."""

    values: dict
    """It must validate twice, and have a step between the two validations."""
    stateful: tuple
    """Everything that draws random numbers or keeps state, such as dropout, batch norm and Adam."""
    splittable: tuple
    """No batch statistics, and plain SGD, which unlike Adam shows a gradient of the wrong size."""
    inputs: tuple
    """Arguments for the saved model."""
    variants: dict = field(default_factory=dict)
    """More experiments that must resume exactly. Each is added to `stateful`."""
    splits: tuple = ((WORKERS,), (ACCUMULATE,), (WORKERS, ACCUMULATE))
    tolerance: float = 1e-5
    """Of the weights, when a batch is split."""
    trust: tuple = ()
    """The user's classes that the saved model names."""
    write_data: Callable = lambda folder: ()
    """Writes the data files into a folder, and gives the overrides that name them."""


def images(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


NOISY_UPSCALER = "{type: 'tests.parts:Upscaler', dropout: 0.2, norm: true}"
EXAMPLES = {
    "sr": Example(
        sr.TINY,
        stateful=(*sr.ADVERSARIAL, f"generator={NOISY_UPSCALER}", "train.log_every=3"),
        variants={"fp16": ("train.precision=fp16",), "muon": ("optimizers.discriminator=muon",)},
        splittable=(*sr.ADVERSARIAL, *sr.SGD),
        tolerance=1e-6,
        inputs=(images(2, 3, 5, 7),),
    ),
    "graph": Example(
        graph.GRAPH,
        stateful=(
            *graph.EVERYTHING,
            f"generators.upscaler={NOISY_UPSCALER}",
            "optimizers.upscaler.type=adam",
        ),
        splittable=graph.EVERYTHING,
        tolerance=1e-6,
        inputs=(images(2, 3, 5, 7),),
    ),
    "generative": Example(
        generative.TINY,
        stateful=(generative.PENALTY, *generative.SMALL_DATA),
        splittable=(
            generative.PENALTY,
            *generative.SMALL_DATA,
            generative.WITHOUT_BATCH_NORM,
            *generative.SGD,
        ),
        inputs=(images(2, 4), torch.tensor([0, 2])),
        trust=(f"{generative.HERE}:Painter",),
    ),
    "burst": Example(burst.TINY, stateful=(), splittable=(burst.SGD,), inputs=(images(2, 3, 4, 8, 8),)),
    "metric": Example(
        metric.TINY,
        write_data=metric.folder_data,
        stateful=(
            *metric.EVERY_COLLECTOR,
            "collectors.proxies={type: proxy, centers: 2, regularize: 0.2}",
            "collectors.fitted={type: global_proxy, centers: 2}",
            "selectors={drawn: distance_weighted, hardest: hard}",
            "losses.main={type: margin, selector: drawn}",
            "losses.b={type: triplet, collector: bank, selector: hardest}",
            f"trunk={{type: '{metric.HERE}:DropoutTrunk'}}",
            "optimizers.trunk={lr: 0.01, after: 2, schedule: {type: plateau, every: 2, patience: 0}}",
        ),
        splittable=(*metric.EVERY_COLLECTOR, *metric.SPLITTABLE, "collectors.fitted=null", "losses.c=null"),
        splits=((WORKERS,),),  # samples are compared within a micro-batch, so accumulation changes the loss
        inputs=(images(2, 1, 8, 8),),
    ),
    "own": Example(
        FLOW,
        stateful=(),
        splittable=("optimizer={type: sgd, lr: 0.1}",),
        tolerance=1e-6,
        inputs=(images(2, 1, 8, 8), torch.tensor([0, 2])),
        trust=(FLOW["style"],),
    ),
}


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    """Makes an experiment from a style's example."""
    data = {style: example.write_data(tmp_path_factory.mktemp(style)) for style, example in EXAMPLES.items()}
    return lambda style, folder, *overrides: experiment_from(
        folder, EXAMPLES[style].values, *data[style], *overrides
    )


@pytest.fixture(scope="module")
def whole(experiment, tmp_path_factory):
    """Gives a style's splittable experiment and its unbroken run in one process, which is trained once."""

    @functools.cache
    def run(style):
        unsplit = experiment(style, tmp_path_factory.mktemp(style), *EXAMPLES[style].splittable)
        return unsplit, train(unsplit)

    return run


def marks(overrides):
    return [pytest.mark.slow] if WORKERS in overrides else []


def losses(*outcomes):
    return {
        (report.step, key): value
        for outcome in outcomes
        for report in outcome.of(Logged)
        for key, value in report.values.items()
        if key.startswith("loss")
    }


def scores(*outcomes):
    reports = [report for outcome in outcomes for report in outcome.of(Validated)]
    return {(report.step, key): value for report in reports for key, value in report.scores.items()}


def stored_logs(outcome):
    logs = [report for report in read_history(outcome.folder) if isinstance(report, Logged)]
    return [
        ((log.step, key), value)
        for log in logs
        for key, value in log.values.items()
        if not key.startswith(("speed/", "system/"))
    ]


def pictures(outcome):
    files = (outcome.folder / "pictures").local.rglob("*.png")
    return {(file.parent.name, file.name): file.read_bytes() for file in files}


def built(experiment, folder):
    return TrialSetup.load(experiment, World(torch.device("cpu")), folder).build()


def test_every_style_has_an_example():
    assert {example.values.get("style", "sr") for example in EXAMPLES.values()} == {*STYLES, FLOW["style"]}


@pytest.mark.parametrize(
    ("style", "variant"),
    [
        pytest.param(style, overrides, id=f"{style}-{name}", marks=marks(overrides))
        for style, example in EXAMPLES.items()
        for name, overrides in (
            {"alone": (), "workers": (WORKERS, "train.loaders=1")} | example.variants
        ).items()
    ],
)
def test_an_interrupted_run_equals_an_unbroken_one(experiment, tmp_path, style, variant):
    settings = (*EXAMPLES[style].stateful, ACCUMULATE, *variant)
    unbroken = train(experiment(style, tmp_path / "unbroken", *settings))
    broken = experiment(style, tmp_path / "broken", *settings)
    validation = broken.config.train.validate_every
    # An interrupt at a validation step cuts the validation short, so the next run owes it and its pictures.
    stops = [validation - 1 if WORKERS in variant else validation, validation + 1]
    pieces = []
    for step in stops:
        pieces.append(train(broken, interrupt_at=step))
        assert (pieces[-1].status, pieces[-1].checkpoint()["progress"]["step"]) == ("interrupted", step)
    last = train(broken)
    pieces.append(last)

    assert last.status == "finished"
    assert [piece.of(Started)[0].step for piece in pieces] == [0, *stops]
    assert any(key.startswith("averages/") for key in unbroken.weights())
    assert_same_weights(last.weights(), unbroken.weights())
    assert last.of(Started)[0].baseline == unbroken.of(Started)[0].baseline
    for kind in (Validated, Pictured):
        assert [report for piece in pieces for report in piece.of(kind)] == unbroken.of(kind) != []
    assert pictures(last) == pictures(unbroken)
    for (key, value), expected in zip(stored_logs(last), stored_logs(unbroken), strict=True):
        assert (key, value) == (expected[0], pytest.approx(expected[1], rel=1e-9, nan_ok=True))


@pytest.mark.parametrize(
    ("style", "split"),
    [
        pytest.param(style, split, id="-".join((style, *split)), marks=marks(split))
        for style, example in EXAMPLES.items()
        for split in example.splits
    ],
)
def test_a_split_batch_learns_what_a_whole_one_does_and_continues_whole(
    experiment, whole, tmp_path, monkeypatch, style, split
):
    example, (unsplit, expected) = EXAMPLES[style], whole(style)
    if WORKERS in split:  # they must compute their shares of baselines and features themselves
        monkeypatch.setenv("RAYSR_CACHE", str(tmp_path / "cache"))
    step = unsplit.config.train.total_steps - 1
    first = train(experiment(style, tmp_path, *example.splittable, *split), interrupt_at=step)
    second = train(experiment(style, tmp_path, *example.splittable))

    assert (first.of(Started)[0].workers, second.of(Started)[0].step) == (1 + (WORKERS in split), step)
    assert_same_weights(second.weights(), expected.weights(), atol=example.tolerance)
    assert losses(first, second) == pytest.approx(losses(expected), rel=1e-5, abs=example.tolerance)
    assert scores(first, second) == pytest.approx(scores(expected), rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("style", EXAMPLES)
def test_every_trained_network_moves_far_beyond_the_tolerance(whole, style):
    """Or the comparisons above would show nothing."""
    unsplit, outcome = whole(style)
    weights = outcome.weights()
    for name, network in built(unsplit, outcome.folder).components.networks.items():
        trained = [(key, value) for key, value in network.named_parameters() if value.requires_grad]
        moves = [(weights[f"networks/{name}/{key}"] - value).abs().max() for key, value in trained]
        assert not moves or max(moves) > 100 * EXAMPLES[style].tolerance, name


@pytest.mark.parametrize("style", EXAMPLES)
def test_the_saved_model_and_the_checkpoint_both_give_what_was_scored(whole, style):
    example, (unsplit, outcome) = EXAMPLES[style], whole(style)
    restored = built(unsplit, outcome.folder)
    step = Restorer(Checkpointer(restored)).restore(None).step
    loaded = load_model(str(outcome.folder / "last.safetensors"), example.trust)
    assert (loaded.card.style, step) == (unsplit.config.style, unsplit.config.train.total_steps)
    with scoring(restored):
        scored = as_scores(restored, "evaluate", restored.evaluate(step, brief=False))
        assert scored == outcome.of(Validated)[-1].scores
        torch.testing.assert_close(
            loaded.module.cpu()(*example.inputs), restored.saved_model()[0](*example.inputs)
        )


@pytest.mark.parametrize("style", STYLES)
def test_a_built_in_style_is_one_that_a_user_could_have_written(experiment, whole, tmp_path, style):
    """Named as `module:Class`, it passes the checks of a user's style and trains to the same weights."""
    settings = (*EXAMPLES[style].splittable, f"style={STYLES[style]}")
    layout = whole(style)[1].of(Started)[0].memory_format
    outcome = train(experiment(style, tmp_path, *settings, f"train.memory_format={layout}"))
    assert_same_weights(outcome.weights(), whole(style)[1].weights())


@pytest.mark.parametrize("style", EXAMPLES)
def test_a_trials_folder_loads_as_its_best_step(whole, style):
    unsplit, outcome = whole(style)
    score = unsplit.config.deciding_score()
    by_step = outcome.scores(score)
    best = {"max": max, "min": min}[unsplit.config.directions()[score]](by_step.values())
    card = load_model(str(outcome.folder), EXAMPLES[style].trust).card
    assert card.scores[score] == by_step[card.step] == best
