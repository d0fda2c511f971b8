"""A key of an option file that can change the result is carried over or refused."""

import json
import math
import re

import pytest
import yaml

from tests.importers.files import ADVERSARIAL, PLAIN, REDUX, write_images, write_options

FORK = "model_type=MyModel"
FOR_TESTING = ("train=null", "datasets.train=null", "path.pretrain_network_g=options.yml")


@pytest.fixture
def converted(raysr_command, tmp_path):
    def converted(*changes, base=PLAIN):
        return yaml.safe_load(raysr_command("convert", write_options(tmp_path, *changes, base=base)).out)

    return converted


@pytest.fixture
def refused(raysr_command, tmp_path):
    """The keys that the error names."""

    def refused(*changes, base=PLAIN, command="convert"):
        error = raysr_command(command, write_options(tmp_path, *changes, base=base), status=2).err
        return re.findall(r"options\.yml(?::\d+)?: ([\w.]+):", error)

    return refused


@pytest.mark.parametrize("base", [PLAIN, REDUX], ids=["basicsr", "redux"])
@pytest.mark.parametrize(
    "change",
    [
        "path.resume_state=experiments/mine/training_states/5000.state",
        "path.pretrained_network_g=start.pth",
        "train.optim_g.maximize=true",
        "train.optim_g.weight_decoy=0.1",
        "train.optim_g.bias_correction=false",
        "train.scheduler.last_epoch=3",
        "train.scheduler.eta_min=0",
        "train.ema_decai=0.999",
        "datasets.val.color=y",
        "datasets.val.mean=[0.5, 0.5, 0.5]",
        "datasets.val.std=[0.5, 0.5, 0.5]",
        "datasets.val.filename_template='{}x2'",
        "datasets.val.task=denoising",
        "datasets.val_2={type: PairdImageDataset, dataroot_gt: a, dataroot_lq: b}",
        "datasets.train.io_backend.colour=red",
        "datasets.train_2={type: PairedImageDataset}",
        "network_g.upscale=4",
        "val.selfensemble_testing=true",
        "val.metrics.psnr.test_y_chanel=true",
        "val.metrics.ssim={type: calculate_ssim, crop_border: 0, test_y_channel: true}",
        "my_switch=1",
    ],
)
def test_a_key_that_can_change_the_result_is_refused(refused, base, change):
    schedule = "train.scheduler={type: MultiStepLR, milestones: [2]}"
    assert refused(schedule, change, base=base) == [change.partition("=")[0]]


def test_training_refuses_it_too_and_it_can_be_left_out_on_purpose(raysr_command, refused, converted):
    plain = converted()
    assert refused("path.resume_state=5000.state", command="train") == ["path.resume_state"]
    printed = raysr_command("convert", "options.yml", "--skip-unsupported").out
    assert yaml.safe_load(printed) == plain
    assert "LEFT OUT" in printed


@pytest.mark.parametrize(
    ("name", "changes"), [("train", ()), ("val", ()), ("train", (FORK,)), ("val", FOR_TESTING)]
)
def test_a_misspelt_lr_folder_does_not_become_bicubic(raysr_command, refused, name, changes):
    keys = [f"datasets.{name}.dataroot_lq", f"datasets.{name}.dataroot_lr"]
    assert refused(*changes, f"{keys[0]}=null") == keys[:1]
    assert refused(*changes, f"{keys[0]}=null", f"{keys[1]}=images/lr") == keys
    assert "Did you mean 'dataroot_lq'?" in raysr_command("convert", "options.yml", status=2).err


def test_keys_without_an_effect_change_nothing(converted):
    idle = (
        "train.optim_g={type: Adam, lr: 0.001, foreach: true, maximize: false}",
        "train.scheduler.last_epoch=-1",
        "datasets.train.use_flip=true",
        "datasets.val.gt_size=32",
        "path={resume_state: '', experiments_root: there, pretrain_network_d: d.pth}",
        "logger.use_wandb=true",
        "train.distill={enabled: false, share: 0.5}",
    )
    assert converted(*idle) == converted()


@pytest.mark.parametrize(
    ("base", "scheduler", "rate"),
    [
        (
            PLAIN,
            "{type: TrueCosineAnnealingLR, T_max: 10, eta_min: 0.00001}",
            lambda step: 1e-5 + (1e-3 - 1e-5) * (1 + math.cos(math.pi * (step - 1) / 10)) / 2,
        ),
        (PLAIN, "{type: LinearLR}", lambda step: 1e-3 * (1 - (step - 1) / 10)),
        (REDUX, "{type: LinearLR}", lambda step: 1e-3 * (1 / 3 + 2 / 3 * min(step - 1, 5) / 5)),
        (REDUX, "{type: KneeLR}", lambda step: 1e-3 * min(1, (11 - step) / 5)),
    ],
)
def test_a_schedule_has_the_rates_of_its_program(raysr_command, tmp_path, base, scheduler, rate):
    write_options(
        tmp_path, f"train.scheduler={scheduler}", "train.total_iter=10", "datasets.val=null", base=base
    )
    write_images(tmp_path / "images")
    raysr_command("train", "--local", "options.yml", "tracking=false")
    files = tmp_path.glob("runs/*/t001/history/*.json")
    logged = [row for file in files for row in json.loads(file.read_text())["reports"] if "values" in row]
    rates = {row["step"]: row["values"]["lr/generator"] for row in logged if "lr/generator" in row["values"]}
    assert rates == pytest.approx({step: rate(step) for step in range(1, 11)})


