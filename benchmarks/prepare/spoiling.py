"""A pile of good photographs and of ones that are spoilt in known ways."""

import io
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageFilter, ImageOps

Change = Callable[[Image.Image, np.random.Generator], Image.Image]
SMOOTH = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)


def encoded(image: Image.Image, kind: str = "PNG", **options: int) -> bytes:
    content = io.BytesIO()
    image.save(content, kind, **({"compress_level": 0} if kind == "PNG" else options))
    return content.getvalue()


def recompressed(image: Image.Image, quality: int) -> Image.Image:
    return Image.open(io.BytesIO(encoded(image, "JPEG", quality=int(quality)))).convert("RGB")


def resized(image: Image.Image, factor: float, how: Image.Resampling = SMOOTH[1]) -> Image.Image:
    return image.resize((round(image.width * factor), round(image.height * factor)), how)


def _washed_out(image, random):
    """A wall or a sky: a ramp, a trace of the scene and a sensor's noise."""
    pixels = np.asarray(image, np.float32) * random.uniform(0, 0.03) + random.uniform(20, 190, 3)
    pixels += np.linspace(0, random.uniform(0, 40), image.height)[:, None, None]
    return Image.fromarray((pixels + random.normal(0, 1, pixels.shape)).round().clip(0, 255).astype(np.uint8))


def _shaken(image, random):
    length, angle = random.uniform(4, 10), random.uniform(0, np.pi)
    end = np.array([np.cos(angle), np.sin(angle)]) * length
    kernel = np.zeros((21, 21), np.float32)
    cv2.line(kernel, (10 - end).round().astype(int), (10 + end).round().astype(int), 1.0)
    return Image.fromarray(cv2.filter2D(np.asarray(image), -1, kernel / kernel.sum()))


def _blurred_and_noisy(image, random):
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(random.uniform(1.5, 4))), np.float32)
    pixels += random.normal(0, random.uniform(1, 3), (*pixels.shape[:2], 1))
    return recompressed(Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8)), 92)


def _enlarged(image, random):
    factor = random.uniform(1.5, 4)
    return resized(resized(image, 1 / factor), factor, SMOOTH[random.integers(3)])


def _pixelated(image, random):
    factor = random.choice([1.5, 2, 3, 4])
    return resized(resized(image, 1 / factor), factor, Image.Resampling.NEAREST)


def _blocks_off_the_grid(image, random):
    left, top = random.integers(1, 8, 2).tolist()
    return recompressed(image, random.integers(5, 41)).crop((left, top, *image.size))


def _bokeh(image, random):
    """A sharp subject, on a tenth to a quarter of the frame, before a blurred background."""
    edges = np.abs(cv2.Laplacian(np.asarray(image.convert("L")), cv2.CV_32F))
    radius = round(np.sqrt(random.uniform(0.1, 0.25) * edges.size / np.pi))
    inner = cv2.blur(edges, (radius, radius))[radius:-radius, radius:-radius]
    y, x = np.unravel_index(inner.argmax(), inner.shape)
    mask = cv2.circle(np.zeros(edges.shape, np.uint8), (int(x) + radius, int(y) + radius), radius, 255, -1)
    background = image.filter(ImageFilter.GaussianBlur(random.uniform(3, 8)))
    return Image.composite(image, background, Image.fromarray(cv2.GaussianBlur(mask, (0, 0), 4)))


GOOD: dict[str, Change] = {
    "untouched": lambda image, random: image,
    "blurred background": _bokeh,
    "JPEG 85-95": lambda image, random: recompressed(image, random.integers(85, 96)),
}
SPOILT: dict[str, Change] = {
    "thumbnail": lambda image, random: resized(image, random.uniform(48, 200) / min(image.size)),
    "flat": _washed_out,
    "defocused": lambda image, random: image.filter(ImageFilter.GaussianBlur(random.uniform(1.2, 4))),
    "defocused, noisy": _blurred_and_noisy,
    "shaken": _shaken,
    "enlarged": _enlarged,
    "enlarged, JPEG 90": lambda image, random: recompressed(_enlarged(image, random), 90),
    "pixelated": _pixelated,
    "JPEG 5-40": lambda image, random: recompressed(image, random.integers(5, 41)),
    "JPEG 5-40, cropped": _blocks_off_the_grid,
    "WebP 5-40": lambda image, random: Image.open(
        io.BytesIO(encoded(image, "WEBP", quality=int(random.integers(5, 41)), method=2))
    ),
}
COPIES: dict[str, Change] = {
    "original": lambda image, random: image,
    "shrunk": lambda image, random: resized(image, random.uniform(0.8, 0.95), SMOOTH[random.integers(3)]),
    "a little enlarged": lambda image, random: resized(image, random.uniform(1.05, 1.25)),
    "JPEG 70-90": lambda image, random: recompressed(image, random.integers(70, 91)),
    "mirrored, JPEG 85": lambda image, random: recompressed(ImageOps.mirror(image), 85),
    "trimmed by 1-2%": lambda image, random: ImageOps.crop(image, int(random.integers(2, 5))),
}


def photographs(data: Path, half: str) -> list[Path]:
    """`setting` has those on which the thresholds were set, and `counting` has the others."""
    berkeley = sorted((data / "bsds200").iterdir())
    if half == "setting":
        return berkeley[::2]
    return [*berkeley[1::2], *sorted((data / "set14/x4/hr").iterdir())]


def write_changed(files: list[Path], folder: Path, change: Change, seed: int = 0) -> None:
    """The files keep their stems. All but WebP are saved as PNG, so that no header tells what was done."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, file in enumerate(files):
        image = change(Image.open(file).convert("RGB"), np.random.default_rng([seed, number]))
        if image.format == "WEBP":
            (folder / f"{file.stem}.webp").write_bytes(image.fp.getvalue())
        else:
            (folder / f"{file.stem}.png").write_bytes(encoded(image))
