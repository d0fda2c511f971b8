"""What option files become, and what is said about the rest."""

import json
import re

import pytest
import torch
import yaml

from tests.harness import write_experiment
from tests.importers.files import ADVERSARIAL, DEGRADED, REAL_GAN, write_images, write_options
from tests.parts import TINY

PERCEPTUAL = "train.perceptual_opt={type: PerceptualLoss, layer_weights: {conv1_2: 0.1, conv5_4: 1}}"


def test_a_plain_file_needs_no_data_and_gets_basicsrs_defaults(convert, tmp_path):
    config, notes = convert()
    assert (config.name, config.seed, config.scale) == ("my-net-v2", 7, 2)
    train = config.data.train
    assert (train.hr, train.lr) == (str(tmp_path / "images/hr"), str(tmp_path / "images/lr"))
    assert (train.patch, train.flip, train.rotate, train.degradation) == (32, True, False, None)
    assert config.data.val["held-out"].lr == str(tmp_path / "held/lr")
    assert (config.scoring.channel, config.scoring.border) == ("rgb", 3)
    assert config.generator.arguments == {"num_feat": 4, "num_conv": 1, "init": "basicsr"}
    assert config.optimizers.generator.schedule.arguments == {"milestones": [2], "gamma": 0.1}
    loop = config.train
    assert (loop.steps, loop.batch_size, loop.ema, loop.precision) == (4, 2, 0, "fp32")
    assert (loop.log_every, loop.validate_every, loop.checkpoint_every, loop.keep_every) == (1, 2, 4, 4)
    assert notes == "note: options.yml: left out, with no effect on what is learned: datasets.train.name\n"
    assert "hr: images/hr" in (tmp_path / "converted.yml").read_text()  # still relative


@pytest.mark.parametrize(
    ("gpus", "batch", "workers", "each"), [(0, 2, 1, 0), ("auto", 2, 1, None), (4, 8, 4, None)]
)
def test_the_batch_is_global(convert, gpus, batch, workers, each):
    config, notes = convert(f"num_gpu={gpus}")
    resources = config.resources
    assert (config.train.batch_size, resources.workers, resources.gpus_per_worker) == (batch, workers, each)
    assert ("num_gpu" in notes) == bool(gpus)


@pytest.mark.parametrize(
    "change",
    [
        "my_switch=0",
        "noise_range=[1, 30]",
        "datasets.train.num_worker_per_gpu=3",
        "datasets.test_1={type: PairedImageDataset}",
        "datasets.val_2={type: SingleImageDataset, dataroot_lq: x}",
        "network_d={type: UNetDiscriminatorSN}",
        "path.pretrain_network_g=absent.pth",
        "train.optim_g.foreach=true",
        "train.scheduler.last_epoch=-1",
        "train.ldl_opt={type: L1Loss}",
        "val.metrics.niqe={type: calculate_niqe, crop_border: 0}",
        "val.metrics.psnr_y={type: calculate_psnr, crop_border: 3, test_y_channel: true}",
        "logger.wandb={project: mine}",
    ],
)
def test_whatever_is_left_out_is_listed_on_the_terminal_and_in_the_file(convert, tmp_path, change):
    key = change.partition("=")[0]
    _, notes = convert(change)
    assert re.search(rf" {re.escape(key)}(: |,|\n)", notes), notes
    assert key in (tmp_path / "converted.yml").read_text().partition("\nname:")[0]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        (["model_type=EDVRModel"], "datasets.train.type: 'PairedImageDataset' cannot be converted for EDVR"),
        (["model_type=HiFaceGANModel"], "model_type: HiFaceGANModel is a face model"),
        (["datasets.train.mean=[0.5, 0.5, 0.5]"], "datasets.train.mean: images stay in [0, 1]"),
        (["datasets.train.color=y"], "datasets.train.color: "),
        (["network_g.drop=0.5"], "network_g.drop: 'compact' has no such argument"),
        (["train.pixel_opt.blur=1"], "train.pixel_opt.blur: 'l1' has no such argument"),
        (["train.edge_opt={type: EdgeLoss, loss_weight: 1}"], "train.edge_opt: has no counterpart"),
        (["train.fft_opt={type: FFTLoss, reduction: sum}"], "train.fft_opt.reduction: can only be mean"),
        (["train.use_moa=true"], "train.use_moa: has no counterpart"),
        ([*DEGRADED, "motion_blur_prob=0.2"], "motion_blur_prob: has no counterpart"),
        (
            [PERCEPTUAL, "train.perceptual_opt.range_norm=true"],
            "train.perceptual_opt.range_norm: can only be",
        ),
        (["network_g.type=ECBSR"], "network_g.type: there is no generator 'ECBSR'"),
        (["network_g.num_in_ch=4"], "network_g.num_in_ch: images are read with 1 or 3"),
        (["datasets.train.type=REDSDataset"], "datasets.train.type: 'REDSDataset'"),
        (["datasets.train.batch_size_per_gpu=many"], "datasets.train.batch_size_per_gpu: Input should be"),
        (["datasets=[1]"], "datasets: Input should be"),
        (["train.total_iter=null"], "train.total_iter: BasicSR needs this key"),
        (["train.pixel_opt=null"], "train: has no loss"),
        (["train.pixel_opt.type=MyLoss"], "train.pixel_opt.type: 'MyLoss'"),
        (["train.scheduler.type=MyLR"], "train.scheduler.type: 'MyLR' has no counterpart"),
        ([PERCEPTUAL, "train.perceptual_opt.criterion=fro"], "train.perceptual_opt.criterion"),
        ([*ADVERSARIAL, "model_type=ESRGANModel", "train.gan_opt.gan_type=lsgan"], "train.gan_opt.gan_type"),
        ([*DEGRADED, "datasets.train.kernel_list2=[skew]"], "datasets.train.kernel_list2: unknown kernel"),
    ],
)
def test_what_cannot_be_converted_is_refused_by_line_and_key(command, tmp_path, changes, said):
    error = command("convert", write_options(tmp_path, *changes), "-o", "out.yml", status=2).err
    assert re.search(rf"options\.yml:\d+: {re.escape(said)}", error), error
    assert not (tmp_path / "out.yml").exists()


