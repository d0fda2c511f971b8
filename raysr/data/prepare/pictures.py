"""Small pictures of images, for the report."""

import base64
import io
import json
from collections.abc import Iterable
from typing import NamedTuple

from PIL import Image

from raysr.data.images.codec import read_image
from raysr.data.prepare.items import Item, Original, in_batches
from raysr.data.prepare.workers import Workers
from raysr.storage.paths import StoredPath

THUMBNAIL, CROP = 144, 72


class Pictures(NamedTuple):
    """Both in base64."""

    whole: str
    """A JPEG."""
    crop: str
    """A PNG of the busiest place, pixel for pixel."""


def make_pictures(items: Iterable[Item], file: StoredPath, workers: Workers) -> dict[str, Pictures]:
    """By digest. They are stored in `file`, so that a later run need not read their images again."""
    stored = json.loads(file.read()) if file.is_file() else {}
    by_digest = {item.measures.digest: item for item in items}
    pictures = {digest: Pictures(*stored[digest]) for digest in by_digest if digest in stored}
    new = [
        (digest, item.original, item.measures.focus_x, item.measures.focus_y)
        for digest, item in by_digest.items()
        if digest not in pictures
    ]
    batches = list(in_batches(new, lambda task: task[1].entry.size))
    pictures |= {task[0]: made for task, made in workers.each(_draw_batch, batches, "Drawing the report")}
    file.write(json.dumps(pictures).encode())
    return pictures


def _draw_batch(tasks: list[tuple[str, Original, int, int]]) -> list[Pictures]:
    return [_draw(*task[1:]) for task in tasks]


def _draw(original: Original, x: int, y: int) -> Pictures:
    pixels = read_image(original.entry.name, content=original.read())
    image = Image.fromarray(pixels if pixels.itemsize == 1 else (pixels >> 8).astype("uint8"))
    left, top = (
        max(min(middle - CROP // 2, side - CROP), 0) for middle, side in zip((x, y), image.size, strict=True)
    )
    crop = image.crop((left, top, min(left + CROP, image.width), min(top + CROP, image.height)))
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    return Pictures(_encoded(image, "JPEG"), _encoded(crop, "PNG"))


def _encoded(image: Image.Image, kind: str) -> str:
    content = io.BytesIO()
    image.save(content, kind, quality=85)
    return base64.b64encode(content.getvalue()).decode()
