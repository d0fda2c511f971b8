"""The `sr` style on clips: training, scores, and the commands that take them."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import raysr
from raysr.data.images.codec import to_float
from raysr.data.images.resize import shrink_pixels
from raysr.errors import InputError
from raysr.storage.paths import StoredPath
from raysr.weights.files import Weights
from tests.clip_parts import panning, write_frames, write_video
from tests.gpu.pretend import on_pretend_gpu
from tests.harness import assert_same_weights, experiment_from, train, write_experiment

_FORMS = {
    "Middle": {"frames": 3, "gives_all": False},
    "AllOfAWindow": {"frames": 3, "gives_all": True},
    "Recurrent": {"frames": None, "gives_all": False},
}
_LENGTHS = {"long": 6, "short": 3}


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("footage")
    write_frames(folder / "train/a", panning(0, 6))
    write_video(folder / "train/b.mkv", panning(1, 6))
    for seed, (name, count) in enumerate(_LENGTHS.items(), 2):
        write_frames(folder / "val" / name, panning(seed, count))
    write_video(folder / "test.mkv", panning(4, 4))
    return folder


def values(footage, network="Middle", **train_keys):
    return {
        "scale": 2,
        "data": {
            "train": {"hr": str(footage / "train"), "frames": 3, "patch": 32} | train_keys,
            "val": {"clips": {"hr": str(footage / "val")}},
        },
        "generator": {"type": f"tests.clip_parts:{network}"},
        "losses": {"pixel": {"type": "l1"}},
        "scoring": {"channel": "rgb", "border": 0},
        "train": {"steps": 4, "batch_size": 2, "validate_every": 2},
    }


def _by_hand(network, name, frames):
    """A clip's PSNR and flicker."""
    lr = torch.stack([to_float(shrink_pixels(each, 2)) for each in frames])
    if name == "Recurrent":
        outputs = network(lr[None])[0]
    else:
        last = len(frames) - 1
        windows = [[2, 0, 1], *([n - 1, n, n + 1] for n in range(1, last)), [last - 1, last, last - 2]]
        outputs = network(lr[torch.tensor(windows)])
        outputs = outputs[:, 1] if name == "AllOfAWindow" else outputs
    errors = outputs.clamp(0, 1).mul(255).round().movedim(1, -1).double().numpy() - np.array(frames)
    psnr = np.mean([10 * np.log10(255**2 / np.mean(each**2)) for each in errors])
    return psnr, np.mean([np.sqrt(np.mean(each**2)) for each in np.diff(errors, axis=0)])


@pytest.mark.parametrize("name", _FORMS)
def test_a_network_of_ones_own_is_scored_as_the_papers_do(tmp_path, footage, name):
    outcome = train(experiment_from(tmp_path, values(footage, name)))
    file, trust = str(outcome.folder / "last.safetensors"), f"tests.clip_parts:{name}"
    assert Weights.read(StoredPath(file)).card.values["clips"] == _FORMS[name]
    network = raysr.load_model(file, trust=trust)
    clips = [panning(seed, count) for seed, count in enumerate(_LENGTHS.values(), 2)]
    psnr, flicker = np.mean([_by_hand(network, name, frames) for frames in clips], axis=0)
    assert outcome.scores("clips/psnr")[4] == pytest.approx(psnr, abs=1e-3)
    assert outcome.scores("clips/flicker")[4] == pytest.approx(flicker, abs=1e-3)
    report = raysr.evaluate(file, hr=footage / "val", trust=trust)
    assert (report["psnr"], report["flicker"]) == pytest.approx((psnr, flicker), abs=1e-3)
    assert (list(report["per_image"]), report["frames"]) == (list(_LENGTHS), 9)


@pytest.mark.parametrize("name", ["Middle", "Recurrent"])
def test_a_gan_on_degraded_clips_resumes_exactly(tmp_path, footage, name):
    degradation = [{"type": "gaussian_noise"}, {"type": "video"}]
    file = values(footage, name, degradation=degradation, photos="builtin:photos/val", reverse=True)
    file["data"]["augment"] = {"mixup": 0.3, "resizemix": 0.3, "cutblur": 0.3}
    file["data"]["val"]["clips"]["degradation"] = degradation
    file["discriminator"] = {"type": "unet", "num_feat": 4}
    file["losses"] |= {"gan": {"type": "relativistic", "sharpen": True}, "ldl": {"type": "ldl"}}
    file["train"]["ema"] = 0.9
    whole = train(experiment_from(tmp_path / "whole", file))
    stopped = experiment_from(tmp_path / "stopped", file)
    train(stopped, interrupt_at=1)
    resumed = train(stopped)
    assert_same_weights(whole.weights(), resumed.weights())
    assert whole.scores("clips/flicker") == resumed.scores("clips/flicker")


