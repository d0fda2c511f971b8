"""Translates `optim_g`, `optim_d` and their shared scheduler into `optimizers`."""

from typing import Any

from torch import optim

from raysr.config.fields import Count, Natural, NonNegative, Positive
from raysr.config.user_code import is_reference
from raysr.experiment.importers.arguments import Counterpart, as_written
from raysr.experiment.importers.options import REQUIRED, Options
from raysr.training.optim.optimizers import OPTIMIZERS

# Muon is not among them: each program's splits the weights and sets their rates in its own way.
_BUILT_IN = ("adam", "adamw", "adamax", "sgd", "asgd", "rmsprop", "rprop")
_FROM_LIBRARIES = {
    **{name.lower(): f"torch.optim:{name}" for name in ("NAdam", "RAdam", "Adagrad", "Adadelta")},
    **{f"{name}ScheduleFree".lower(): f"schedulefree:{name}ScheduleFree" for name in ("AdamW", "RAdam")},
}
_IMPLEMENTATION_SWITCHES = ("foreach", "fused", "capturable", "differentiable")
_NEUTRAL = {"maximize": False, "decoupled_weight_decay": False}
_TORCH_SCHEDULERS = {
    name.lower(): name
    for name in optim.lr_scheduler.__all__
    if name.endswith(("LR", "Restarts")) and not name.startswith(("Lambda", "Multiplicative", "Sequential"))
} | {"truecosineannealinglr": "CosineAnnealingLR"}  # its name in NAFNet, Restormer and their descendants


def translate_optimizers(
    train: Options, *, adversarial: bool, clip: Any = None, linear_decays: bool = False, groups: Any = None
) -> dict[str, Any]:
    """With `linear_decays`, a bare `LinearLR` falls to 0 over the run, where torch's is a short warm-up.

    `groups` are the generator's `parameter_groups`.
    """
    schedule = _schedule(train, linear_decays)

    def scheduled(key: str) -> dict[str, Any]:
        optimizer = _optimizer(train.section(key))
        rates = _own_rates(train, optimizer["lr"].value)
        own = train.located(schedule | rates.get("schedule", {}), "scheduler")
        return optimizer | rates | {"schedule": own, "clip": optimizer.get("clip", clip)}

    generator = scheduled("optim_g") | {"parameter_groups": groups or None}
    scheduler = train.section("scheduler", required=False)
    scheduler.refuse_unknown(scheduler.unread())
    if not adversarial:
        train.ignore("optim_d", "net_d_iters", "net_d_init_iters")
        return {"generator": train.located(generator, "optim_g")}
    if train.get("net_d_iters", Count, 1) > 1:
        generator["every"] = train.copy("net_d_iters", Count)
    if waiting := train.get("net_d_init_iters", Natural, 0):
        generator["after"] = train.located(waiting + 1, "net_d_init_iters")
    return {
        "generator": train.located(generator, "optim_g"),
        "discriminator": train.located(scheduled("optim_d"), "optim_d"),
    }


def _optimizer(options: Options) -> dict[str, Any]:
    kind, rate = options.get("type", str), {"lr": options.copy("lr", default=REQUIRED)}
    if is_reference(kind):
        return as_written(options) | rate
    if kind.lower() in _FROM_LIBRARIES:
        return as_written(options) | rate | {"type": options.located(_FROM_LIBRARIES[kind.lower()], "type")}
    if kind.lower() not in _BUILT_IN:
        options.refuse_section(
            "type", f"'{kind}' is not built in. Name its class as `module:Class`; left out, it becomes Adam."
        )
        return rate
    counterpart = Counterpart(kind.lower(), fixed=_NEUTRAL, unused=_IMPLEMENTATION_SWITCHES)
    return {"type": None} | rate | counterpart.translate(options, OPTIMIZERS)


def _schedule(train: Options, linear_decays: bool) -> dict[str, Any]:
    schedule = _scheduler(train, linear_decays) if "scheduler" in train else {"type": "constant"}
    warming = train.get("warmup_iter", int, -1) > schedule.get("warmup", 0)
    return schedule | ({"warmup": train.copy("warmup_iter", int)} if warming else {})


def _own_rates(train: Options, rate: Any) -> dict[str, Any]:
    """The keys of one optimizer that traiNNer-redux's own two schedulers set."""
    options = train.section("scheduler", required=False)
    kind = options.get("type", str, "").lower()
    if kind == "kneelr":
        # Left out, it is the generator's rate for the discriminator too.
        return {"lr": options.copy("peak_lr", Positive) or train.section("optim_g").copy("lr")}
    if kind == "cosineannealingwarmuplr" and isinstance(rate, int | float):
        return {"schedule": {"eta_min": rate * options.get("eta_min_ratio", NonNegative, 0.1)}}
    return {}


def _scheduler(train: Options, linear_decays: bool) -> dict[str, Any]:
    options = train.section("scheduler")
    kind = options.get("type", str).lower()
    if options.peek("last_epoch") == -1:  # the start, where every schedule here begins
        options.ignore("last_epoch")
    if kind == "linearlr" and linear_decays and not options.unread():
        return {"type": "linear"}
    if kind == "kneelr":
        steps = options.get("total_steps", Count, train.get("total_iter", Count))
        if steps != train.get("total_iter", Count):
            options.refuse(
                "total_steps", "must be `total_iter` here, where the rate reaches 0 as the run ends"
            )
        return {"type": "linear", "start": int(steps * options.get("explore_ratio", NonNegative, 0.5))}
    if kind == "cosineannealingwarmuplr":
        steps, warming = options.get("total_iters", Count), options.get("warmup_iters", Natural, 0)
        # The warm-up covers the first period, whose lowest rate falls on the step after it.
        periods = options.located([warming, steps - warming] if warming else [steps], "total_iters")
        return {"type": "cosine", "periods": periods, "warmup": warming and warming + 2}
    if kind == "cosineannealingrestartlr":
        return {
            "type": "cosine",
            "periods": options.copy("periods", list[Count], REQUIRED),
            "restart_weights": options.copy("restart_weights"),
            "eta_min": options.copy("eta_min"),
        }
    if kind in ("multisteplr", "multisteprestartlr"):
        return _multistep(options)
    if kind in _TORCH_SCHEDULERS:
        name = f"torch.optim.lr_scheduler:{_TORCH_SCHEDULERS[kind]}"
        return as_written(options) | {"type": options.located(name, "type")}
    options.refuse_section(
        "type", f"'{options.get('type')}' has no counterpart here. Without it, the rate is constant."
    )
    return {"type": "constant"}


def _multistep(options: Options) -> dict[str, Any]:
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
    return schedule
