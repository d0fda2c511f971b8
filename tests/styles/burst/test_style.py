import json

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

from raysr.cli import main
from raysr.errors import InputError
from raysr.records.reports import Pictured, Started
from raysr.styles.burst.data.layouts import read_planes
from raysr.training.device.world import World
from raysr.training.options import TrialOptions
from raysr.training.rehearsal import rehearse
from raysr.training.setup import TrialSetup
from tests.harness import assert_same_weights, experiment_from, train
from tests.styles.burst.parts import SGD, TINY, write_burstsr, write_synthetic_burst

PARTS = "tests.styles.burst.parts"
ONE_STEP = ("train.steps=1", "train.batch_size=2")


def run(folder, *overrides, **options):
    return train(experiment_from(folder, TINY, *overrides), **options)


def set_up(folder, *overrides):
    experiment = experiment_from(folder, TINY, *overrides)
    return TrialSetup.load(experiment, World(torch.device("cpu")), experiment.run_folder)


def evaluate(capsys, *arguments):
    with pytest.raises(SystemExit) as ending:
        main(["eval", *map(str, arguments), "--json"])
    printed = capsys.readouterr()
    return printed.err if ending.value.code == 2 else json.loads(printed.out)


@pytest.fixture(scope="module")
def in_fp32(tmp_path_factory):
    return run(tmp_path_factory.mktemp("fp32"), SGD, "train.steps=2")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_follows_fp32_closely_but_not_exactly(tmp_path, in_fp32, precision, device):
    mixed = run(tmp_path, SGD, "train.steps=2", f"train.precision={precision}", device=device)
    ours, full = (outcome.logged("loss/pixel")[2] for outcome in (mixed, in_fp32))
    assert ours != full
    assert ours == pytest.approx(full, rel=0.02)


@pytest.mark.gpu
def test_a_deterministic_run_repeats_on_a_gpu(tmp_path):
    first, second = (run(tmp_path / name, "train.deterministic=true", device="cuda") for name in "ab")
    assert_same_weights(first.weights(), second.weights())


@pytest.mark.slow
def test_a_short_run_beats_the_baseline_and_one_frame(tmp_path):
    settings = ("train.steps=60", "train.validate_every=60", "generator.num_feat=16", "losses.pixel.type=l1")
    settings += ("optimizers.generator.lr=3e-3", "data.val.photos.patch=128")
    many, one = (run(tmp_path / str(frames), *settings, f"data.frames={frames}") for frames in (6, 1))
    assert many.of(Started)[0].baseline == one.of(Started)[0].baseline
    assert many.scores("photos/psnr")[60] > many.of(Started)[0].baseline["photos/psnr"] + 2
    assert many.scores("photos/psnr")[60] > one.scores("photos/psnr")[60] + 1


def test_every_epoch_runs_and_times_are_logged(tmp_path):
    schedule = "optimizers.generator.schedule={type: multistep, milestones: [1 epoch]}"
    outcome = run(tmp_path, "train.steps=null", "train.epochs=2", "train.batch_size=11", schedule)
    assert outcome.logged("lr/generator") == {1: 1e-3, 2: 5e-4}  # there are 11 photographs
    assert outcome.logged("speed/data_seconds_per_step").keys() == {1, 2}
    assert outcome.logged("speed/model_seconds_per_step").keys() == {1, 2}


def test_losses_are_weighted_gated_and_named(tmp_path):
    losses = (
        "losses.smooth={type: charbonnier}",
        "losses.given={type: charbonnier, eps: 1e-6, weight: 2}",
        "losses.structure={type: ms_ssim, scales: 2}",
        f"losses.own={{type: '{PARTS}:constant_loss', weight: 0.5, after: 2}}",
    )
    outcome = run(tmp_path, *losses, "train.steps=2")
    assert outcome.logged("loss/own") == {2: 1.5}
    assert outcome.logged("loss/given")[1] == 2 * outcome.logged("loss/smooth")[1]
    assert 0 < outcome.logged("loss/structure")[1] < 0.5