@pytest.mark.slow
def test_two_workers_learn_and_score_what_one_does(tmp_path, footage):
    one = train(experiment_from(tmp_path / "one", values(footage)))
    two = train(experiment_from(tmp_path / "two", values(footage), "resources.workers=2", "train.loaders=1"))
    assert_same_weights(one.weights(), two.weights(), atol=1e-5)
    assert one.scores("clips/flicker") == pytest.approx(two.scores("clips/flicker"), abs=1e-2)


def test_bicubic_gives_basicsrs_scores(shared, raysr_command):
    options = ("--scale", 4, "--border", 0, "--clips", "--json")
    report = json.loads(raysr_command("eval", "bicubic", "--hr", shared / "data/video/vid4", *options).out)
    rows = report["per_image"] | {"mean_of_clips": report}
    for name, wanted in json.loads((shared / "reference/video/bicubic_scores.json").read_text()).items():
        assert rows[name]["psnr"] == pytest.approx(wanted["psnr"], abs=1e-3)
        assert rows[name]["ssim"] == pytest.approx(wanted["ssim"], abs=1e-4)


def test_flat_frames_count_in_no_mean(tmp_path):
    frames = panning(0, 5)
    write_frames(tmp_path / "inner/a", frames[1:4])
    write_frames(tmp_path / "faded/a", [np.zeros_like(frames[0]), *frames[1:4]])
    inner, faded = (
        raysr.evaluate("bicubic", hr=tmp_path / each, scale=2, clips=True) for each in ("inner", "faded")
    )
    assert faded["per_image"] == inner["per_image"]


def test_a_sweep_with_a_test_set_and_the_commands_around_it(tmp_path, footage, raysr_command):
    file = values(footage) | {"generator": {"type": "lightvsr", "num_feat": 4, "num_conv": 1}, "name": "run"}
    file["data"]["val"] |= {
        "middles": {"hr": str(footage / "val"), "middle_only": True},
        "moving": {"photos": str(footage / "val/short"), "frames": 3},
        "wild": {"lr": str(footage / "val/short")},
    }
    file["data"]["test"] = {"film": {"hr": str(footage / "test.mkv"), "skip_ends": 1}}
    file["train"] |= {"save_outputs": True, "metric": "flicker"}
    path = write_experiment(tmp_path, file | {"tune": {"space": {"data.train.frames": {"grid": [1, 3]}}}})
    raysr_command("preview", path, "-o", "preview.png")
    assert Image.open(tmp_path / "preview.png").width > 3 * 32
    raysr_command("check", path)
    raysr_command("tune", path, "--local")
    trials = json.loads((tmp_path / "runs/run/result.json").read_text())["trials"]
    assert any({"film/psnr", "film/flicker"} <= trial["test"].keys() for trial in trials)
    assert len(list((tmp_path / "runs/run/t001").glob("**/*4/clips/long/*.png"))) == 6
    reports = {each["set"]: each for each in json.loads(raysr_command("eval", "runs/run", "--json").out)}
    assert reports["film"]["frames"] == reports["middles"]["frames"] == 2
    assert "flicker" not in reports["middles"]
    models = ("runs/run/t001", "runs/run/t002", "bicubic")
    table = raysr_command("compare", *models, "--set", footage / "val", "--size", "16x16", "-o", "page.html")
    assert "FLICKER" in table.out.upper() and "long" in (tmp_path / "page.html").read_text()


