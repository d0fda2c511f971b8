"""What traiNNer-redux's option files become."""

import json
import re

import pytest
import torch
import yaml

import raysr
from raysr.training.device import precision as devices
from tests.importers.files import REDUX, write_images, write_options

GAN = "{type: ganloss, gan_type: vanilla, loss_weight: 0.1}"
ON_THE_FLY = (
    "high_order_degradation=true",
    "datasets.train.type=realesrgandataset",
    "datasets.train.dataroot_lq=null",
)
# Every kind of step is switched on.
EVERY_STEP = (
    *ON_THE_FLY,
    *("lq_usm=true", "lq_usm_radius_range=[3, 7]", "blur_prob=0.5", "datasets.train.sinc_prob=0.2"),
    *("datasets.train.kernel_range=[9, 15]", "resize_prob=[1, 2, 1]", "resize_range=[0.5, 1.25]"),
    *("resize_mode_list=[area, nearest-exact]", "resize_mode_prob=[0.75, 0.25]"),
    *(
        "gaussian_noise_prob=0.25",
        "noise_range=[1, 9]",
        "poisson_scale_range=[0.5, 2]",
        "gray_noise_prob=0.4",
    ),
    *("jpeg_prob=0.6", "jpeg_range=[30, 40]", "resize_prob2=[0, 1, 0]", "jpeg_range2=[50, 60]"),
    "datasets.train.final_sinc_prob=0.3",
)


@pytest.fixture
def redux(convert):
    return lambda *changes: convert(*changes, base=REDUX)


def written(folder):
    return yaml.safe_load((folder / "converted.yml").read_text())


def test_sizes_folders_and_switches_land_in_their_keys(redux, tmp_path):
    config, _ = redux(
        *(
            "num_gpu=2",
            "datasets.train.accum_iter=3",
            "datasets.train.dataroot_gt=[a, b]",
            "use_compile=true",
        ),
        *("datasets.train.dataroot_lq=[c, d]", "train.grad_clip=true", "train.grad_clip_max_norm=7"),
    )
    train = config.data.train
    assert (train.hr, train.patch) == ((str(tmp_path / "a"), str(tmp_path / "b")), 32)
    assert (config.train.batch_size, config.train.accumulate, config.resources.workers) == (12, 3, 2)
    assert (config.train.compile, config.optimizers.generator.clip) == (True, 7)
    assert (list(config.losses), config.discriminator) == (["charbonnier"], None)
    assert (list(config.data.val), config.scoring.channel, config.scoring.border) == (["Held"], "rgb", 2)


@pytest.mark.parametrize(
    ("changes", "precision"),
    [
        (["amp_bf16=true"], "fp32"),
        (["use_amp=true"], "fp16"),
        (["use_amp=true", "amp_bf16=true"], "bf16"),
        (["use_amp=true", "network_g={type: hat_s}"], "bf16"),
    ],
)
def test_amp_chooses_the_precision(redux, changes, precision):
    assert redux(*changes)[0].train.precision == precision


def test_a_gan_keeps_every_loss_that_is_switched_on(redux):
    config, notes = redux(
        "train.losses=[{type: mssimloss, loss_weight: 0.5}, {type: hsluvloss, loss_weight: 1}, "
        "{type: perceptualloss, criterion: l1, loss_weight: 0.01}, "
        f"{{type: distsloss, loss_weight: 0.3}}, {GAN}]"
    )
    weights = {loss.type: loss.weight for loss in config.losses.values()}
    assert weights == {"mssim": 0.5, "hsluv": 1, "perceptual": 0.01, "dists": 0.3, "vanilla": 0.1}
    assert (config.discriminator.type, config.optimizers.discriminator.lr) == ("dunet", 0.002)
    assert "network_d" not in notes


def test_the_older_sections_of_losses_are_read(redux):
    config, _ = redux("train.losses=null", "train.mssim_opt={type: MSSIMLoss, loss_weight: 2}")
    assert {name: loss.weight for name, loss in config.losses.items()} == {"mssim": 2}


