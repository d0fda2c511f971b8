import pytest
import spandrel
import torch
from pydantic import ValidationError

from raysr.errors import InputError
from raysr.metrics.fidelity import Protocol, psnr
from raysr.models.load import load_model
from raysr.networks.catalog import GeneratorConfig
from raysr.networks.generators.masks import KeepsMasks, MaskCache
from tests.commands.processes import run
from tests.harness import experiment_from, train
from tests.networks.small import FAMILIES, FURTHER, PUBLISHED, OddPairs, small_network, smooth_image, supplied

ODD = {"type": "tests.networks.small:OddPairs"}
EXPERIMENT = {
    "scale": 2,
    "data": {"train": ODD, "val": {"odd": ODD | {"count": 2}}},
    "losses": {"pixel": {"type": "l1"}},
    # Unlike Adam, plain SGD shows a gradient of the wrong size.
    "optimizers": {"generator": {"type": "sgd", "lr": 0.01}},
    "train": {"steps": 2, "batch_size": 4, "ema": 0.5},
}


def experiment(folder, name, *overrides):
    values = EXPERIMENT | {"name": name, "generator": {"type": name, **PUBLISHED[name]}}
    return experiment_from(folder / name, values, *overrides)


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_it_trains_on_two_workers_validates_on_an_odd_size_and_reloads(tmp_path, name):
    has_batch_norm = name.startswith("dat")  # which needs two samples, and sees only a worker's share
    batch = f"train.batch_size={4 if has_batch_norm else 2}"
    outcome = train(experiment(tmp_path / "two", name, batch, "resources.workers=2"))
    assert outcome.status == "finished"
    weights = outcome.weights()
    trained = [key.removeprefix("networks") for key in weights if key.startswith("networks")]
    assert any(not torch.equal(weights[f"networks{key}"], weights[f"averages{key}"]) for key in trained)

    network = load_model(str(outcome.folder / "last.safetensors")).module.cpu()
    pairs = [OddPairs()[index] for index in range(2)]
    scores = [psnr(network(pair["lr"][None])[0], pair["hr"], Protocol(border=2)) for pair in pairs]
    assert sum(scores) / 2 == pytest.approx(outcome.scores("odd/psnr")[2], abs=2e-3)

    if not has_batch_norm:
        alone = train(experiment(tmp_path, name, batch))
        torch.testing.assert_close(weights, alone.weights(), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("size", [(19, 21), (32, 16), (3, 5)])
@pytest.mark.parametrize("name", FAMILIES)
def test_it_gives_what_spandrel_gives_and_leaves_its_input_alone(name, size):
    network, image = small_network(name)[0], smooth_image(*size)
    before = image.clone()
    output = network(image)
    assert torch.equal(image, before)
    theirs = spandrel.ModelLoader().load_from_state_dict(network.state_dict())
    torch.testing.assert_close(output.clamp(0, 1), theirs(image), atol=1e-5, rtol=0)


# Millions of parameters at x4, to the digits that the authors give.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "millions"),
    [
        ("swinir", "11.9"),
        ("swinir_s", "0.9"),
        ("swinir_l", "28.0"),
        ("hat", "20.8"),
        ("hat_s", "9.6"),
        ("hat_l", "40.8"),
        ("dat", "14.80"),
        ("dat_s", "11.21"),
        ("dat_light", "0.573"),
        ("rcan", "15.6"),
        ("realplksr", "7.39"),
        ("safmn", "0.240"),
        ("safmn_l", "5.6"),
        ("omnisr", "0.8"),
    ],
)
def test_the_defaults_are_the_published_sizes(name, millions):
    count = sum(parameter.numel() for parameter in GeneratorConfig(type=name).create().parameters())
    assert f"{count / 1e6:.{len(millions.partition('.')[2])}f}" == millions


def test_span_runs_its_published_size_and_saves_what_it_runs():
    network = GeneratorConfig(type="span").create()
    state = network.state_dict()
    used = [value for key, value in state.items() if ".sk." not in key and ".conv." not in key]
    assert sum(value.numel() for value in used) // 1000 == 426
    image = torch.rand(1, 3, 6, 6)
    folded = torch.conv2d(image, state["conv_1.eval_conv.weight"], state["conv_1.eval_conv.bias"], padding=1)
    torch.testing.assert_close(folded, network.conv_1.train()(image))


