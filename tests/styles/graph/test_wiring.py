"""What is wrong with a graph is said when the file is read, at its key."""

import random
from contextlib import nullcontext

import pytest

import raysr
from raysr.config.gates import Gate
from raysr.errors import InputError
from raysr.styles.graph.flow import describe_flow
from raysr.styles.graph.plan import distinct_steps
from tests.harness import experiment_from, write_experiment
from tests.styles.graph.parts import GRAPH

INJECTORS, LOSSES = "steps.restore.injectors", "steps.restore.losses"
FROZEN = "generators.spare={type: compact, trainable: false}"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([f"{INJECTORS}.sr.in=claen"], "sr.in: no injector writes 'claen'. Did you mean 'clean'"),
        ([f"{INJECTORS}.noisy.in=sr"], f"noisy.in: 'sr' is read before {INJECTORS}.sr writes it"),
        ([f"{INJECTORS}.noisy.scale=sigma"], "noisy.scale: no injector writes 'sigma'"),
        ([f"{INJECTORS}.noisy.every=2"], "clean.in: at step 1 'noisy' is read here"),
        ([f"{INJECTORS}.noisy.before=6"], "clean.in: at step 7 'noisy' is read here"),
        (["steps.restore.every=2", "steps.judge.every=3"], "gan.fake: at step 3 'sr' is read here"),
        ([f"{INJECTORS}.noisy.only=eval"], "clean.in: 'noisy' is written only in evaluation"),
        ([f"{INJECTORS}.noisy.only=train"], "clean.in: evaluation at step 1 needs 'noisy'"),
        (["evaluate.key=ref"], "evaluate.key: is given by the data"),
        ([f"{INJECTORS}.x={{type: copy, in: lq, out: hq}}"], "'hq' is written twice: by the data"),
        (
            ["steps.judge.injectors={sr: {type: copy, in: hq, every: 5, only: train}}"],
            "step 5 'sr' is written twice",
        ),
        (["steps.judge.injectors={sr: {type: copy, in: lq, only: eval}}"], "has already written 'sr'"),
        ([f"{INJECTORS}.x={{type: copy, in: lq, only: eval}}"], "x: 'sr' never needs it"),
        ([f"{INJECTORS}.sr.generator=upscalr"], "sr.generator: no generator is called 'upscalr'. Did you"),
        ([f"{LOSSES}.gan.discriminator=upscaler"], "gan.discriminator: no discriminator is called"),
        (["steps.judge.trains=critik"], "judge.trains: no network is called 'critik'"),
        (["steps.restore.trains=upscaler"], "generators.denoiser: no step trains it"),
        (["generators.denoiser.trainable=false"], "restore.trains: 'denoiser' is frozen"),
        ([FROZEN], "generators.spare: nothing calls it"),
        ([FROZEN, "generators.spare.ema=0.9"], "spare.ema: a frozen network has nothing to average"),
        ([f"{INJECTORS}.clean.grad=false"], "restore.trains: no loss of this step reaches 'denoiser'"),
        (["steps.judge.trains=[critic, upscaler]"], "judge.trains: no loss of this step reaches 'upscaler'"),
        (["optimizers.critic.before=1"], "reaches 'critic' while its optimizer is active"),
        (
            [f"{LOSSES}.pixel={{type: l1, fake: hq, real: sr}}"],
            "pixel: at step 1 its gradient reaches nothing",
        ),
        (["steps.restore.trains=[denoiser, upscaler, critic]"], "would teach 'critic' to be fooled"),
        (["steps.judge.losses.gan.before=1"], "judge.losses.gan: it is never active"),
        (
            [f"{INJECTORS}.x={{type: copy, in: lq, before: 1}}", "steps.judge.requires=x"],
            "judge.requires: these keys are never all",
        ),
        (["optimizers.upscalr={lr: 1}"], "optimizers.upscalr: no step uses this optimizer"),
        (["steps.judge.trains={critic: slow}"], "`optimizers` has no 'slow'"),
        (["evaluate.key=rs"], "evaluate.key: no injector writes 'rs'"),
        (["pictures=[sr, nosy]"], "pictures: no injector writes 'nosy'. Did you mean 'noisy'"),
        (["extra_inputs=mask"], "extra_inputs: image folders give only"),
        ([f"{LOSSES}.gan={{type: hinge, fake: sr}}"], "say which side"),
        ([f"{LOSSES}.pixel={{type: l1}}"], "'l1' needs the key `fake`"),
        ([f"{LOSSES}.gan.fake=[sr, lq]"], "gan.real: the discriminator is called on both"),
        ([f"{LOSSES}.gan.objective=hing"], "unknown adversarial loss 'hing'"),
        ([f"{LOSSES}.gan.gradient_penalty=10"], "gan.gradient_penalty: unknown key"),
        ([f"{INJECTORS}.x={{type: interpolate, in: lq}}"], "x: give either `scale_factor` or `size`"),
        ([f"{INJECTORS}.x={{type: concatenate, in: lq}}"], "x.in: 'concatenate' reads two keys or more"),
        (
            [f"{INJECTORS}.x={{type: foreach, in: lq, subtype: {{type: generator, generator: g}}}}"],
            "called 'g'",
        ),
        ([f"{INJECTORS}.noisy.out=[a, b]"], "noisy.out: 'add_noise' gives one result"),
        ([f"{INJECTORS}.noisy.out=../a"], "cannot be a name in a graph"),
    ],
)
def test_bad_wiring_is_refused(tmp_path, overrides, message):
    with pytest.raises(InputError) as caught:
        experiment_from(tmp_path, GRAPH, *overrides)
    assert message in str(caught.value)


