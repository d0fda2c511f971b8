"""Forks of BasicSR, files for testing, and the files of programs that are not converted."""

import json
import re
import shlex

import pytest
import torch

from tests.harness import write_experiment
from tests.importers.files import ADVERSARIAL, DEGRADED, REAL_GAN, REDUX, write_images, write_options
from tests.networks.small import small_network
from tests.parts import TINY


@pytest.mark.parametrize(
    ("changes", "fork"),
    [
        ((), "WindowModel"),
        (ADVERSARIAL, "WindowGANModel"),
        (DEGRADED, "RealMSEModel"),
        (REAL_GAN, "RealWindow"),
    ],
)
def test_a_forks_model_trains_as_the_one_whose_keys_it_has(convert, changes, fork):
    original, _ = convert(*changes)
    config, notes = convert(*changes, f"model_type={fork}", "tile={tile_size: 256}")
    assert config == original
    assert f"{fork} is no part of BasicSR" in notes


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        (["train.distill=true"], "train.distill"),
        (["network_t={type: EDSR}"], "network_t"),
        (["datasets.train.gt_sizes=[32, 64]"], "datasets.train.gt_sizes"),
        (["datasets.train.task=denoising_color"], "datasets.train.task"),
        (["datasets.train.type=UnpairedImageDataset"], "datasets.train.type"),
        (["noise_range=[1, 30]"], "noise_range"),
        (["train.gan_opt={type: GANLoss, loss_weight: 1}"], "train.gan_opt"),
        ([*REAL_GAN, "gt_usm=false"], "gt_usm"),
        ([*DEGRADED, "l1_gt_usm=false"], "l1_gt_usm"),
    ],
)
def test_a_key_that_only_the_forks_code_can_read_is_refused(command, tmp_path, changes, key):
    error = command("convert", write_options(tmp_path, *changes, "model_type=MyModel"), status=2).err
    assert re.findall(r"options\.yml:\d+: ([\w.]+):", error) == [key]


def test_a_degradation_that_is_switched_off_leaves_its_keys_behind(convert):
    paired = ("model_type=MyModel", "high_order_degradation=false", "noise_range=[1, 30]")
    assert convert(*paired)[0].data.train.degradation is None


def test_an_hr_only_set_and_the_fft_loss_train(command, convert, tmp_path):
    config, _ = convert(
        *(
            "datasets.train.type=ImageNetPairedDataset",
            "datasets.train.dataroot_lq=null",
            "datasets.val=null",
        ),
        "train.fft_opt={type: FFTLoss, loss_weight: 0.05, reduction: mean}",
    )
    assert (config.data.train.lr, config.losses["fft"].type, config.losses["fft"].weight) == (
        None,
        "fft",
        0.05,
    )
    write_images(tmp_path / "images")
    assert "data: 2 samples" in command("check", "options.yml").out


def test_the_later_of_two_like_keys_holds_only_in_an_option_file(command, tmp_path):
    for file in (write_options(tmp_path), write_experiment(tmp_path, TINY)):
        file.write_text(f"name: first\n{file.read_text()}")
    printed = command("convert", "options.yml")
    assert "name: my-net-v2" in printed.out
    assert "`name` is already set on line 1. The later one holds" in printed.err
    assert "Remove one of them" in command("check", file, status=2).err


FOR_TESTING = (
    "train=null",
    "network_g={type: EDSR, num_feat: 4, num_block: 1, upscale: 2, res_scale: 0.1}",
    "path={pretrain_network_g: my net.pth}",
    "datasets={test_1: {name: Held, type: PairedImageDataset, dataroot_gt: held/hr, dataroot_lq: held/lr, "
    "filename_tmpl: 'small_{}'}, test_2: {name: Real, type: SingleImageDataset, dataroot_lq: held/lr}}",
    "val.metrics.psnr.test_y_channel=true",
)