def test_a_red_patch_stays_red_in_previews_and_saved_outputs(tmp_path):
    (tmp_path / "red").mkdir()
    Image.new("RGB", (40, 40), (220, 30, 30)).save(tmp_path / "red/patch.png")
    settings = (f"data.val.photos.hr={tmp_path / 'red'}", "train.save_outputs=true", "train.validate_every=1")
    outcome = run(tmp_path, *settings, "train.steps=2")
    files = [report.files["photos"] for report in outcome.of(Pictured)]
    assert len(set(files)) == 2
    sheet = np.asarray(Image.open(outcome.folder.local / files[0]))
    saved = outcome.folder.local / "validation/step-000000002/photos"
    panels = [sheet[-32:, left : left + 32] for left in (0, 36, 72)]
    for panel in (*panels, np.asarray(Image.open(saved / "patch.png"))):
        assert np.median(panel, axis=(0, 1)) == pytest.approx([220, 30, 30], abs=15)
    assert np.abs(panels[2].astype(int) - [220, 30, 30]).max() == 0
    linear = read_planes(saved / "patch.linear.png", 3).mean(dim=(1, 2)) / 2**14
    truth = set_up(tmp_path, *settings).build().validators["photos"].load(0).hr
    torch.testing.assert_close(linear, truth.mean(dim=(1, 2)), atol=0.01, rtol=0)


def test_a_users_own_network_and_dataset(tmp_path):
    dataset = f"{{type: '{PARTS}:RedBursts', frames: 5}}"
    own = (f"generator={{type: '{PARTS}:Stacker'}}", f"data.train={dataset}", f"data.val={{own: {dataset}}}")
    outcome = run(tmp_path, *own, "data.synthesis=null", "optimizers.generator.lr=0.01")
    assert outcome.logged("loss/pixel")[6] < outcome.logged("loss/pixel")[1] / 3
    assert outcome.scores("own/psnr")[6] > outcome.scores("own/psnr")[3]
    bursts = set_up(tmp_path, *own, "data.synthesis=null").build().validators["own"].bursts
    first, other, again = (bursts.load(index, torch.device("cpu")).burst for index in (0, 1, 0))
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_validation_that_runs_out_of_memory_gives_the_same_score_in_tiles(tmp_path):
    def score(widest):
        network = f"generator={{type: '{PARTS}:Stacker', widest: {widest}}}"
        wide = f"data.val.photos={{type: '{PARTS}:RedBursts', width: 128}}"
        return run(tmp_path / str(widest), *ONE_STEP, network, wide).scores("photos/psnr")[1]

    assert score(widest=100) == pytest.approx(score(widest=1000), abs=1e-4)


@pytest.mark.parametrize(
    ("device", "precision"), [("cpu", "bf16"), pytest.param("cuda", "auto", marks=pytest.mark.gpu)]
)
def test_burstsr_is_matched_in_the_loss_and_the_score(tmp_path, device, precision):
    def outcome(name, write, **faults):
        write(tmp_path / name, **faults)
        folder = f"{{bursts: {tmp_path / name}, patch: 128}}"
        sets = f"data={{frames: 3, train: {folder}, val: {{real: {folder}}}, allow_overlap: true}}"
        return run(
            tmp_path / f"{name}_run",
            *ONE_STEP,
            "scale=4",
            sets,
            f"train.precision={precision}",
            device=device,
        )

    exact = outcome("exact", write_synthetic_burst)
    moved = outcome("moved", write_burstsr, shift=5, tint=(1.3, 0.9, 1))
    assert moved.logged("loss/pixel")[1] == pytest.approx(exact.logged("loss/pixel")[1], rel=0.35)
    assert moved.scores("real/psnr")[1] == pytest.approx(exact.scores("real/psnr")[1], abs=1.5)
    assert 0.8 < moved.logged("train/matched_share")[1] < 1
    assert moved.of(Started)[0].facts["protocol"]["flow"] == "lucas-kanade"
    assert "flow" not in exact.of(Started)[0].facts["protocol"]


@pytest.mark.parametrize("kind", ["hr", "bursts"])
def test_validating_on_training_scenes_is_refused(tmp_path, kind):
    write_synthetic_burst(tmp_path / "bursts")
    folders = {"hr": "'builtin:photos/val'", "bursts": tmp_path / "bursts"}
    settings = ("scale=4", f"data.val.photos={{{kind}: {folders[kind]}}}")
    set_up(tmp_path, *settings).build()
    both = (f"data.train={{{kind}: {folders[kind]}, patch: 32}}", "data.synthesis=null")
    with pytest.raises(InputError, match=r"data\.val\.photos: shares 2 image"):
        set_up(tmp_path, *settings, *both).build()


