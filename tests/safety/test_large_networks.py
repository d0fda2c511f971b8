"""An absurdly large network is refused within seconds, whichever argument makes it so."""

import time

import pytest
from torch import nn

from tests.harness import write_experiment
from tests.parts import TINY


class Deep(nn.Sequential):
    def __init__(self, depth: int = 4):
        super().__init__(*(nn.Conv2d(256, 256, 3) for _ in range(depth)))


@pytest.mark.parametrize(
    ("section", "key"),
    [
        ({"type": "compact", "num_conv": 1e8}, "num_conv"),
        ({"type": "compact", "num_conv": 1e8, "num_feat": 1}, "num_conv"),
        ({"type": "compact", "num_conv": 1e8, "num_feat": 2000}, "num_conv"),
        ({"type": "rrdbnet", "num_grow_ch": 20_000}, "num_grow_ch"),
        ({"type": "rcan", "n_resblocks": 1e8}, "n_resblocks"),
        ({"type": "swinir", "depths": [100_000_000], "num_heads": [6]}, "depths"),
        ({"type": "swinir", "window_size": 1000, "img_size": 2000}, "window_size"),
        ({"type": "tests.safety.test_large_networks:Deep", "depth": 1e8}, "depth"),
    ],
    ids=range(8),
)
def test_it_is_refused_in_seconds(raysr_command, tmp_path, section, key):
    file = write_experiment(tmp_path, TINY | {"generator": section})
    began = time.process_time()
    said = raysr_command("check", file, status=2).err
    assert f"generator.{key}: " in said and "fit in this machine's memory" in said
    assert time.process_time() - began < 10


def test_a_network_that_is_merely_deep_is_built(raysr_command, tmp_path):
    raysr_command("check", write_experiment(tmp_path, TINY), "generator.num_conv=200")