def test_the_refusal_has_the_file_and_line(tmp_path):
    file = write_experiment(tmp_path, GRAPH)
    lines = file.read_text().replace("in: clean", "in: cleen").splitlines()
    file.write_text("\n".join(lines))
    line = next(number for number, text in enumerate(lines, 1) if "cleen" in text)
    with pytest.raises(InputError, match=f"experiment.yml:{line}: {INJECTORS}.sr.in: "):
        raysr.load(file)


def test_gates_in_epochs_are_checked_once_an_epoch_has_a_length(tmp_path):
    experiment = experiment_from(tmp_path, GRAPH, f"{INJECTORS}.noisy.before=2 epochs")
    experiment.in_steps(4)
    with pytest.raises(InputError, match="at step 7 'noisy' is read here"):
        experiment.in_steps(3)


def test_distinct_steps_finds_every_combination_of_gates_that_a_full_scan_does():
    draw = random.Random(0)
    for _ in range(60):
        afters = [draw.randint(0, 40) for _ in range(4)]
        gates = [
            Gate(
                after=after, before=draw.choice([None, after + draw.randint(7, 40)]), every=draw.randint(1, 7)
            )
            for after in afters
        ]
        first = {}
        for step in range(1, 520):
            first.setdefault(tuple(gate.is_open(step) for gate in gates), step)
        assert set(first.values()) <= set(distinct_steps(gates))


def test_the_data_flow_is_printed_with_its_gates(tmp_path):
    stand_in = "steps.restore.injectors.noisy={type: copy, in: lq, before: 4}"
    later = "steps.restore.injectors.clean={type: greyscale, in: lq, out: noisy, after: 5}"
    chain = (
        f"{INJECTORS}.sr={{type: generator, generator: denoiser, in: noisy, out: clean}}",
        f"{INJECTORS}.last={{type: generator, generator: upscaler, in: clean, out: sr}}",
    )
    config = experiment_from(tmp_path, GRAPH, stand_in, later, *chain, "optimizers.critic.every=2").config
    tail = ["  clean = denoiser(noisy)", "  sr = upscaler(clean)"]
    assert list(describe_flow(config.layout, 8)) == [
        "the state begins with lq, hq, ref",
        "step restore trains denoiser, upscaler:",
        "  noisy = copy(lq) [until 4]",
        "  noisy = greyscale(lq) [from 5]",
        *tail,
        "  loss pixel: 1 x mse(sr, hq)",
        "  loss gan: 1 x generator_gan(sr, hq) by critic [from 3]",
        "step judge [from 2] trains critic [every 2]:",
        "  loss gan: 1 x discriminator_gan(sr, hq) by critic",
        *["evaluation of sr:", "  noisy = copy(lq)", *tail],
        *["evaluation of sr from step 5:", "  noisy = greyscale(lq)", *tail],
    ]


@pytest.mark.parametrize(
    ("resize", "extra", "refused"),
    [
        ("in: sr, mode: bicubic", (), True),
        ("in: sr, mode: area", (), True),
        ("in: sr, mode: bilinear", (), False),
        ("in: noisy, mode: bicubic", (f"{LOSSES}.small={{type: mse, fake: clean, real: small}}",), False),
        ("in: sr, mode: bicubic", (f"{LOSSES}.small=null", "pictures=[small]"), False),
        ("in: sr, mode: bicubic", ("resources.gpus_per_worker=0",), False),
    ],
)
def test_deterministic_refuses_only_a_resize_whose_gradient_cannot_repeat(tmp_path, resize, extra, refused):
    settings = (
        f"{INJECTORS}.small={{type: interpolate, size: 8, {resize}}}",
        f"{LOSSES}.small={{type: mse, fake: small, real: lq}}",
        *extra,
    )
    experiment_from(tmp_path, GRAPH, *settings)
    with pytest.raises(InputError, match=r"small: the gradient.*bilinear") if refused else nullcontext():
        experiment_from(tmp_path, GRAPH, *settings, "train.deterministic=true")