def test_a_file_for_testing_becomes_a_command_that_gives_its_score(command, tmp_path):
    write_images(tmp_path / "held", "small_{}")
    state = small_network("edsr")[0].state_dict()
    other = {key: tensor * 0.5 for key, tensor in state.items()}
    torch.save({"params": state, "params_ema": other}, tmp_path / "my net.pth")
    printed = command("convert", write_options(tmp_path, *FOR_TESTING)).out
    words = shlex.split(printed.replace("\\\n", ""))
    assert words[:5] == ["raysr", "compare", "my net.pth", "weights_key=params", "res_scale=0.1"]
    command(*words[1:], "--size", "8x8", "-o", "table.csv")
    assert (tmp_path / "my-net-v2.html").is_file()
    names, scores = (line.split(",") for line in (tmp_path / "table.csv").read_text().splitlines())

    for file in (tmp_path / "held/lr").iterdir():
        file.rename(file.with_name(file.name.removeprefix("small_")))
    flags = ("--hr", "held/hr", "--lr", "held/lr", "--channel", "y", "--border", "3", "--json")
    report = json.loads(command("eval", *words[2:5], *flags).out)
    assert float(scores[names.index("Held/psnr")]) == pytest.approx(report["psnr"])
    assert "`raysr convert options.yml` gives the command" in command("train", "options.yml", status=2).err


def test_a_file_for_testing_names_the_keys_that_its_command_lacks(command, tmp_path):
    usual = (
        "path.pretrain_network_g=options.yml",
        "val.save_img=true",
        "datasets.test_2.io_backend={type: disk}",
    )
    assert command("convert", write_options(tmp_path, *FOR_TESTING, *usual)).err == ""
    lacking = ("datasets.test_2.meta_info_file=some.txt", "val.selfensemble_testing=true", "tile={size: 64}")
    file = write_options(tmp_path, *FOR_TESTING, *usual, *lacking)
    keys, named = [each.split("=")[0] for each in lacking], re.compile(r"options\.yml:\d+: ([\w.]+):")
    assert named.findall(command("convert", file, status=2).err) == keys[:2]  # those that change a score
    assert named.findall(command("convert", file, "--skip-unsupported").err) == keys


def test_a_file_of_reduxs_for_testing_may_name_a_network_that_only_spandrel_has(command, tmp_path):
    changes = (
        "train=null",
        "datasets.train=null",
        "network_g={type: srformer}",
        "path.pretrain_network_g=a.pth",
    )
    printed = command("convert", write_options(tmp_path, *changes, base=REDUX))
    assert printed.out.startswith(
        "raysr compare a.pth \\\n  --set '{name: Held, hr: [held/hr], lr: [held/lr]}'"
    )
    assert "only if spandrel knows" in printed.err


@pytest.mark.parametrize(
    ("sets", "said"),
    [
        (["{hr: a}"], "needs a `name`"),
        (["{name: a, hr: a, lq: b}"], "--set a: set.lq: unknown key"),
        (["{name: a, hr: a}", "a"], "two sets are named 'a'"),
    ],
)
def test_a_mistake_in_a_set_of_the_command_is_named(command, sets, said):
    flags = [word for each in sets for word in ("--set", each)]
    assert said in command("compare", "bicubic", "--scale", "2", *flags, status=2).err


@pytest.mark.parametrize("name", ["convert", "train"])
@pytest.mark.parametrize(
    ("file", "text", "program"),
    [
        ("a.toml", 'name = "a"\nscale = 4\n\n[datasets.train]\ntype = "paired"\n', "neosr's TOML"),
        ("a.yml", "name: a\nmodel_type: default\nnetwork_g: {type: span}\n", "neosr's older"),
        ("a.json", '{\n  "task": "a" // a name: any\n  , "netG": {"net_type": "swinir"}\n}', "KAIR's JSON"),
        ("a.json", '{"task": "a", "netG": {"net_type": "swinir"}}', "KAIR's JSON"),
    ],
)
def test_another_programs_file_is_refused_by_name(command, tmp_path, name, file, text, program):
    (tmp_path / file).write_text(text)
    assert f"{file} is {program} option file" in command(name, file, status=2).err