@pytest.mark.parametrize(
    ("change", "written"),
    [("train.optim_g.lr=-1", "lr: -1"), ("datasets.train.gt_size=33", "gt_size: 33")],
)
def test_a_bad_value_is_blamed_on_its_line_of_the_option_file(command, tmp_path, change, written):
    lines = [line.strip() for line in write_options(tmp_path, change).read_text().splitlines()]
    assert f"options.yml:{lines.index(written) + 1}: " in command("check", "options.yml", status=2).err


def test_the_command_prints_takes_overrides_and_spares_its_input(command, tmp_path):
    before = write_options(tmp_path).read_text()
    printed = command("convert", "options.yml", "train.steps=9", "name='1e5'").out
    assert yaml.safe_load(printed)["train"]["steps"] == 9
    assert "name: '1e5'" in printed
    assert "which is an input" in command("convert", "options.yml", "-o", "./options.yml", status=2).err
    assert (tmp_path / "options.yml").read_text() == before
    assert "is a folder" in command("convert", "options.yml", "-o", ".", status=2).err
    assert "no BasicSR option file" in command("convert", write_experiment(tmp_path, TINY), status=2).err


def test_the_spellings_of_early_versions_are_read(convert):
    config, notes = convert(
        *("num_gpu=2", "datasets.train.batch_size_per_gpu=null", "datasets.train.batch_size=6"),
        *("datasets.train.use_hflip=null", "datasets.train.use_flip=false"),
        *("train.total_iter=null", "train.niter=9", "manual_seed=null", "train.manual_seed=3"),
        "path={pretrain_model_g: old.pth, strict_load: false}",
    )
    assert (config.train.batch_size, config.data.train.flip, config.train.steps) == (6, False, 9)
    assert (config.seed, config.generator.weights[-7:], config.generator.strict) == (3, "old.pth", False)
    assert "no counterpart" not in notes


@pytest.mark.parametrize("key", ["ldl_opt", "artifacts_opt"])
def test_ldl_is_read_under_either_of_its_names(convert, key):
    config, notes = convert(*REAL_GAN, "train.ema_decay=0.9", f"train.{key}={{type: L1Loss, loss_weight: 3}}")
    assert (config.losses["ldl"].type, config.losses["ldl"].weight) == ("ldl", 3)
    assert key not in notes


def test_losses_keep_their_weights(convert):
    config, _ = convert(
        *ADVERSARIAL,
        "train.pixel_opt={type: CharbonnierLoss, eps: 1e-6, loss_weight: 0.5, reduction: sum}",
        PERCEPTUAL,
        "train.perceptual_opt.style_weight=30",
        "train.gan_opt.real_label_val=0.9",
    )
    features = {"layers": {"conv1_2": 0.1, "conv5_4": 1}}
    assert [(loss.type, loss.weight, loss.arguments) for loss in config.losses.values()] == [
        ("charbonnier", 0.5 * 2 * 3 * 32 * 32, {"eps": 1e-6}),
        ("perceptual", 1, features),
        ("style", 30, features),
        ("vanilla", 0.1, {"real_label": 0.9}),
    ]
    assert not any(loss.sharpen for loss in config.losses.values())


