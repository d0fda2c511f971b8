"""Several images laid out as one picture."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn import functional as F

_GAP = 4
_DARK_GAP = 2
_CAPTION_HEIGHT = 14
_LEGIBLE_SIDE = 128


def sheet(rows: Sequence[Sequence[Tensor]], captions: Sequence[str] = (), *, dark: bool = False) -> Tensor:
    """CHW images in [0, 1], of any sizes, on a white or black RGB sheet with a caption over each column."""
    gap, background = (_DARK_GAP, 0.0) if dark else (_GAP, 1.0)
    height = max(image.shape[-2] for row in rows for image in row) + gap
    width = max(image.shape[-1] for row in rows for image in row) + gap
    top = _CAPTION_HEIGHT if captions else 0
    canvas = torch.full((3, top + height * len(rows) - gap, width * max(map(len, rows)) - gap), background)
    for row_index, row in enumerate(rows):
        for column, image in enumerate(row):
            y, x = top + row_index * height, column * width
            shown = image[:3] if len(image) >= 3 else image[:1]
            canvas[:, y : y + image.shape[-2], x : x + image.shape[-1]] = (
                shown.float().nan_to_num().clamp(0, 1)
            )
    if captions:
        canvas[:, :top] = _text_strip(captions, width, canvas.shape[-1])
    return canvas


def grid(images: Tensor, columns: int | None = None, *, smallest: int = 32, dark: bool = False) -> Tensor:
    """NCHW images on one sheet, square by default, enlarged to a width of at least `smallest`.

    A `dark` one is as torchvision's `make_grid`, with a black border, but keeps the images' channels.
    """
    enlarged = _enlarged(images, math.ceil(smallest / images.shape[-1]))
    rows = enlarged.split(columns or math.ceil(math.sqrt(len(images))))
    laid_out = sheet([list(row) for row in rows], dark=dark)
    return F.pad(laid_out[: images.shape[1]], [_DARK_GAP] * 4) if dark else laid_out


def contact_sheet(
    samples: Sequence[Sequence[Tensor]], captions: Sequence[Sequence[str]], files: Sequence[str] = ()
) -> Tensor:
    """A roughly square sheet of samples. Each is a row of captioned images, enlarged if they are tiny.

    With `files`, each has its file's name under it.
    """
    zoom = math.ceil(_LEGIBLE_SIDE / max(image.shape[-1] for image in samples[0]))
    cards = [
        sheet([[_enlarged(image, zoom) for image in images]], names)
        for images, names in zip(samples, captions, strict=True)
    ]
    if files:
        cards = [_signed(card, file) for card, file in zip(cards, files, strict=True)]
    height, width = cards[0].shape[-2:]
    columns = math.ceil(math.sqrt(len(cards) * height / width))
    return sheet([cards[first : first + columns] for first in range(0, len(cards), columns)])


def _signed(card: Tensor, file: str) -> Tensor:
    """A name that is too long loses its beginning, since files differ most at the end."""
    width, font = card.shape[-1], ImageFont.load_default()
    name = file.encode(errors="replace").decode().replace("\n", " ")
    endings = (name if start == 0 else f"...{name[start:]}" for start in range(len(name)))
    shown = next((text for text in endings if font.getlength(text) < width), "")
    return torch.cat((card, _text_strip([shown], width, width).expand(3, -1, -1)), dim=1)


def _text_strip(texts: Sequence[str], spacing: int, width: int) -> Tensor:
    strip = Image.new("L", (width, _CAPTION_HEIGHT), 255)
    for column, text in enumerate(texts):
        ImageDraw.Draw(strip).text((column * spacing + 1, 0), text, fill=0)
    return torch.from_numpy(np.array(strip)) / 255


def _enlarged(images: Tensor, zoom: int) -> Tensor:
    """Without smoothing."""
    return images.cpu().repeat_interleave(zoom, -1).repeat_interleave(zoom, -2)
