"""Translates `optim_g`, `optim_d` and their shared scheduler into `optimizers`."""

from typing import Any, Literal

from raysr.config.fields import Count, Natural
from raysr.config.parts import named_parameters
from raysr.importers.basicsr.options import REQUIRED, Options
from raysr.training.optim.optimizers import OPTIMIZERS

_Optimizer = Literal["Adam", "AdamW", "Adamax", "SGD", "ASGD", "RMSprop", "Rprop"]
_Scheduler = Literal["MultiStepLR", "MultiStepRestartLR", "CosineAnnealingRestartLR"]


def translate_optimizers(train: Options, *, adversarial: bool) -> dict[str, Any]:
    schedule = train.located(_schedule(train), "scheduler")
    generator = _optimizer(train.section("optim_g")) | {"schedule": schedule}
    if not adversarial:
        return {"generator": train.located(generator, "optim_g")}
    if train.get("net_d_iters", Count, 1) > 1:
        generator["every"] = train.copy("net_d_iters", Count)
    if waiting := train.get("net_d_init_iters", Natural, 0):
        generator["after"] = train.located(waiting + 1, "net_d_init_iters")
    discriminator = _optimizer(train.section("optim_d")) | {"schedule": schedule}
    return {
        "generator": train.located(generator, "optim_g"),
        "discriminator": train.located(discriminator, "optim_d"),
    }


def _optimizer(options: Options) -> dict[str, Any]:
    kind = options.get("type", _Optimizer).lower()
    accepted = named_parameters(OPTIMIZERS.find(kind))
    arguments = {key: options.copy(key) for key in options if key in accepted}
    return {"type": kind, "lr": options.copy("lr", default=REQUIRED)} | arguments


def _schedule(train: Options) -> dict[str, Any]:
    options = train.section("scheduler")
    if options.get("type", _Scheduler) == "CosineAnnealingRestartLR":
        schedule = {
            "type": "cosine",
            "periods": options.copy("periods", list[Count], REQUIRED),
            "restart_weights": options.copy("restart_weights"),
            "eta_min": options.copy("eta_min"),
        }
    else:
        schedule = {
            "type": "multistep",
            "milestones": options.copy("milestones", list[Natural], REQUIRED),
            "gamma": options.copy("gamma", default=0.1),
        }
        restarts = {
            "restarts": options.get("restarts", list[Natural], [0]),
            "restart_weights": options.get("restart_weights", default=[1]),
        }
        if restarts != {"restarts": [0], "restart_weights": [1]}:
            schedule |= {key: options.located(value, key) for key, value in restarts.items()}
    warming = train.get("warmup_iter", int, -1) > 0
    return schedule | {"warmup": train.copy("warmup_iter", int) if warming else None}
