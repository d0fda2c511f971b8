"""Making an ICC profile, for a format that has no other way to name its colours."""

import struct
from collections.abc import Sequence

import numpy as np

_D50 = np.array([0.9642, 1.0, 0.8249])
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
_HEADER_SIZE = 128


def display_profile(chromaticities: Sequence[float], curve: Sequence[float], *, grey: bool) -> bytes:
    """A profile of version 4 from the x and y of white, red, green and blue, and a curve.

    The curve gives the light for a value X. It is an exponent g, or g, a, b, c and d: (aX + b)^g from d
    upwards, and cX below.
    """
    x, y = np.reshape(chromaticities, (4, 2)).T
    colours = np.stack((x, y, 1 - x - y))
    white, primaries = colours[:, 0] / y[0], colours[:, 1:]
    adaptation = np.linalg.solve(_BRADFORD, np.diag((_BRADFORD @ _D50) / (_BRADFORD @ white)) @ _BRADFORD)
    to_xyz = adaptation @ (primaries * np.linalg.solve(primaries, white))
    tone = b"para" + struct.pack(">4xH2x", 0 if len(curve) == 1 else 3) + _fixed(curve)
    tags = {
        b"desc": _text("The colours of the original"),
        b"cprt": _text("No copyright"),
        b"wtpt": b"XYZ \0\0\0\0" + _fixed(_D50),
        b"chad": b"sf32\0\0\0\0" + _fixed(adaptation),
    }
    if grey:
        tags[b"kTRC"] = tone
    else:
        for letter, column in zip((b"r", b"g", b"b"), to_xyz.T, strict=True):
            tags |= {letter + b"XYZ": b"XYZ \0\0\0\0" + _fixed(column), letter + b"TRC": tone}
    table, body = struct.pack(">I", len(tags)), b""
    start = _HEADER_SIZE + 4 + 12 * len(tags)
    for name, content in tags.items():
        table += struct.pack(">4sII", name, start + len(body), len(content))
        body += content + bytes(-len(content) % 4)
    kind = (0x04300000, b"mntr", b"GRAY" if grey else b"RGB ", b"XYZ ")
    head = struct.pack(">I4xI4s4s4s6H4s28x", start + len(body), *kind, 2000, 1, 1, 0, 0, 0, b"acsp")
    return (head + _fixed(_D50)).ljust(_HEADER_SIZE, b"\0") + table + body


def _fixed(numbers: Sequence[float] | np.ndarray) -> bytes:
    return np.rint(np.multiply(numbers, 65536)).astype(">i4").tobytes()


def _text(text: str) -> bytes:
    encoded = text.encode("utf-16-be")
    return b"mluc" + struct.pack(">4xII4sII", 1, 12, b"enUS", len(encoded), 28) + encoded
