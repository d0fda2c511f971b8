"""Where MLflow's records go. Nothing here imports MLflow."""

import os
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from raysr.errors import InputError, suggest
from raysr.redaction import redact
from raysr.storage.paths import StoredPath, near

if TYPE_CHECKING:
    from raysr.training.interface.style_config import StyleConfig

ARTIFACT_FOLDER = "mlflow-artifacts"
_SERVERS = ("http", "https", "databricks")
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
_KEY = "tracking.uri"


def tracking_uri(config: "StyleConfig", output: str | None = None) -> str | None:
    """The store of an experiment's runs; None if tracking is off. A stage gives its whole run's `output`."""
    if not config.tracking.enabled:
        return None
    uri = resolve_uri(config.tracking.uri, output or config.output)
    if _scheme(uri) == "databricks" and not (config.tracking.experiment or "").startswith("/"):
        raise InputError(
            "Databricks takes only an absolute path in its workspace as an experiment's name. Set one, "
            f"as in tracking.experiment=/Users/you@example.com/{config.name}",
            "tracking.experiment",
        )
    name = config.tracking.register_as
    if name and _is_unity_catalog(uri) and not re.fullmatch(r"[^. ]+\.[^. ]+\.[^. ]+", name):
        raise InputError(
            "Unity Catalog names a model by its catalog, its schema and its own name, without spaces. Write "
            "it like main.default.upscaler, or choose another registry with MLFLOW_REGISTRY_URI.",
            "tracking.register_as",
        )
    return uri


def _is_unity_catalog(tracking_uri: str) -> bool:
    """Whether that is the registry, as it is by default on Databricks."""
    if registry := os.environ.get("MLFLOW_REGISTRY_URI"):
        return registry.startswith(("databricks-uc", "uc:"))
    return _scheme(tracking_uri) == "databricks"


def resolve_uri(configured: str | None, output: str) -> str:
    """The configured URI, else `MLFLOW_TRACKING_URI`, else SQLite in `<output>/mlflow.db`."""
    uri = configured or os.environ.get("MLFLOW_TRACKING_URI")
    if uri:
        shown = redact(uri) if "://" in uri else re.sub(r".*@", "***@", uri)
        _check_scheme(uri, shown=f"'{shown}'" + ("" if configured else " (from MLFLOW_TRACKING_URI)"))
    if "://" in output and not (uri and is_server(uri)):
        raise InputError(
            f"the output {redact(output)} is remote, and MLflow's database cannot live there. Give the "
            "address of a tracking server (http://host:5000), or set `tracking: false`.",
            _KEY,
        )
    if not uri:
        return default_uri(output)
    file = sqlite_file(uri)
    return uri if file is None else sqlite_uri(file) + "".join(uri.partition("?")[1:])


def default_uri(output: str) -> str:
    return sqlite_uri(Path(output, "mlflow.db"))


def how_to_open(uri: str, output: StoredPath) -> str:
    """The address or the command that shows the records at `uri`."""
    if is_server(uri):
        return redact(uri)
    if output.local is not None and uri == default_uri(output.root):
        return f"raysr ui {shlex.quote(near(output))}"
    return f"raysr ui --uri {shlex.quote(redact(uri))}"


def is_server(uri: str) -> bool:
    return _scheme(uri) in _SERVERS


def sqlite_uri(file: Path) -> str:
    path = file.expanduser().absolute().as_posix()
    return "sqlite:///" + path.replace("%", "%25").replace("?", "%3F")


def sqlite_file(uri: str) -> Path | None:
    if _scheme(uri) != "sqlite":
        return None
    return Path(unquote(uri.partition(":///")[2].partition("?")[0]))


def artifact_location(uri: str, output: Path | None) -> str | None:
    """Where a new experiment keeps its files; None where a server decides that."""
    file = sqlite_file(uri)
    home = file.parent if file else output
    return None if is_server(uri) or home is None else (home.absolute() / ARTIFACT_FOLDER).as_uri()


def local_folder(artifact_uri: str) -> Path | None:
    return (
        Path(unquote(artifact_uri.removeprefix("file://"))) if artifact_uri.startswith("file:///") else None
    )


def _scheme(uri: str) -> str:
    """Without a database's driver; empty for a plain path."""
    if uri == "databricks":
        return uri
    scheme, mark, _ = uri.partition(":")
    return scheme.partition("+")[0].lower() if mark and "/" not in scheme else ""


def _check_scheme(uri: str, shown: str) -> None:
    scheme = _scheme(uri)
    if scheme in ("", "file"):
        problem = "is a file store, which MLflow no longer writes. Use sqlite:///path/mlflow.db or a server."
    elif "://" not in uri and uri != "databricks":
        problem = "is not a URI. Write it like http://host:5000 or sqlite:///path/mlflow.db."
    elif scheme not in _SERVERS + _DATABASES:
        problem = f"has the unknown scheme '{scheme}'. {suggest(scheme, _SERVERS + _DATABASES)}"
    elif (file := sqlite_file(uri)) is not None and file.name in ("", ":memory:"):
        problem = "names no file. Write sqlite:///relative/mlflow.db or sqlite:////absolute/mlflow.db."
    else:
        return
    raise InputError(f"{shown} {problem}", _KEY)