def test_the_degradation_is_a_list_of_steps(redux, tmp_path):
    redux(*EVERY_STEP)
    sharpen, blur, resize, noise, jpeg, shrink, last = written(tmp_path)["data"]["train"]["degradation"]
    assert sharpen["sigma"] == [0.8, 1.4]  # OpenCV's for kernels of 3 and 7
    assert (blur["prob"], blur["chances"]) == (0.5, [0.8, 0.1, 0.1])
    assert [step["size"] for step in blur["steps"]] == [[9, 15], [9, 11], [13, 15]]
    assert (resize["prob"], resize["chances"]) == (0.75, [1, 2])
    assert [step["factor"] for step in resize["steps"]] == [[1, 1.25], [0.5, 1]]
    assert resize["steps"][0]["mode"] == {"area": 0.75, "nearest": 0.25}
    assert noise["chances"] == [0.25, 0.75]
    assert noise["steps"] == [
        {"type": "gaussian_noise", "sigma": [1, 9], "gray_prob": 0.4},
        {"type": "poisson_noise", "scale": [0.5, 2], "gray_prob": 0.4},
    ]
    assert jpeg == {"type": "jpeg", "prob": 0.6, "quality": [30, 40]}
    assert (shrink["factor"], shrink["of"]) == ([0.6, 1], "lr")
    orders = [[step["type"] for step in order["steps"]] for order in last["steps"]]
    assert orders == [["resize", "sinc", "jpeg"], ["jpeg", "resize", "sinc"]]


def test_the_chances_of_the_augmentations_are_shares_of_their_sum(redux, tmp_path):
    redux("train.use_moa=true", "train.moa_augs=[none, mixup, cutmix]", "train.moa_probs=[2, 1, 1]")
    assert written(tmp_path)["data"]["augment"] == {"mixup": 0.25, "cutmix": 0.25}


def test_a_scheduler_of_torchs_gives_its_rates_after_the_warm_up(redux):
    config, _ = redux("train.scheduler={type: StepLR, step_size: 4, gamma: 0.5}", "train.warmup_iter=2")
    schedule = config.optimizers.generator.schedule
    assert (schedule.type, schedule.warmup) == ("torch.optim.lr_scheduler:StepLR", 2)
    assert schedule.arguments == {"step_size": 4, "gamma": 0.5}


def rates(optimizer, steps):
    """Those of these steps of 1,000, which must come after the warm-up."""
    assert min(steps) >= optimizer.schedule.warmup
    schedule = optimizer.schedule.build(total_steps=1000, steps_per_epoch=1)
    return [schedule.rate(step - 1, optimizer.lr) for step in steps]


def test_its_own_two_schedulers_give_each_optimizer_its_rates(redux):
    gan = (f"train.losses=[{GAN}]", "train.total_iter=1000")
    knee = "train.scheduler={type: KneeLR, peak_lr: 0.4, total_steps: 1000, explore_ratio: 0.2}"
    for _, optimizer in redux(*gan, knee)[0].optimizers:
        assert rates(optimizer, [1, 200, 600, 1000]) == pytest.approx([0.4, 0.4, 0.2, 0], abs=1e-3)
    cosine = "train.scheduler={type: CosineAnnealingWarmupLR, total_iters: 1000, warmup_iters: 200}"
    for (_, optimizer), lr in zip(redux(*gan, cosine)[0].optimizers, (0.001, 0.002), strict=True):
        assert rates(optimizer, [202, 601, 1000]) == pytest.approx([lr, 0.55 * lr, 0.1 * lr], rel=1e-4)


def test_a_learned_score_decides_where_the_file_has_no_psnr(redux):
    config, _ = redux("val.metrics={look: {type: calculate_lpips, better: lower}}")
    assert (config.metrics["look"].type, config.train.metric) == ("lpips", "look")
    config, notes = redux("val.val_enabled=false")
    assert not config.data.val
    assert "val.val_enabled: is off" in notes


UNSUPPORTED = {
    "thicklines_prob": "thicklines_prob=0.1",
    "network_g.gates": "network_g.gates=3",
    "train.moa_augs": "train.moa_augs=[none, mixup, cutmix, resizemix, downup]",
    "train.new_trick": "train.new_trick=true",
    "train.losses.1.type": "train.losses=[{type: l1loss, loss_weight: 1}, {type: fliploss, loss_weight: 1}, "
    "{type: perceptualloss, loss_weight: 1}, {type: l1loss, loss_weight: 2}, "
    "{type: mseloss, loss_weight: -1}]",
}
FURTHER_KEYS = ["train.losses.2.criterion", "train.losses.3.type", "train.losses.4.loss_weight"]


