"""WebP compression by libwebp, which runs on the CPU."""

import io

import numpy as np
from PIL import Image
from torch import Tensor

from raysr.data.images.codec import to_float


def compress_webp(image: Tensor, quality: float) -> Tensor:
    """An RGB or grey CHW image, saved and read again."""
    pixels = image.clamp(0, 1).mul_(255).round_().byte().permute(1, 2, 0).squeeze(2).cpu().numpy()
    source, file = Image.fromarray(pixels), io.BytesIO()
    source.save(file, "WEBP", quality=quality)
    with Image.open(file) as saved:
        return to_float(np.atleast_3d(np.asarray(saved.convert(source.mode)))).to(image.device)
