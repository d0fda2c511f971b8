import pytest

from raysr.data.images.listing import list_images
from raysr.errors import InputError


def test_nested_sorted_and_without_litter(tmp_path):
    wanted = ["a [1].JPG", "b/c/é.webp", "b/d.png", "z.v2.tiff"]
    litter = [".DS_Store", "._z.png", "Thumbs.db", ".ipynb_checkpoints/a.png", "__MACOSX/a.png", "notes.txt"]
    for name in [*reversed(wanted), *litter]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    files = list_images(tmp_path)
    assert [file.name for file in files] == wanted
    assert (files[3].path, files[3].stem) == (tmp_path / "z.v2.tiff", "z.v2")


def test_links_are_followed_but_not_in_circles(tmp_path, write):
    write("elsewhere/a.png")
    (tmp_path / "set").mkdir()
    (tmp_path / "set/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/loop").symlink_to(tmp_path / "set")
    (tmp_path / "set/broken.png").symlink_to(tmp_path / "gone.png")
    assert [file.name for file in list_images(tmp_path / "set")] == ["broken.png", "linked/a.png"]


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("{}/imagse", "does not exist. Did you mean 'images'"),
        ("{}/no/such/folder", "does not exist"),
        ("{}/images", "no images in"),
        ("{}/a.png", "not a folder"),
        ("builtin:photos/vall", "Did you mean 'builtin:photos/val'"),
        ("nowhere://key:secret@bucket/images", "^cannot open nowhere://(?!.*secret)"),
    ],
)
def test_wrong_locations(tmp_path, location, message):
    (tmp_path / "images").mkdir()
    (tmp_path / "a.png").touch()
    with pytest.raises(InputError, match=message):
        list_images(location.format(tmp_path))


def test_builtin_sets_exist_and_share_no_scene():
    train, val = (list_images(f"builtin:photos/{side}") for side in ("train", "val"))
    assert all(file.path.is_file() for file in train + val)
    assert not {file.stem.split("_")[0] for file in train} & {file.stem.split("_")[0] for file in val}
