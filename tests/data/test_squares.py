import numpy as np
import pytest
import torch
from PIL import Image

from raysr.data.classes import open_classes
from raysr.errors import InputError
from raysr.styles.generative.squares import DatasetSquares, StoredSquares


def test_the_central_square_is_kept_whatever_the_shape_and_depth(tmp_path, write):
    write("a/wide.png", np.pad(np.full((20, 20), 51, np.uint8), ((0, 0), (7, 7)), constant_values=255))
    write("b/tall.png", np.pad(np.full((5, 5), 30000, np.uint16), ((3, 3), (0, 0))))
    batch = StoredSquares(open_classes(tmp_path, channels=1), 8).batch(0, range(2))
    expected = torch.tensor([0.2, 30000 / 65535])[batch["label"]].view(2, 1, 1, 1).expand(2, 1, 8, 8)
    torch.testing.assert_close(batch["image"], expected)


def test_the_fingerprint_follows_the_pixels(tmp_path, write):
    def fingerprint():
        return StoredSquares(open_classes(tmp_path, channels=3), 8).fingerprint(0, 1)

    write("a.png")
    first = fingerprint()
    (tmp_path / "a.png").rename(tmp_path / "b.png")
    assert fingerprint() == first
    write("b.png")
    assert fingerprint() != first


class Items(list):
    classes = ("a", "b")


@pytest.mark.parametrize(
    "item",
    [
        (Image.new("L", (9, 6), 51), 1),
        {"image": np.full((3, 4, 4), 51, np.uint8), "label": np.int64(1)},
        [torch.full((3, 2, 2), 0.2), torch.tensor(1)],
    ],
)
def test_a_dataset_s_items_are_read_in_their_usual_forms(item):
    batch = DatasetSquares(Items([item]), 4, 3, labelled=True).batch(0, range(1))
    torch.testing.assert_close(batch, {"image": torch.full((1, 3, 4, 4), 0.2), "label": torch.tensor([1])})


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ([(torch.zeros(3, 4, 4), 0)], "a list called `classes`"),
        (Items([(torch.zeros(3, 4, 4), 2)]), "from 0 to 1"),
        (Items([torch.zeros(3, 4, 4)]), "is None"),
        (Items([(-torch.ones(3, 4, 4), 0)]), "not normalised"),
        (Items([(np.zeros((4, 4, 3)), 0)]), "channels first"),
        (Items([{"hr": torch.zeros(3, 4, 4)}]), "holds no image"),
    ],
)
def test_a_wrong_item_is_explained(dataset, message):
    with pytest.raises(InputError, match=message):
        DatasetSquares(dataset, 4, 3, labelled=True).batch(0, range(1))