@pytest.mark.parametrize("name", ["convert", "check"])
def test_all_that_would_change_the_objective_is_one_error(command, tmp_path, name):
    file = write_options(tmp_path, *ON_THE_FLY, "train.use_moa=true", *UNSUPPORTED.values(), base=REDUX)
    error = command(name, file, status=2).err
    assert sorted(re.findall(r"options\.yml:\d+: ([\w.]+):", error)) == sorted([*UNSUPPORTED, *FURTHER_KEYS])
    assert "raysr convert options.yml --skip-unsupported" in error


def test_they_can_be_left_out_on_purpose_and_the_file_says_so(command, tmp_path):
    file = write_options(tmp_path, *ON_THE_FLY, "train.use_moa=true", *UNSUPPORTED.values(), base=REDUX)
    notes = command("convert", file, "--skip-unsupported", "-o", "converted.yml").err
    for said in (notes, (tmp_path / "converted.yml").read_text()):
        assert said.count("LEFT OUT") == len(UNSUPPORTED) + len(FURTHER_KEYS)
    assert {name: loss.weight for name, loss in raysr.load("converted.yml").config.losses.items()} == {
        "l1": 1
    }


def test_an_unknown_network_names_the_way_to_a_class_of_ones_own(command, tmp_path):
    file = write_options(tmp_path, "network_g={type: mynet}", base=REDUX)
    assert "`type: my_package.archs:MyNet`" in command("convert", file, status=2).err
    assert "generator=" in command("convert", file, "--skip-unsupported", status=2).err
    printed = command("convert", file, "--skip-unsupported", "generator={type: 'tests.parts:Upscaler'}").out
    assert yaml.safe_load(printed)["generator"] == {"type": "tests.parts:Upscaler"}


def test_an_unknown_discriminator_takes_its_loss_with_it(command, tmp_path):
    losses = f"train.losses=[{{type: l1loss, loss_weight: 1}}, {GAN}]"
    file = write_options(tmp_path, "network_d={type: metagan2}", losses, base=REDUX)
    assert "the GAN loss goes with it" in command("convert", file, status=2).err
    values = yaml.safe_load(command("convert", file, "--skip-unsupported").out)
    assert (list(values["losses"]), list(values["optimizers"])) == (["l1"], ["generator"])


def test_a_file_with_everything_switched_on_trains_as_it_is(command, tmp_path):
    write_images(tmp_path / "images")
    write_images(tmp_path / "held")
    names = ("mssimloss", "hsluvloss", "cosimloss", "ffloss", "ldlloss")
    losses = ", ".join([*(f"{{type: {name}, loss_weight: 1}}" for name in names), GAN])
    file = write_options(
        tmp_path,
        *(*EVERY_STEP, f"train.losses=[{losses}]", "train.ema_decay=0.9", "train.use_moa=true"),
        *("use_amp=true", "datasets.train.accum_iter=2", "train.grad_clip=true"),
        *("train.scheduler={type: CosineAnnealingLR, T_max: 3}", "train.warmup_iter=1"),
        base=REDUX,
    )
    command("train", "--local", file, "tracking=false")
    result = json.loads((tmp_path / "runs/2x_mine/result.json").read_text())
    assert (result["status"], result["trials"][0]["steps"]) == ("finished", 3)


def test_deterministic_has_torch_warn_on_a_gpu(redux, monkeypatch):
    calls = []
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    monkeypatch.setattr(devices, "_set_cuda_switches", lambda *switches: calls.append(switches))
    try:
        devices.configure_device(torch.device("cuda"), redux("deterministic=true")[0].train.deterministic)
        assert torch.are_deterministic_algorithms_enabled()
        assert torch.is_deterministic_algorithms_warn_only_enabled()
    finally:
        torch.use_deterministic_algorithms(False)
    assert calls == [(False, False, False)]
