"""What a logged model needs in an empty environment: libraries, and the raysr that trained it."""

import base64
import hashlib
import io
import json
import logging
import pickletools
import sys
import zipfile
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import raysr
from raysr.config.user_code import files_below
from raysr.redaction import redact

log = logging.getLogger(__name__)

LIBRARIES = (
    "cloudpickle",
    "filelock",
    "isal",
    "numpy",
    "opencv-python-headless",
    "pandas",
    "pillow",
    "psutil",
    "pyarrow",
    "pydantic",
    "pytorch-metric-learning",
    "pyyaml",
    "requests",
    "rich",
    "safetensors",
    "scikit-image",
    "scikit-learn",
    "scipy",
    "spandrel",
    "tifffile",
    "timm",
    "torch",
    "torchvision",
)
"""raysr's dependencies without those of sweeps, reports and the command line. MLflow adds itself."""
# Nothing else, since a checkout can also hold a log, an editor's backup or a file of keys.
_PACKED_SUFFIXES = (".py", ".typed", ".html", ".js")


def requirements(modules: Iterable[str]) -> list[str]:
    """Those libraries, and the packages that give these top-level modules, in the installed versions."""
    cloned = {name: _from_its_url(name) for name in LIBRARIES if "vcs_info" in _origin(name)}
    found = {name: cloned.get(name) or _pinned(name) for name in LIBRARIES}
    others = set(modules) - {"raysr", "torch", "numpy", *sys.stdlib_module_names}
    for name in sorted({name for module in others for name in _packages().get(module, ())}):
        if name.lower().replace("_", "-") not in found and (requirement := _requirement(name)):
            found[name] = requirement
    return list(found.values())


def modules_in(pickled: bytes) -> set[str]:
    """The imported top-level modules that a pickle names, also inside the code of its functions."""
    texts = (value for _, value, _ in pickletools.genops(pickled) if isinstance(value, str))
    return {text.partition(".")[0] for text in texts} & sys.modules.keys()


_packages = cache(metadata.packages_distributions)


def _pinned(name: str) -> str:
    """Without a build's label, such as `+cu130`, which PyPI does not have."""
    try:
        return f"{name}=={metadata.version(name).partition('+')[0]}"
    except metadata.PackageNotFoundError:  # another package gives its module, as `opencv-python` does
        return name


def _requirement(name: str) -> str | None:
    """A package that came from no index is never given by name, which on PyPI may be a stranger's."""
    if not (origin := _origin(name)):
        return _pinned(name)
    if not (requirement := _from_its_url(name)):
        place = redact(origin["url"]).partition("?")[0]
        log.warning(
            f"The MLflow model needs {name}, which was installed from {place}, so its requirements "
            "leave that out. Install it where you serve the model."
        )
    return requirement


def _origin(name: str) -> dict[str, Any]:
    """What pip has recorded of a package that came from no index."""
    for package in metadata.distributions(name=name):
        from_conda = (package.read_text("INSTALLER") or "").strip() == "conda"
        return {} if from_conda else json.loads(package.read_text("direct_url.json") or "{}")
    return {}


def _from_its_url(name: str) -> str | None:
    """None if it has none, or one that is local or may hold a secret, as any query can."""
    origin = _origin(name)
    url, vcs = origin.get("url"), origin.get("vcs_info")
    if not url or url.startswith("file:") or "?" in url or redact(url) != url:
        return None
    address = f"{vcs['vcs']}+{url}@{vcs['commit_id']}" if vcs else url
    return f"{name} @ {address}" + (
        f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    )


@cache
def own_wheel() -> tuple[str, bytes]:
    """The file name and content of a wheel of the running raysr, which declares no dependencies.

    It is packed here since an installed raysr, or one that a job has brought, has no project to build.
    """
    package = Path(raysr.__file__).parent
    sources = (path for path in files_below(package) if path.suffix in _PACKED_SUFFIXES)
    paths = (path for path in sources if not path.is_relative_to(package / "examples"))
    files = {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in paths}
    record = "".join(_record_line(name, content) for name, content in files.items())
    # MLflow reuses an environment whose requirements read the same, so other code needs another version.
    version = f"{raysr.__version__}+{hashlib.sha256(record.encode()).hexdigest()[:12]}"
    about = f"raysr-{version}.dist-info"
    for name, text in {
        "METADATA": f"Metadata-Version: 2.1\nName: raysr\nVersion: {version}\n",
        "WHEEL": "Wheel-Version: 1.0\nGenerator: raysr\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }.items():
        files[f"{about}/{name}"] = text.encode()
        record += _record_line(f"{about}/{name}", text.encode())
    files[f"{about}/RECORD"] = f"{record}{about}/RECORD,,\n".encode()
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return f"raysr-{version}-py3-none-any.whl", wheel.getvalue()


def _record_line(name: str, content: bytes) -> str:
    checksum = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={checksum},{len(content)}\n"
