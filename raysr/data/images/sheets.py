"""Several images laid out as one picture."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

_GAP = 4
_CAPTION_HEIGHT = 14
_LEGIBLE_SIDE = 128


def sheet(rows: Sequence[Sequence[Tensor]], captions: Sequence[str] = ()) -> Tensor:
    """CHW images in [0, 1], of any sizes, on a white RGB sheet with a caption over each column."""
    height = max(image.shape[-2] for row in rows for image in row) + _GAP
    width = max(image.shape[-1] for row in rows for image in row) + _GAP
    top = _CAPTION_HEIGHT if captions else 0
    canvas = torch.ones(3, top + height * len(rows) - _GAP, width * max(map(len, rows)) - _GAP)
    for row_index, row in enumerate(rows):
        for column, image in enumerate(row):
            y, x = top + row_index * height, column * width
            shown = image[:3] if len(image) >= 3 else image[:1]
            canvas[:, y : y + image.shape[-2], x : x + image.shape[-1]] = (
                shown.float().nan_to_num().clamp(0, 1)
            )
    if captions:
        strip = Image.new("L", (canvas.shape[-1], top), 255)
        for column, caption in enumerate(captions):
            ImageDraw.Draw(strip).text((column * width + 1, 0), caption, fill=0)
        canvas[:, :top] = torch.from_numpy(np.array(strip)) / 255
    return canvas


def contact_sheet(samples: Sequence[Sequence[Tensor]], captions: Sequence[Sequence[str]]) -> Tensor:
    """A roughly square sheet of samples. Each is a row of captioned images, enlarged if they are tiny."""
    zoom = math.ceil(_LEGIBLE_SIDE / max(image.shape[-1] for image in samples[0]))
    cards = [
        sheet(
            [[image.cpu().repeat_interleave(zoom, -1).repeat_interleave(zoom, -2) for image in images]], names
        )
        for images, names in zip(samples, captions, strict=True)
    ]
    height, width = cards[0].shape[-2:]
    columns = math.ceil(math.sqrt(len(cards) * height / width))
    return sheet([cards[first : first + columns] for first in range(0, len(cards), columns)])
