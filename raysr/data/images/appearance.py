"""What a file says about how its pixels are shown: their colours, and their size on paper."""

import io
import itertools
import struct
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from raysr.data.images import png
from raysr.data.images.icc import display_profile
from raysr.errors import InputError

_CHUNK_SIZES = {b"gAMA": 4, b"cHRM": 32, b"sRGB": 1, b"cICP": 4, b"mDCV": 24, b"cLLI": 8}
_CHUNK_UNIT = 100_000
_METRES_PER_INCH = 0.0254
_HEAD = 2**16
_GIF_PROFILE = b"!\xff\x0bICCRGBG1012"

# By the numbers of ITU-T H.273, which `cICP` uses. Each has the x and y of white, red, green and blue.
_D65 = (0.3127, 0.3290)
_PRIMARIES = {
    1: (*_D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06),
    5: (*_D65, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06),
    **dict.fromkeys((6, 7), (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07)),
    9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
    12: (*_D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
_CURVES = {
    **dict.fromkeys((1, 6, 14, 15), (1 / 0.45, 1 / 1.099, 0.099 / 1.099, 1 / 4.5, 0.081)),
    4: (2.2,),
    5: (2.8,),
    8: (1.0,),
    13: (2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045),
}
_SRGB_PRIMARIES, _SRGB_CURVE, _UNSPECIFIED = 1, 13, 2
_ADOBE_RGB = {
    b"gAMA": struct.pack(">I", 45471),
    b"cHRM": struct.pack(">8I", 31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000),
}


class Density(NamedTuple):
    """Pixels to the inch. Without `per_inch`, only the ratio counts, which is the pixels' shape."""

    across: float
    down: float
    per_inch: bool = True


class Appearance(NamedTuple):
    profile: bytes | None = None
    """An ICC profile."""
    colour_chunks: Mapping[bytes, bytes] = {}
    """What names the colours beside a profile, in PNG's form: `gAMA`, `cICP` and the like."""
    density: Density | None = None

    def enlarged(self, factor: float) -> "Appearance":
        """For more pixels that fill the same paper."""
        if self.density is None or not self.density.per_inch:
            return self
        return self._replace(density=Density(self.density.across * factor, self.density.down * factor))

    def transposed(self) -> "Appearance":
        if self.density is None:
            return self
        across, down, per_inch = self.density
        return self._replace(density=Density(down, across, per_inch))

    def as_png_chunks(self) -> bytes:
        chunks = dict(self.colour_chunks)
        if self.profile:
            chunks[b"iCCP"] = b"ICC profile\0\0" + zlib.compress(self.profile)
        if self.density:
            unit = _METRES_PER_INCH if self.density.per_inch else 1
            sides = (min(max(round(side / unit), 1), 2**31 - 1) for side in self.density[:2])
            chunks[b"pHYs"] = struct.pack(">IIB", *sides, self.density.per_inch)
        return b"".join(itertools.starmap(png.chunk, chunks.items()))

    def as_profile(self, *, grey: bool = False) -> bytes | None:
        """The colours as an ICC profile, for any format but PNG. None is sRGB."""
        chunks = self.colour_chunks
        if self.profile:
            return self.profile
        if b"cICP" in chunks:
            primaries, curve, _, full_range = chunks[b"cICP"]
            if primaries not in _PRIMARIES or curve not in _CURVES or not full_range:
                raise InputError("is HDR, or has other colours that only a PNG can name. Write a .png.")
            if (primaries, curve) == (_SRGB_PRIMARIES, _SRGB_CURVE):
                return None
            return display_profile(_PRIMARIES[primaries], _CURVES[curve], grey=grey)
        if b"sRGB" in chunks:
            return None
        (gamma,) = np.frombuffer(chunks.get(b"gAMA", bytes(4)), ">u4") / _CHUNK_UNIT
        # Programs write a gamma of 1/2.2 where they mean sRGB, and viewers take it so.
        tone = _CURVES[_SRGB_CURVE] if gamma < 0.01 or abs(gamma - 1 / 2.2) < 1e-4 else (1 / gamma,)
        places = _chromaticities(chunks.get(b"cHRM"))
        if tone == _CURVES[_SRGB_CURVE] and np.allclose(places, _PRIMARIES[_SRGB_PRIMARIES], atol=1e-3):
            return None
        return display_profile(places, tone, grey=grey)

    def in_srgb(self, pixels: np.ndarray) -> np.ndarray:
        """8-bit RGB or RGBA pixels, converted for a format that names no colours."""
        from PIL import ImageCms

        if (profile := self.as_profile()) is None:
            return pixels
        try:
            own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            grey = own.profile.xcolor_space == "GRAY"
            image = Image.fromarray(pixels[..., 0] if grey else pixels[..., :3])
            shown = ImageCms.profileToProfile(image, own, ImageCms.createProfile("sRGB"), outputMode="RGB")
        except (OSError, ImageCms.PyCMSError) as error:
            raise InputError(
                f"has a colour profile that cannot be applied ({error}). Write a .png."
            ) from None
        return np.dstack((np.asarray(shown), pixels[..., 3:]))


def _chromaticities(content: bytes | None) -> tuple[float, ...]:
    """Those of a `cHRM`. As in viewers, one that spans no colours is passed over."""
    if content is not None:
        places = np.frombuffer(content, ">u4").reshape(4, 2) / _CHUNK_UNIT
        area = np.linalg.det(places[2:] - places[1])
        if places.max() <= 1 and places[0].min() > 0.1 and abs(area) > 1e-3:
            return tuple(places.ravel())
    return _PRIMARIES[_SRGB_PRIMARIES]


def appearance_of(image: Image.Image, file: BinaryIO, *, grey: bool) -> Appearance:
    """Of an image that was opened from the file, as it is stored. `grey` is how its pixels are read."""
    place = file.tell()
    profile = _gif_profile(file) if image.format == "GIF" else image.info.get("icc_profile")
    chunks = _colour_chunks(image, file)
    file.seek(place)
    # A profile can be for another colour space, as after a conversion from CMYK.
    fits = isinstance(profile, bytes) and profile[16:20] == (b"GRAY" if grey else b"RGB ")
    return Appearance(profile if fits else None, chunks, _density(image))


def _gif_profile(file: BinaryIO) -> bytes:
    file.seek(0)
    if (start := file.read(_HEAD).find(_GIF_PROFILE)) < 0:
        return b""
    file.seek(start + len(_GIF_PROFILE))
    return b"".join(iter(lambda: file.read(int.from_bytes(file.read(1))), b""))


def _colour_chunks(image: Image.Image, file: BinaryIO) -> Mapping[bytes, bytes]:
    if image.format == "PNG":
        head = itertools.takewhile(lambda chunk: chunk[0] != b"IDAT", png.chunks_in(file))
        return {kind: content for kind, content in head if _CHUNK_SIZES.get(kind) == len(content)}
    if image.info.get("icc_profile"):
        return {}
    if image.format == "AVIF":  # Pillow does not tell its colours
        file.seek(0)
        found = file.read(_HEAD).partition(b"mdat")[0].partition(b"colrnclx")[2]
        return _coded(*struct.unpack_from(">HH", found)) if found else {}
    if coded := image.info.get("nclx_profile"):  # HEIC
        return _coded(coded["color_primaries"], coded["transfer_characteristics"])
    # A camera that is set to Adobe RGB says so only in this way.
    rules = exif_tags(image, ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex)
    return _ADOBE_RGB if rules == "R03" else {}


def _coded(primaries: int, curve: int) -> dict[bytes, bytes]:
    primaries = _SRGB_PRIMARIES if primaries == _UNSPECIFIED else primaries
    curve = _SRGB_CURVE if curve == _UNSPECIFIED else curve
    if (primaries, curve) == (_SRGB_PRIMARIES, _SRGB_CURVE):
        return {}
    return {b"cICP": bytes((primaries, curve, 0, 1))}


def exif_tags(image: Image.Image, group: int | None = None) -> Mapping[int, Any]:
    """Those of a TIFF too. Viewers pass over damaged ones."""
    with suppress(SyntaxError, ValueError, KeyError, struct.error):
        return image.getexif() if group is None else image.getexif().get_ifd(group)
    return {}


def _density(image: Image.Image) -> Density | None:
    """Pillow's own `dpi` is made up for a TIFF or JPEG that states none."""
    info, tags = image.info, exif_tags(image)
    stated = [tags.get(ExifTags.Base.XResolution), tags.get(ExifTags.Base.YResolution)]
    sides, inches = info.get("aspect") or info.get("jfif_density"), None
    if "dpi" in info and (info.get("jfif_unit") or image.format not in ("JPEG", "MPO", "TIFF")):
        sides, inches = info["dpi"], 1.0
    elif None not in stated:
        sides, inches = stated, {2: 1.0, 3: 1 / 2.54}.get(tags.get(ExifTags.Base.ResolutionUnit, 2))
    try:
        across, down = (float(side) / (inches or 1) for side in sides or ())
    except (TypeError, ValueError):
        return None
    if not (0 < across < 2**24 and 0 < down < 2**24) or (inches is None and across == down):
        return None
    return Density(across, down, inches is not None)