def test_a_network_of_images_trains_on_single_frames_and_is_scored_on_clips(tmp_path, footage):
    file = values(footage, frames=1) | {"generator": {"type": "compact", "num_feat": 4, "num_conv": 1}}
    outcome = train(experiment_from(tmp_path, file))
    report = raysr.evaluate(str(outcome.folder / "last.safetensors"), hr=footage / "val", clips=True)
    assert report["flicker"] == pytest.approx(outcome.scores("clips/flicker")[4], abs=1e-4)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["generator={type: compact}"], r"must turn \[1, 3, 3, 16, 16\] into .* Choose a network of clips"),
        (["generator={type: lightvsr, num_frame: 5}"], "takes 5 frames, and `data.train` gives 3"),
        (["data.train.mirror=true"], "is for a network that gives every frame"),
        (["data.val.clips.hr=FOOTAGE/train/b.mkv", "data.train.hr=FOOTAGE/train/b.mkv"], "shares 6 image"),
        (["data.val.clips.clips=false"], "can only be true"),
        (["data.val.clips.frames=3"], "A clip is scored whole"),
        (["data.train.exclude=[11]"], "in quotes"),
        (["data.train.motion=2"], "`photos`, which is not set"),
        (
            ["generator={type: lightvsr}", "data.train.frames=null", "data.train.hr=FOOTAGE/train/a"],
            "takes clips",
        ),
    ],
)
def test_mistakes_are_refused(tmp_path, footage, overrides, message):
    overrides = [each.replace("FOOTAGE", str(footage)) for each in overrides]
    with pytest.raises(InputError, match=message):
        train(experiment_from(tmp_path, values(footage), *overrides))


@pytest.mark.parametrize("name", _FORMS)
def test_an_output_that_is_nothing_like_its_clip_is_warned_of(tmp_path, footage, raysr_command, name):
    file = values(footage, name)
    file["train"]["steps"] = 2
    for rate, warnings in ((1e-4, 0), (10.0, 1)):
        outcome = train(experiment_from(tmp_path / str(warnings), file, f"optimizers.generator.lr={rate}"))
        model = (outcome.folder / "last.safetensors", "--trust", f"tests.clip_parts:{name}")
        scored = raysr_command("eval", *model, "--hr", footage / "val")
        enlarged = raysr_command("upscale", *model, footage / "val/short", f"out{warnings}")
        assert [each.err.count("nothing like") for each in (scored, enlarged)] == [warnings] * 2


def test_a_figure_says_that_its_scores_are_of_clips(footage, raysr_command, monkeypatch):
    from matplotlib.figure import Figure

    notes = []
    monkeypatch.setattr(Figure, "text", lambda figure, x, y, text, **style: notes.append(text))
    raysr_command("compare", "bicubic", "--scale", 2, "--set", footage / "test.mkv", "-o", "figure.png")
    assert notes == ["scores are of the whole clip"]


def test_a_video_file_is_a_set_of_clips_by_itself(footage):
    assert raysr.evaluate("bicubic", hr=footage / "test.mkv", scale=2)["frames"] == 4


def test_a_mirrored_clip_gives_the_mean_of_both_ways(tmp_path, footage):
    file = values(footage, "Recurrent", mirror=True)
    file["data"]["val"]["clips"] = {"hr": str(footage / "val/short"), "mirror": True, "middle_only": True}
    outcome = train(experiment_from(tmp_path, file))
    network = raysr.load_model(str(outcome.folder / "last.safetensors"), trust="tests.clip_parts:Recurrent")
    frames = panning(3, 3)
    outputs = network(torch.stack([to_float(shrink_pixels(each, 2)) for each in frames + frames[::-1]])[None])
    error = outputs[0, [1, 4]].mean(0).clamp(0, 1).mul(255).round() - 255 * to_float(frames[1])
    assert outcome.scores("clips/psnr")[4] == pytest.approx(
        10 * np.log10(255**2 / error.square().mean().item()), abs=1e-3
    )


def _train_on_gpu(folder, file):
    return train(experiment_from(folder, file), device="cuda").scores("clips/flicker")


@pytest.mark.slow
@pytest.mark.parametrize("degradation", [None, [{"type": "gaussian_noise"}, {"type": "video", "prob": 0.7}]])
def test_clips_keep_the_rules_of_a_gpu(tmp_path, footage, degradation):
    file = values(footage, "Recurrent", degradation=degradation)
    file["train"] |= {"steps": 2, "loaders": 0}
    assert on_pretend_gpu(_train_on_gpu, tmp_path, file)[2] > 0