def test_a_bare_knee_gives_the_discriminator_the_generators_rate(converted):
    gan = "train.losses=[{type: ganloss, loss_weight: 0.1}]"
    optimizers = converted(gan, "train.scheduler={type: KneeLR}", base=REDUX)["optimizers"]
    assert [each["lr"] for each in optimizers.values()] == [0.001, 0.001]


def test_a_forks_network_gets_its_authors_defaults_and_ignores_what_they_do(converted):
    craft = converted(FORK, "network_g={type: CRAFT, upscale: 2, img_size: 32, embed_dim: 48}")["generator"]
    assert craft == {"type": "craft", "embed_dim": 48, "depths": [6] * 4, "num_heads": [6] * 4}
    assert converted(FORK, "network_g={type: HAT, embed_dim: 180}")["generator"]["mlp_ratio"] == 4


@pytest.mark.parametrize(
    ("base", "changes", "precision"),
    [
        (PLAIN, [FORK], "fp32"),
        (PLAIN, [FORK, "use_amp=true"], "fp16"),
        (PLAIN, [FORK, "use_amp=true", "amp_bf16=true"], "bf16"),
        (PLAIN, [*ADVERSARIAL, "train.use_amp=true"], "fp16"),
        (REDUX, ["use_amp=true", "network_g={type: fdat_tiny}"], "fp16"),
        (REDUX, ["use_amp=true", "network_g={type: fdat_light}"], "bf16"),
        (REDUX, ["use_amp=true", "network_g={type: FDAT_medium}"], "bf16"),
        (REDUX, ["network_g={type: fdat_medium}"], "fp32"),
    ],
)
def test_mixed_precision_is_carried_over(converted, base, changes, precision):
    assert converted(*changes, base=base)["train"]["precision"] == precision


@pytest.mark.parametrize(
    ("base", "changes", "warmup"),
    [
        (PLAIN, [], False),
        (REDUX, [], {"power": 10}),
        (REDUX, ["train.ema_power=0.75", "train.ema_update_after_step=100"], {"power": 0.75, "after": 100}),
    ],
)
def test_the_moving_average_warms_up_as_in_the_files_program(converted, base, changes, warmup):
    assert converted("train.ema_decay=0.999", *changes, base=base)["train"]["ema_warmup"] == warmup


def test_reduxs_deterministic_only_warns(converted):
    assert converted("deterministic=true", base=REDUX)["train"]["deterministic"] == "warn"


def test_a_score_keeps_its_protocol_and_its_arguments(converted, raysr_command, tmp_path):
    in_torch = "val.metrics.psnr={type: calculate_psnr_pt, crop_border: 5, test_y_channel: true}"
    assert converted(in_torch)["scoring"] == {"channel": "y", "border": 5}
    lpips = "val.metrics.look={type: calculate_lpips, net: vgg}"
    assert converted(lpips, base=REDUX)["metrics"] == {"look": {"type": "lpips", "net": "vgg"}}
    file = write_options(tmp_path, *FOR_TESTING, "val.metrics.niqe={type: calculate_niqe, crop_border: 0}")
    assert "--metric '{type: niqe, border: 0}'" in raysr_command("convert", file).out


def test_a_secret_is_not_written_out(raysr_command, tmp_path):
    remote = "s3://me:hunter2-secret@bucket/hr"
    own = "network_g={type: 'mine:Net', hf_token: hunter2-token}"
    (tmp_path / "mine.py").write_text("def Net(hf_token): ...")
    printed = raysr_command("convert", write_options(tmp_path, own, f"datasets.val.dataroot_gt={remote}"))
    assert "hunter2" not in printed.out + printed.err
    assert "${env:NAME}" in printed.out
    file = write_options(tmp_path, *FOR_TESTING, f"datasets.val.dataroot_gt={remote}")
    assert "hunter2" not in raysr_command("convert", file).out


@pytest.mark.parametrize("name", ["cosine_alias", "ignored_argument", "amp"])
def test_the_known_fork_files_convert(shared, raysr_command, name):
    printed = raysr_command("convert", shared / f"faults/fork_options/{name}.yml").out
    assert yaml.safe_load(printed)["train"]["precision"] == "fp16"
