"""A recorded burst is many files, and a change to any of them is a change of the data."""

import cv2
import pytest

import raysr
from tests.styles.burst.parts import write_synthetic_burst


@pytest.mark.parametrize("pattern", ["im_raw_02.png", "im_rgb.png"])
def test_a_later_frame_or_the_ground_truth_is_noticed(raysr_command, tmp_path, pattern):
    write_synthetic_burst(tmp_path / "bursts")
    keys = {
        "style": "burst",
        "scale": 4,
        "data": {"frames": 3, "train": {"bursts": "bursts", "patch": 32}},
        "generator": {"type": "burstnet", "num_feat": 2, "num_group": 1, "num_block": 1},
        "losses": {"pixel": {"type": "mse"}},
        "train": {"steps": 1, "batch_size": 1},
        "tracking": False,
    }
    assert raysr.run(raysr.load(keys), local=True).status == "finished"
    file = sorted((tmp_path / "bursts").rglob(pattern))[1]
    cv2.imwrite(str(file), cv2.imread(str(file), cv2.IMREAD_UNCHANGED) // 2)
    with pytest.raises(raysr.InputError, match=f"altered {file.parent.name}"):
        raysr.run(raysr.load(keys), local=True)