def test_eval_repeats_the_runs_scores_without_touching_it(tmp_path, capsys):
    photos = tmp_path / "photos"
    photos.mkdir()
    for name, image in {"chelsea": data.chelsea(), "coffee": data.coffee()}.items():
        Image.fromarray(image[::6, ::6]).save(photos / f"{name}.png")
    outcome = run(tmp_path, *ONE_STEP, "seed=7", f"data.val.photos={{hr: {photos}}}")
    folder = outcome.folder.local

    def files():
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.parent.rglob("*")}

    before, report = files(), evaluate(capsys, folder, "--hr", photos)
    assert files() == before
    assert (report["images"], list(report["per_image"])) == (2, ["chelsea", "coffee"])
    for metric in ("psnr", "ssim"):
        assert report[metric] == pytest.approx(outcome.scores(f"photos/{metric}")[1], abs=1e-4)
        assert report["baseline"][metric] == pytest.approx(
            outcome.of(Started)[0].baseline[f"photos/{metric}"]
        )


def test_eval_reads_recorded_bursts_and_uses_or_refuses_each_option(tmp_path, capsys):
    write_burstsr(tmp_path / "real", count=1)
    arguments = (run(tmp_path, *ONE_STEP, "scale=4").folder.local, "--hr", tmp_path / "real")
    plain = evaluate(capsys, *arguments)
    assert plain["protocol"] == {
        "channel": "linear rgb",
        "boundary_ignore": 4,
        "flow": "lucas-kanade",
        "frames": 3,
    }
    for option in (("--frames", 1), ("--border", 20)):
        assert abs(evaluate(capsys, *arguments, *option)["psnr"] - plain["psnr"]) > 0.01
    for option in (("--lr", "x"), ("--channel", "y"), ("--scale", 2), ("--frames", 9), ("--border", 60)):
        assert option[0] in evaluate(capsys, *arguments, *option)
    assert "--frames" in evaluate(
        capsys, "bicubic", "--hr", "builtin:photos/val", "--scale", 2, "--frames", 2
    )


@pytest.mark.parametrize(
    ("override", "key", "message"),
    [
        ("data.train.patch=30", "data.train.patch", "such as 32"),
        ("data.train.hr=null", "data.train", "needs `hr`"),
        ("data.train.bursts=x", "data.train.bursts", "not both"),
        ("data.train={bursts: absent}", "data.train.bursts", "not a folder"),
        ("data.val.photos={bursts: FOLDER}", "data.val.photos.bursts", "write `hr:`"),
        ("data.val.photos.hr=FOLDER", "data.val.photos.hr", "no images"),
        ("data.val.photos.hr=FOLDER/../recorded", "data.val.photos.hr", "Write `bursts:`"),
        ("data={train: {bursts: x}, synthesis: {noise: false}}", "data.synthesis", "no effect"),
        ("scoring.boundary_ignore=16", "data.val.photos", "lower `scoring.boundary_ignore`"),
        (
            "data.val.photos={hr: FOLDER/../small}",
            "data.val.photos.hr",
            "28x28 needed\\s+That is 8 pixels for `max_shift`",
        ),
        ("losses={}", "losses", "at least one"),
        ("losses.pixel.type=msssim", "losses.pixel.type", "Did you mean 'ms_ssim'"),
        ("losses.pixel.type=ms_ssim", "losses.pixel", "scales: 2"),
        ("generator.scale=4", "generator.scale", "Leave it out"),
        (f"generator={{type: '{PARTS}:Stacker', factor: 1}}", "generator", "half the size"),
        (f"data.train={{type: '{PARTS}:RedBursts', frames: 2}}", "data.train", "data.frames"),
        (f"data.train={{type: '{PARTS}:RedBursts', planes: 3}}", "data.train", "R, G, G, B"),
        (f"data.val.photos={{type: '{PARTS}:RedBursts', factor: 2}}", "data.val.photos", "needs .3, 32, 32"),
        (f"data.val.photos={{type: '{PARTS}:RedBursts', count: 0}}", "data.val.photos", "empty"),
    ],
)
def test_bad_input_is_refused_before_training(tmp_path, override, key, message):
    for name in ("empty", "small"):
        (tmp_path / name).mkdir()
    Image.new("RGB", (27, 40)).save(tmp_path / "small/narrow.png")
    (tmp_path / "recorded/0000/samsung_00").mkdir(parents=True)
    with pytest.raises(InputError, match=message) as error:
        rehearse(set_up(tmp_path, override.replace("FOLDER", str(tmp_path / "empty"))), TrialOptions())
    assert key in str(error.value)
