"""The release's files and programs give what they gave with the release. See README.md."""

import json
import sys

import numpy as np
import pytest

from tests.released import scenarios as first
from tests.released.second import scenarios as second

EXACT = ("params", "lineage")
GONE = ("feature_distance",)  # keys that the changelog removes; only a null may be missing


def differences(seen, expected, arrays, path, exact=False):
    """A later raysr may add keys to a mapping. Numbers may round otherwise, as on another processor."""
    if isinstance(expected, str) and expected.startswith("array:"):
        array = arrays[expected]
        # An 8-bit level may round the other way. 16 bits are held as closely as fractions are.
        allowed = {"uint8": 1, "uint16": 13}.get(array.dtype.name, 2e-4 * (1 + np.abs(array)))
        if not isinstance(seen, np.ndarray) or (seen.shape, seen.dtype) != (array.shape, array.dtype):
            yield f"{path}: {seen!r:.200} is no {array.dtype} array of shape {array.shape}"
        elif not ((error := np.abs(seen.astype(float) - array)) <= allowed).all():
            yield f"{path}: differs by up to {error.max():.2g}"
    elif isinstance(expected, dict) and isinstance(seen, dict):
        for key, value in expected.items():
            if key in seen:
                yield from differences(seen[key], value, arrays, f"{path}/{key}", exact or key in EXACT)
            elif key not in GONE or value is not None:
                yield f"{path}: lacks {key}"
    elif isinstance(expected, list) and isinstance(seen, list) and len(seen) == len(expected):
        for index, pair in enumerate(zip(seen, expected, strict=True)):
            yield from differences(*pair, arrays, f"{path}/{index}", exact)
    else:
        rounded = isinstance(expected, float) and not exact
        if seen != (pytest.approx(expected, rel=5e-4, abs=1e-6) if rounded else expected):
            yield f"{path}: {seen!r}, where the release gave {expected!r}"


def cases(release):
    for name in release.SCENARIOS:
        marks = (
            ()
            if name in release.QUICK
            else pytest.mark.slow
            if name in release.SLOW
            else pytest.mark.services
        )
        yield pytest.param(release, name, marks=marks, id=name)


@pytest.mark.parametrize(("release", "name"), [*cases(first), *cases(second)])
def test_it_gives_what_the_release_gave(tmp_path, release, name):
    if name in ("stored_models", "stored_style") and sys.version_info[:2] != (3, 11):
        pytest.skip("definitions.pkl holds code objects, which only Python 3.11 can load")
    with first.inside(first.copy_project(tmp_path.resolve() / "project", release.HERE)):
        seen = release.SCENARIOS[name]()
    expected = json.loads((release.HERE / "expected.json").read_text())[name]
    with np.load(release.HERE / "expected.npz") as arrays:
        found = list(differences(seen, expected, arrays, name))
    assert not found, "\n".join(found)
