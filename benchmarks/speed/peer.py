"""BasicSR 1.4.2: its environment, and a raysr experiment as its options."""

import re
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

import torch
import yaml

from benchmarks.speed.process import run

ENVIRONMENT = Path(sys.prefix).with_name(".venv-basicsr")  # beside the one that it borrows from
PYTHON = ENVIRONMENT / "bin/python"
NETWORKS = {
    "compact": "SRVGGNetCompact",
    "rrdbnet": "RRDBNet",
    "unet": "UNetDiscriminatorSN",
    "vgg": "VGGStyleDiscriminator",
}


@dataclass(frozen=True)
class Setting:
    loaders: int
    threads: int


ONE_THREAD = Setting(loaders=0, threads=1)


def install():
    """It borrows the libraries of the environment that runs this, so both tools have the same torch."""
    if (ENVIRONMENT / "installed").exists():
        return
    venv.create(ENVIRONMENT, with_pip=True)
    packages = next(ENVIRONMENT.glob("lib/python*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = [PYTHON, "-m", "pip", "install", "--quiet"]
    subprocess.run([*pip, "--upgrade", "setuptools", "wheel", "cython", "lmdb", "tensorboard"], check=True)
    subprocess.run([*pip, "--no-deps", "--no-build-isolation", "basicsr==1.4.2"], check=True)
    (ENVIRONMENT / "installed").touch()


def options(values, setting):
    def folders(name, section):
        paths = {"dataroot_gt": section["hr"], "dataroot_lq": section["lr"]}
        return {"name": name, "type": "PairedImageDataset", "io_backend": {"type": "disk"}, **paths}

    def network(section):
        return section | {"type": NETWORKS[section["type"]], "num_in_ch": 3}

    def optimizer(section):
        return {"type": "Adam", "lr": section["lr"], "betas": section["betas"]}

    data, train, optimizers = values["data"], values["train"], values["optimizers"]
    loading = {
        "gt_size": data["train"]["patch"],
        "use_hflip": True,
        "use_rot": True,
        "batch_size_per_gpu": train["batch_size"],
        "num_worker_per_gpu": setting.loaders,
        "pin_memory": torch.cuda.is_available(),
        "prefetch_mode": "cuda" if torch.cuda.is_available() else None,
        "dataset_enlarge_ratio": 1000,  # or its loaders start anew for every epoch
    }
    validation = {f"val_{name}": folders(name, section) for name, section in data["val"].items()}
    psnr = {"type": "calculate_psnr", "crop_border": values["scale"], "test_y_channel": True}
    pixel = {"l1": "L1Loss", "mse": "MSELoss"}[values["losses"]["pixel"]["type"]]
    translated = {
        "name": "peer",
        "model_type": "SRModel",
        "scale": values["scale"],
        "num_gpu": int(torch.cuda.is_available()),
        "manual_seed": values.get("seed", 0),
        "datasets": {"train": folders("train", data["train"]) | loading, **validation},
        "network_g": network(values["generator"]) | {"num_out_ch": 3},
        "path": {},
        "train": {
            "total_iter": train["steps"],
            "warmup_iter": optimizers["generator"]["schedule"]["warmup"],
            "ema_decay": train["ema"],
            "optim_g": optimizer(optimizers["generator"]),
            "scheduler": {"type": "CosineAnnealingRestartLR", "periods": [train["steps"]]},
            "pixel_opt": {"type": pixel, "loss_weight": 1.0},
        },
        # It validates and saves at the end in any case, and is spared doing so before.
        "val": {"val_freq": 10**9, "save_img": False, "metrics": {"psnr": psnr}},
        "logger": {"print_freq": 100, "save_checkpoint_freq": 10**9, "use_tb_logger": False},
    }
    if "discriminator" in values:
        translated |= {"model_type": "ESRGANModel", "network_d": network(values["discriminator"])}
        weight = values["losses"]["adversarial"]["weight"]
        translated["train"] |= {
            "optim_d": optimizer(optimizers["discriminator"]),
            "gan_opt": {"type": "GANLoss", "gan_type": "vanilla", "loss_weight": weight},
        }
    return translated


def run_peer(values, setting, folder, verb="train"):
    (folder / "options.yml").write_text(yaml.safe_dump(options(values, setting), sort_keys=False))
    command = [PYTHON, "-m", "benchmarks.speed.peer_main", verb, "-opt", "options.yml"]
    return run(command, folder, env={"OMP_NUM_THREADS": str(setting.threads)})


def scores(finished):
    """The last PSNR of each validation set."""
    return {
        name: float(psnr) for name, psnr in re.findall(r"Validation (\S+)\s+# psnr: (\S+)", finished.output)
    }
