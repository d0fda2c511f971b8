import numpy as np
import pytest
import torch
from PIL import Image

from raysr.data.classes import open_classes
from raysr.errors import InputError
from raysr.styles.generative.config import SquaresConfig
from raysr.styles.generative.squares import DatasetSquares, StoredSquares


def test_the_central_square_is_kept_whatever_the_shape_and_depth(tmp_path, write):
    write("a/wide.png", np.pad(np.full((20, 20), 51, np.uint8), ((0, 0), (7, 7)), constant_values=255))
    write("b/tall.png", np.pad(np.full((5, 5), 30000, np.uint16), ((3, 3), (0, 0))))
    batch = StoredSquares(open_classes(tmp_path, channels=1), SquaresConfig(size=8)).batch(0, range(2))
    expected = torch.tensor([0.2, 30000 / 65535])[batch["label"]].view(2, 1, 1, 1).expand(2, 1, 8, 8)
    torch.testing.assert_close(batch["image"], expected)


def test_the_fingerprint_follows_the_pixels(tmp_path, write):
    def fingerprint():
        return StoredSquares(open_classes(tmp_path, channels=3), SquaresConfig(size=8)).fingerprint(0, 1)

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
        (Image.new("RGBA", (4, 4), (0, 0, 0, 204)), 1),
        (Image.new("I;16", (4, 4), 13107), 1),
        {"image": np.full((3, 4, 4), 51, np.uint8), "label": np.int64(1)},
        [torch.full((3, 2, 2), 0.2), torch.tensor(1)],
    ],
)
def test_a_dataset_s_items_are_read_in_their_usual_forms(item):
    batch = DatasetSquares(Items([item]), SquaresConfig(size=4), labelled=True).batch(0, range(1))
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
        DatasetSquares(dataset, SquaresConfig(size=4), labelled=True).batch(0, range(1))


def corners(squares, seed=0):
    """Where the crops of the coordinate image begin, once they are seen to be whole and unscaled."""
    images = (squares.batch(seed, range(300))["image"] * 255).round().long()
    starts = images[:, :2, :1, :1]
    assert (images[:, :2] - starts).eq(torch.from_numpy(np.indices((4, 4)))).all()
    return [tuple(start) for start in starts.flatten(1).tolist()]


def opened(kind, folder, pixels, config):
    if kind == "dataset":
        return DatasetSquares([Image.fromarray(pixels)], config, labelled=False)
    Image.fromarray(pixels).save(folder / "a.png")
    return StoredSquares(open_classes(folder, channels=3), config)


@pytest.mark.parametrize("kind", ["folder", "dataset"])
def test_random_crops_reach_every_place_and_follow_from_the_seed(tmp_path, kind):
    pixels = np.stack([*np.indices((6, 9)), np.zeros((6, 9))], axis=-1).astype(np.uint8)
    random, central = (
        opened(kind, tmp_path, pixels, SquaresConfig(size=4, resize="none", crop=crop))
        for crop in ("random", "center")
    )
    assert set(corners(random)) == {(top, left) for top in range(3) for left in range(6)}
    assert corners(random) == corners(random) != corners(random, seed=1)
    assert set(corners(central)) == {(1, 2)}
    assert random.fingerprint(0, 1) != central.fingerprint(0, 1)


@pytest.mark.parametrize("kind", ["folder", "dataset"])
@pytest.mark.parametrize(("side", "resize", "step"), [(40, None, 5), (40, 20, 2), (4, "none", 0.5)])
def test_the_shorter_side_is_resized_before_the_crop(tmp_path, kind, side, resize, step):
    ramp = np.broadcast_to(2 * np.arange(3 * side, dtype=np.uint8)[None, :, None], (side, 3 * side, 3))
    squares = opened(kind, tmp_path, ramp.copy(), SquaresConfig(size=8, resize=resize, crop="random"))
    images = squares.batch(0, range(40))["image"] * 255
    assert images.shape == (40, 3, 8, 8) and len(images.unique(dim=0)) > 8
    assert images.diff(dim=-1).median().item() == pytest.approx(2 * step, abs=0.01)