@pytest.mark.parametrize(
    ("changes", "sharpened"),
    [
        (DEGRADED, {"pixel", "perceptual"}),
        ((*DEGRADED, "gt_usm=false"), set()),
        (REAL_GAN, {"pixel", "perceptual"}),
        ((*REAL_GAN, "l1_gt_usm=false", "gan_gt_usm=true"), {"perceptual", "adversarial"}),
        (
            (*ADVERSARIAL, "model_type=RealESRGANModel", "high_order_degradation=false"),
            {"pixel", "perceptual"},
        ),
    ],
)
def test_the_usm_switches_choose_the_targets(convert, changes, sharpened):
    config, _ = convert(*changes, PERCEPTUAL, "train.ldl_opt={type: L1Loss}", "train.ema_decay=0.9")
    assert {name for name, loss in config.losses.items() if loss.sharpen} == sharpened
    assert ("ldl" in config.losses) == (config.discriminator is not None)
    degradation = config.data.train.degradation
    assert (degradation is None) == ("high_order_degradation=false" in changes)
    assert degradation is None or degradation.sharpen == ("gt_usm=false" not in changes)


def test_each_key_of_the_degradation_lands_in_its_round(convert):
    config, _ = convert(*DEGRADED)
    assert config.data.train.patch == 24
    made = config.data.train.degradation.model_dump()
    assert made["final_sinc_prob"] == 0.25
    assert {key: (value, made["second"][key]) for key, value in made["first"].items()} == {
        "enabled": (True, True),
        "blur_prob": (1, 0.7),
        "kernel_range": ((7, 21), (7, 21)),
        "sinc_prob": (0.15, 0.35),
        "kernel_prob": ((0.25, 0, 0, 0, 0.75, 0), (0, 1, 0, 0, 0, 0)),
        "blur_sigma": ((0.3, 0.4), (0.5, 0.6)),
        "betag_range": ((0.6, 2), (0.7, 3)),
        "betap_range": ((1, 3), (1, 4)),
        "resize_prob": ((1, 2, 3), (3, 2, 1)),
        "resize_range": ((0.5, 1.1), (0.6, 1.3)),
        "gaussian_noise_prob": (0.1, 0.3),
        "noise_range": ((2, 3), (4, 5)),
        "poisson_scale_range": ((0.1, 0.2), (0.3, 0.4)),
        "gray_noise_prob": (0.2, 0.6),
        "jpeg_prob": (1, 1),
        "jpeg_range": ((40, 50), (60, 70)),
    }


@pytest.mark.parametrize(
    ("change", "chosen"), [("scale=2", 1), ("path.param_key_g=params_ema", 2), ("path.param_key_g=other", 3)]
)
def test_the_starting_weights_are_the_entry_that_basicsr_reads(convert, tmp_path, change, chosen):
    state = convert()[0].generator.create(upscale=2).state_dict()
    entries = enumerate(("params", "params_ema", "other"), start=1)
    filled = {entry: {key: torch.full_like(t, value) for key, t in state.items()} for value, entry in entries}
    torch.save(filled, tmp_path / "start.pth")
    config, notes = convert("path.pretrain_network_g=start.pth", change)
    assert config.generator.create(upscale=2).body[0].bias.unique().tolist() == [chosen]
    assert "start.pth" not in notes


def test_a_class_of_the_users_own_keeps_its_arguments(convert):
    config, _ = convert("network_g={type: 'tests.parts:Upscaler', upscale: 2, dropout: 0.5}")
    assert config.generator.create().body[2].p == 0.5


@pytest.mark.parametrize("changes", [(), (*REAL_GAN, "train.ldl_opt={type: L1Loss}", "train.ema_decay=0.5")])
def test_an_option_file_trains_as_it_is(command, tmp_path, changes):
    write_images(tmp_path / "images")
    write_images(tmp_path / "held")
    notes = command(
        "train", "--local", write_options(tmp_path, *changes), "tracking=false", "train.steps=2"
    ).err
    assert "left out" in notes
    result = json.loads((tmp_path / "runs/my-net-v2/result.json").read_text())
    assert (result["status"], result["trials"][0]["steps"]) == ("finished", 2)
    assert result["facts"]["protocol"].items() >= {"channel": "rgb", "border": 3, "bits": 8}.items()


@pytest.mark.parametrize("layout", ["template and list", "list of pairs", "list of HR"])
def test_basicsrs_layouts_are_read_as_the_file_says(command, tmp_path, layout):
    write_images(tmp_path / "images", "small_{}")
    line, changes = {
        "template and list": (
            "b.png (48,48,3)",
            ["datasets.train.filename_tmpl='small_{}'", "datasets.train.meta_info_file=list.txt"],
        ),
        "list of pairs": (
            "hr/b.png, lr/small_b.png",
            [
                *(f"datasets.train.dataroot_{side}=images" for side in ("gt", "lq")),
                *("datasets.train.type=RealESRGANPairedDataset", "datasets.train.meta_info=list.txt"),
            ],
        ),
        "list of HR": ("b.png", [*DEGRADED, "datasets.train.meta_info=list.txt"]),
    }[layout]
    (tmp_path / "list.txt").write_text(line)
    assert "data: 1 samples" in command("check", write_options(tmp_path, "datasets.val=null", *changes)).out
