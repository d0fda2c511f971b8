"""`raysr eval` never gives another score under the name of one that a run recorded."""

import json

import pytest
import torch
import torchvision

from tests.harness import write_experiment
from tests.parts import TINY
from tests.safety.test_outputs import RELEASED


@pytest.mark.slow
def test_a_metric_whose_weights_have_changed_is_left_out(raysr_command, tmp_path):
    def write_backbone(seed):
        torch.manual_seed(seed)
        torch.save(torchvision.models.resnet18().state_dict(), "backbone.pth")

    def scores(*options):
        return json.loads(raysr_command("eval", "runs/tiny", "--json", *options).out)

    write_backbone(0)
    metric = {"type": "feature_distance", "backbone": "resnet18", "weights": "backbone.pth"}
    data = TINY["data"] | {"val": {"photos": {"hr": str(RELEASED / "photos/hr")}}}
    values = TINY | {"data": data, "metrics": {"look": metric}, "tracking": False}
    raysr_command("train", write_experiment(tmp_path, values), "--local", "train.steps=1")
    assert "look" in scores()
    write_backbone(1)
    assert "look" not in scores()
    assert "look" in scores("--metric", json.dumps({"look": metric}))
