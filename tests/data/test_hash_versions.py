"""Stored runs hold these hashes. If one changes, keep its recipe for them and add a version."""

import numpy as np
import pytest
from PIL import Image

from raysr.data.classes import open_classes
from raysr.data.pairs.kinds import VAL_KINDS
from raysr.styles.generative.config import SquaresConfig
from raysr.styles.generative.squares import DatasetSquares, StoredSquares

IMAGE = Image.fromarray((np.arange(16 * 20 * 3) * 7 % 251).astype(np.uint8).reshape(16, 20, 3))
STEPS = ["blur", "sinc", "resize", "gaussian_noise", "poisson_noise", "jpeg", "webp", "sharpen"]


@pytest.mark.parametrize(
    ("degradation", "stored"),
    [({}, "9f04dd1dc99ab9d3"), ({"second": False}, "1f63adc1fc352853"), (STEPS, "3a86516168fd56b3")],
)
def test_a_degraded_set_has_the_hash_of_version_1(tmp_path, degradation, stored):
    IMAGE.save(tmp_path / "a.png")
    section = VAL_KINDS.read({"hr": str(tmp_path), "degradation": degradation})
    assert section.open(scale=4, channels=3, min_size=1).fingerprint == stored


@pytest.mark.parametrize(
    ("keys", "of_folder", "of_dataset"),
    [
        ({"channels": 1}, "0411e079066b1353", "94bf4e16b5c6454a"),
        ({"crop": "random", "resize": 12}, "8d4a4c7eecba32b3", "5586a85cefd62135"),
    ],
)
def test_squares_have_the_hash_of_version_1(tmp_path, keys, of_folder, of_dataset):
    IMAGE.save(tmp_path / "a.png")
    config = SquaresConfig(size=8, **keys)
    stored = StoredSquares(open_classes(tmp_path, channels=config.channels), config)
    assert stored.fingerprint(0, 1)[:16] == of_folder
    assert DatasetSquares([IMAGE], config, labelled=False).fingerprint(0, 1)[:16] == of_dataset
