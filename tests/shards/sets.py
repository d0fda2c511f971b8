"""Small sets of shards whose pixels tell where they come from."""

import io
import tarfile

import numpy as np
from PIL import Image

from raysr.data.pairs.config import TrainPairsConfig
from raysr.data.pairs.datasets import TrainPairs
from raysr.data.shards.writing import Encoded, Sample, write_index, write_shard
from raysr.storage.paths import StoredPath


def picture(number, height=16, width=None):
    """Red is the image's number, green the row and blue the column."""
    rows, columns = np.mgrid[:height, : width or height]
    return np.dstack([np.full_like(rows, number % 256), rows, columns]).astype(np.uint8)


def encoded(pixels, extension=".png"):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, Image.registered_extensions()[extension])
    return Encoded(content.getvalue(), extension)


def write_set(folder, samples, per_shard=10, tile=0):
    place, samples = StoredPath(str(folder)), list(samples)
    names = [f"{first:05d}" for first in range(0, len(samples), per_shard)]
    for name in names:
        write_shard(place, name, samples[int(name) : int(name) + per_shard], tile)
    write_index(place, names)
    return folder


def numbered(folder, count, side=16, per_shard=10, classes=0):
    samples = (
        Sample(
            f"p{number}",
            encoded(picture(number, side)),
            label=f"c{number % classes:02d}" if classes else None,
        )
        for number in range(count)
    )
    return write_set(folder, samples, per_shard)


def write_tar(path, files):
    """As another program would."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def pairs(folder, *, seed=0, batch_size=4, scale=2, patch=16, **keys):
    config = TrainPairsConfig(hr=folder, patch=patch, flip=False, rotate=False, **keys)
    return TrainPairs(config, scale=scale, seed=seed, batch_size=batch_size)


def numbers(source, positions):
    return source.batch(positions)["hr"][:, 0, 0, 0].tolist()