@pytest.mark.parametrize(("name", "key"), [("swinir", "use_checkpoint"), ("hat", "use_checkpoint")])
def test_checkpointing_keeps_less_and_gives_the_same_gradients(name, key):
    kept, gradients = {}, {}
    for on in (False, True):
        network, sizes = small_network(name, **{key: on})[0].train().requires_grad_(), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t, s=sizes: s.append(t.numel()) or t, lambda t: t
        ):
            loss = network(smooth_image(16, 16)).square().mean()
        kept[on], gradients[on] = sum(sizes), torch.autograd.grad(loss, network.conv_first.weight)
    assert kept[True] < kept[False] * 0.8
    torch.testing.assert_close(gradients[True], gradients[False])


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("swinir", {}),
        ("hat", {}),
        ("dat", {}),
        ("omnisr", {}),
        ("mosr_t", {}),
        ("swin2sr_s", {}),
        ("rcan", {"norm": False}),
        ("span", {"norm": False}),
    ],
)
def test_scale_and_channels_are_filled_in(name, changes):
    network = small_network(name, 3, 1, **changes)[0]
    assert network(torch.rand(1, 1, 7, 9)).shape == (1, 1, 21, 27)


@pytest.mark.parametrize(
    ("name", "changes", "style", "message"),
    [
        ("swinir", {"depths": [2, 2]}, {}, "num_heads: needs one count"),
        ("swinir", {"num_heads": [3]}, {}, "num_heads: each count must divide"),
        ("swinir", {"img_size": 60}, {}, "img_size: must be a multiple"),
        ("swinir_l", {}, {"scale": 3}, "upsampler: .* cannot enlarge 3 times"),
        ("hat", {"squeeze_factor": 30}, {}, "squeeze_factor: would leave none"),
        ("dat", {"num_heads": [1]}, {}, "num_heads: must be even"),
        ("rcan", {"res_scale": 0.1}, {}, "res_scale: .* does not scale"),
        ("rcan", {}, {"scale": 5}, "cannot enlarge 5 times"),
        ("rcan", {}, {"channels": 1}, "norm: subtracts an RGB mean"),
        ("safmn", {}, {"channels": 1}, "only RGB"),
        ("plksr_tiny", {}, {"channels": 1}, "plksr takes only RGB"),
        ("grl_t", {"num_heads_stripe": [3]}, {}, "num_heads_stripe: each count must divide"),
        ("realcugan", {}, {"scale": 1}, "enlarges 2, 3 or 4 times"),
        ("realcugan", {"fast": True}, {}, "fast: needs `scale: 2` and `pro: false`"),
        ("spandrel", {"architecture": "os.system"}, {}, "spandrel has no network"),
    ],
)
def test_arguments_that_cannot_work_are_refused(name, changes, style, message):
    with pytest.raises(InputError, match=message):
        GeneratorConfig(type=name, **(PUBLISHED | FURTHER)[name] | changes).create(**supplied(**style))


def test_a_misspelt_argument_is_refused_when_the_file_is_read():
    with pytest.raises(ValidationError, match="Did you mean 'embed_dim'"):
        GeneratorConfig(type="hat_s", embed_dims=8)
    with pytest.raises(ValidationError, match="'gps', 'ps' or 'dys'"):
        GeneratorConfig(type="mosr_t", upsampler="nearest")


def test_cropping_does_not_hide_a_wrong_scale():
    network = GeneratorConfig(type="spandrel", **PUBLISHED["spandrel"]).create(**supplied(1))
    with pytest.raises(InputError, match="does not enlarge 1 times"):
        network(torch.rand(1, 3, 8, 8))


def test_dat_says_why_it_cannot_train_on_one_sample(tmp_path):
    with pytest.raises(InputError, match="two samples or more"):
        train(experiment(tmp_path, "dat", "train.accumulate=4"))


@pytest.mark.slow
def test_reading_a_section_does_not_import_spandrel(tmp_path):
    code = "from raysr.networks.catalog import GeneratorConfig as G; G(type='hat').describe(); import sys; "
    run(tmp_path, launcher=("-c", code + "assert 'spandrel' not in sys.modules"))


@pytest.mark.parametrize("name", ["swinir", "hat", "dat", "atd", "drct", "grl_t", "rgt_s", "swin2sr_s"])
def test_kept_masks_give_what_new_ones_do(name, monkeypatch):
    network, asked = small_network(name, **{"depth": [6]} if name == "rgt_s" else {})[0], []
    images = [smooth_image(*size) for size in ((32, 80), (32, 80), (80, 32))]
    outputs = [network(image) for image in images]

    def anew(_, block, method, *arguments, **options):
        asked.append(method)
        return getattr(super(KeepsMasks, block), method)(*arguments, **options)

    monkeypatch.setattr(MaskCache, "fetch", anew)
    torch.testing.assert_close(outputs, [network(image) for image in images], atol=0, rtol=0)
    assert asked
