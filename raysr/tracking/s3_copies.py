"""Making artifacts of files on S3 by copies inside the storage, so that no byte passes the driver."""

import logging
import os
from urllib.parse import unquote, urlsplit

from raysr.errors import InputError, RunError
from raysr.storage.paths import StoredPath
from raysr.tracking.connection import reason
from raysr.tracking.mlflow_internals import signed_url

log = logging.getLogger(__name__)


class S3Copies:
    """The artifacts of one run or model, of which MLflow already has the one called `known`.

    Storages can have buckets of one name, so a folder counts only if the run's storage has `known` there.
    """

    def __init__(self, tracking_uri: str, artifact_uri: str, known: str) -> None:
        self._tracking_uri = tracking_uri
        self._artifact_uri = artifact_uri
        self._known = known
        self._folder: StoredPath | None = None

    def copy(self, file: StoredPath, name: str) -> bool:
        """Whether the artifact `name` has become a copy of the file. Otherwise it must be uploaded."""
        # Those arguments can ask for an encryption or for rights that a copy would not have.
        if not file.root.startswith("s3://") or os.environ.get("MLFLOW_S3_UPLOAD_EXTRA_ARGS"):
            return False
        try:
            self._folder = self._folder or self._find_folder(file)
            if self._folder is not None:
                file.copy_within_storage(self._folder / name)
        except (OSError, InputError, RunError) as error:
            if file.is_file():  # or it has been pruned
                log.warning(
                    f"S3 did not copy {file} to MLflow's artifacts ({reason(error)}). Such files go through "
                    "this machine, which is slower. Let its storage keys read and write MLflow's bucket.",
                    extra={"topic": S3Copies},
                )
            return False
        return self._folder is not None

    def _find_folder(self, file: StoredPath) -> StoredPath | None:
        if (location := self._location()) is None:
            return None
        bucket, _, prefix = location.strip("/").partition("/")
        folder = file.other_bucket(bucket) / prefix
        return folder if (folder / self._known).is_file() else None

    def _location(self) -> str | None:
        """As `bucket/prefix`. A server that keeps the artifacts itself shows that in a link to one."""
        if self._artifact_uri.startswith("s3://"):
            return self._artifact_uri.removeprefix("s3://")
        url = signed_url(self._tracking_uri, self._artifact_uri, self._known)
        return None if url is None else location_in(url, self._known)


def location_in(url: str, name: str) -> str | None:
    """The `bucket/prefix` that holds `name`, by a signed link to it. None if that does not lead to S3."""
    link = urlsplit(url)
    path = unquote(link.path).removesuffix(f"/{name}")
    if "X-Amz-Signature=" not in link.query and "AWSAccessKeyId=" not in link.query:
        return None
    host = link.hostname or ""
    bucket = host[: max(host.rfind(".s3."), host.rfind(".s3-"), 0)]  # Amazon has it in the host's name
    return f"{bucket}{path}".strip("/")
