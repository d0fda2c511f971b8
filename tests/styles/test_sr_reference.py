"""The `sr` style against twelve iterations of BasicSR."""

import json

import pytest
import torch
from safetensors.torch import load_file

from raysr.data.sets import OpenedSet
from raysr.styles.sr.style import SuperResolution
from tests.harness import experiment_from, train

LOGGED_AS = {
    "lr_g": "lr/generator",
    "l_pix": "loss/pixel",
    "l_g_pix": "loss/pixel",
    "l_g_gan": "loss/adversarial",
    "l_d_real": "loss/discriminator/real",
    "l_d_fake": "loss/discriminator/fake",
    "out_d_real": "discriminator/real_logit",
    "out_d_fake": "discriminator/fake_logit",
}


class SamplesInOrder(OpenedSet):
    def __init__(self, shared):
        samples = load_file(shared / "reference/steps/samples.safetensors")
        small, large = sorted(samples.values(), key=torch.numel)
        self.samples = {"lr": small, "hr": large}

    def __len__(self):
        return 8

    def batch(self, positions):
        return {key: images[[position % 8 for position in positions]] for key, images in self.samples.items()}


def reference_experiment(shared, name):
    networks = shared / "reference/networks"
    adam = {"type": "adam", "lr": 1e-3, "betas": [0.9, 0.99]}
    values = {
        "data": {"train": {"hr": "unused", "patch": 128}},
        "generator": {
            "type": "msrresnet",
            "num_feat": 8,
            "num_block": 2,
            "weights": str(networks / "msrresnet_x4.pth"),
        },
        "train": {
            "steps": 12,
            "batch_size": 4,
            "ema": 0.9,
            "ema_warmup": False,
            "log_every": 1,
            "checkpoint_every": 12,
        },
    }
    if name == "sr":
        cosine = {
            "type": "cosine",
            "periods": [6, 6],
            "restart_weights": [1, 0.5],
            "eta_min": 1e-6,
            "warmup": 3,
        }
        return values | {
            "losses": {"pixel": {"type": "charbonnier"}},
            "optimizers": {"generator": adam | {"schedule": cosine}},
        }
    adam["schedule"] = {"type": "multistep", "milestones": [5, 9], "gamma": 0.5}
    thinned = {"every": 2, "after": 3} if name == "srgan" else {}
    return values | {
        "discriminator": {"type": "vgg", "num_feat": 2, "weights": str(networks / "vgg_discriminator.pth")},
        "losses": {
            "pixel": {"type": "l1"},
            "adversarial": {"type": "lsgan" if name == "srgan" else "relativistic", "weight": 0.05},
        },
        "optimizers": {"generator": adam | thinned, "discriminator": adam | {"lr": 5e-4}},
    }


def assert_reproduces(outcome, shared, name, network="generator", logged_as=LOGGED_AS, unchecked=()):
    rows = json.loads((shared / f"reference/steps/{name}.json").read_text())["log"]
    for theirs in {key for row in rows for key in row} - {"iteration", *unchecked}:
        expected = {row["iteration"]: row[theirs] for row in rows if theirs in row}
        tolerance = 1e-12 if theirs == "lr_g" else 1e-4
        assert outcome.logged(logged_as[theirs]) == pytest.approx(expected, abs=tolerance), theirs
    final = torch.load(shared / f"reference/steps/{name}.final_g.pth", weights_only=True)
    saved = outcome.checkpoint()["components"]
    for ours, theirs in (("networks", "params"), ("averages", "params_ema")):
        torch.testing.assert_close(dict(saved[ours][network]), dict(final[theirs]), atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", ["sr", "srgan", "esrgan"])
def test_twelve_steps_in_channels_last_match_basicsr(shared, tmp_path, monkeypatch, name):
    """tests/importers/test_basicsr_reference.py has the same runs in the contiguous format."""
    monkeypatch.setattr(SuperResolution, "training_data", lambda config: SamplesInOrder(shared))
    experiment = experiment_from(
        tmp_path, reference_experiment(shared, name), "train.memory_format=channels_last"
    )
    # The mean logits are no losses: the relativistic loss leaves them free, and other rounding moves them.
    assert_reproduces(train(experiment), shared, name, unchecked=("out_d_real", "out_d_fake"))
