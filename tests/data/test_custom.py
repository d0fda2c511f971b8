import random
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from raysr.data.custom import DatasetSource
from raysr.errors import InputError


class Augmenting:
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return {"index": index, "torch": torch.rand(()), "numpy": np.random.rand(), "python": random.random()}


def test_random_augmentation_depends_only_on_seed_and_position():
    whole = DatasetSource(Augmenting(), 0).batch(range(6))
    resumed = DatasetSource(Augmenting(), 0).batch(range(4, 6))
    reseeded = DatasetSource(Augmenting(), 1).batch(range(6))
    assert all(torch.equal(whole[key][4:], resumed[key]) for key in whole)
    assert sorted(whole["index"][:3].tolist()) == [0, 1, 2]
    draws = [batch[key].float() for batch in (whole, reseeded) for key in ("torch", "numpy", "python")]
    assert len(torch.cat(draws).unique()) == 36


def test_global_generators_go_on_undisturbed():
    def draws_after(action):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(5)
            np.random.seed(5)
            random.seed(5)
            action()
            return torch.rand(()).item(), np.random.rand(), random.random()

    assert draws_after(lambda: DatasetSource(Augmenting(), 0).batch(range(4))) == draws_after(lambda: None)


def test_numbers_are_kept_and_text_is_left_out():
    flipped = np.arange(3, dtype=np.uint8)[::-1]
    item = {"flipped": flipped, "box": [1, 2], "weight": 0.5, "path": Path("a"), "tags": ["a"], "none": None}
    batch = DatasetSource([item], 0).batch(range(1))
    assert {key: (value.dtype, value.tolist()) for key, value in batch.items()} == {
        "flipped": (torch.uint8, [[2, 1, 0]]),
        "box": (torch.int64, [[1, 2]]),
        "weight": (torch.float32, [0.5]),
    }


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (iter([]), "map-style"),
        ([], "is empty"),
        ([(torch.zeros(1), 0)], r"list\[0\] is a tuple. Return a dict"),
        ([{"path": "a.png"}], "no tensor"),
        ([{"hr": Image.new("F", (1, 1))}], r"list\[0\]\['hr'\] has signed, 32-bit or floating-point"),
        ([{"a": [[1], [1, 2]]}], "differing shapes"),
        ([{"a": torch.zeros(1)}, {"a": torch.zeros(2)}], r"a: float32\[2\].*same keys, types and shapes"),
        ([{"a": 1}, {"b": 1}], "same keys"),
    ],
)
def test_wrong_forms_are_explained(dataset, message):
    with pytest.raises(InputError, match=message):
        DatasetSource(dataset, 0).batch(range(2))


@pytest.mark.parametrize(
    ("mode", "colour", "channels", "expected"),
    [
        ("RGB", (10, 20, 30), None, [10, 20, 30]),
        ("RGB", (255, 0, 0), 1, [76]),
        ("RGBA", (0, 0, 0, 51), None, [204, 204, 204]),
        ("LA", (0, 51), None, [204]),
        ("L", 7, None, [7]),
        ("L", 7, 3, [7, 7, 7]),
        ("P", (9, 8, 7), None, [9, 8, 7]),
        ("I;16", 40000, None, [40000]),
    ],
)
def test_pil_images_are_read_as_files_are(mode, colour, channels, expected):
    image = Image.new(mode, (4, 2), colour)
    batch = DatasetSource([{"hr": image, "frames": [image] * 5}], 0, channels).batch(range(1))
    assert batch["hr"].shape == (1, len(expected), 2, 4) and batch["frames"].shape[:2] == (1, 5)
    assert batch["hr"][0, :, 1, 3].tolist() == expected
    assert batch["hr"].dtype == (torch.uint16 if mode == "I;16" else torch.uint8)
