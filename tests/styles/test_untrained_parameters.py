"""A part of the user's own whose parameters no optimizer gets is named, in every style."""

from pathlib import Path

import pytest
import torch
from torch import nn

import raysr
from raysr.training.device.world import World
from raysr.training.setup import TrialSetup

EXAMPLES = Path(__file__).parents[2] / "experiments"


class Weighted(nn.Module):
    def __init__(self, frozen: bool):
        super().__init__()
        self.scales = nn.Parameter(torch.ones(3), requires_grad=not frozen)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    ("style", "key", "more"),
    [
        ("sr", "losses.mine", ()),
        ("burst", "losses.mine", ()),
        ("generative", "losses.mine", ()),
        ("graph", "steps.restore.losses.mine", ("steps.restore.losses.mine.fake=sr",)),
        ("metric", "selectors.mine", ("losses.more={type: triplet, selector: mine}",)),
    ],
)
def test_they_are_named(tmp_path, caplog, style, key, more, frozen):
    part = f"{key}={{type: '{__name__}:Weighted', frozen: {frozen}}}"
    experiment = raysr.load(EXAMPLES / f"{style}.yml", [part, *more, "tune=null", f"output={tmp_path}"])
    TrialSetup.load(experiment, World(torch.device("cpu")), experiment.run_folder).build()
    assert (f"{key} has 3 parameter(s) that are never trained" in caplog.text) != frozen
    assert caplog.text.count("never trained") <= 1
