"""The options of BasicSR's own three runs, converted, give those runs."""

import json

import pytest

import raysr
from raysr.styles.sr.style import SuperResolution
from tests.harness import train
from tests.importers.files import PLAIN
from tests.styles.test_sr_reference import SamplesInOrder, assert_reproduces


@pytest.mark.parametrize("name", ["sr", "srgan", "esrgan"])
def test_a_converted_file_reproduces_basicsr(shared, convert, monkeypatch, name):
    networks = shared / "reference/networks"
    options = PLAIN | json.loads((shared / f"reference/steps/{name}.json").read_text())["options"]
    options["network_g"] = json.loads((networks / "arguments.json").read_text())["msrresnet_x4"]
    convert(
        *(
            "scale=4",
            "datasets.val=null",
            "datasets.train.gt_size=128",
            "datasets.train.batch_size_per_gpu=4",
        ),
        f"path.pretrain_network_g={networks / 'msrresnet_x4.pth'}",
        f"path.pretrain_network_d={networks / 'vgg_discriminator.pth'}",
        base=options,
    )
    monkeypatch.setattr(SuperResolution, "training_data", lambda config: SamplesInOrder(shared))
    outcome = train(raysr.load("converted.yml", ["train.memory_format=contiguous"]))
    assert_reproduces(outcome, shared, name)
