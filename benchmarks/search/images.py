"""The small sets of real images that the tasks train and validate on."""

import shutil
import tarfile
from pathlib import Path

from PIL import Image

PHOTOS, VALIDATION_SIDE, CHARACTERS = 50, 64, 20


def prepare(data: Path, folder: Path) -> None:
    """Fills `folder`, from `data` with `bsds200`, `set5`, `omniglot.tar.gz` and `cifar5k.tar.gz`."""
    if (folder / "ready").exists():
        return
    for split in ("train", "val"):
        (folder / "photos" / split).mkdir(parents=True, exist_ok=True)
    for photo in sorted((data / "bsds200").iterdir())[:PHOTOS]:
        shutil.copyfile(photo, folder / "photos/train" / photo.name)
    for photo in (data / "set5/x2/hr").iterdir():
        with Image.open(photo) as image:
            side = VALIDATION_SIDE
            left, top = (image.width - side) // 2, (image.height - side) // 2
            image.crop((left, top, left + side, top + side)).save(folder / "photos/val" / photo.name)
    for name in ("omniglot", "cifar5k"):
        with tarfile.open(data / f"{name}.tar.gz") as archive:
            archive.extractall(folder, filter="data")
    for character in sorted((folder / "omniglot/test").iterdir())[::5][:CHARACTERS]:
        shutil.copytree(character, folder / "omniglot/val" / character.name, dirs_exist_ok=True)
    (folder / "ready").touch()
