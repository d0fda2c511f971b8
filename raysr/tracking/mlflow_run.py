"""Writing to one MLflow run without ever writing anything twice."""

import logging
import math
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from raysr.records.folder import EXPERIMENT_FILE
from raysr.records.reports import LIVE, Status
from raysr.storage.paths import StoredPath
from raysr.tracking.connection import Connection, StartOver, http_status, is_temporary, time_to_store
from raysr.tracking.datasets import Dataset
from raysr.tracking.local_store import link_or_copy, write_artifact
from raysr.tracking.mlflow_internals import HAS_PICTURES, delete_artifacts, picture_artifacts, picture_of
from raysr.tracking.naming import digest, safe_key
from raysr.tracking.s3_copies import S3Copies
from raysr.tracking.store import local_folder

if TYPE_CHECKING:
    from mlflow.entities import Run

log = logging.getLogger(__name__)

UPLOADED = "raysr.uploaded."
"""The start of the tags that say which version of each file MLflow has."""
POINTS_PER_BATCH = 1000
ATTEMPTS = 3
_STATUSES = {
    "queued": "SCHEDULED",
    "running": "RUNNING",
    "paused": "SCHEDULED",
    "finished": "FINISHED",
    "stopped": "FINISHED",
    "failed": "FAILED",
    "interrupted": "KILLED",
}

RunStatus = Status | Literal["paused"]
Points = dict[tuple[str, int], tuple[float, int]]
"""A value and its time in milliseconds, by key and step."""


class _Gone(Exception):
    """A file of the run folder no longer exists."""


class MlflowRun:
    """One MLflow run and what it is known to hold. Each method sends only what the run lacks."""

    def __init__(self, connection: Connection, run: "Run") -> None:
        self._connection = connection
        self._client = connection.client
        self.id: str = run.info.run_id
        self.tags: dict[str, str | None] = dict(run.data.tags)
        self.lacking = False
        """Whether a record could not be sent, so that the run must not be marked complete."""
        self._artifact_uri: str = run.info.artifact_uri
        self._local_artifacts = local_folder(self._artifact_uri)
        self._s3 = S3Copies(connection.uri, self._artifact_uri, known=EXPERIMENT_FILE)
        self._status: str = run.info.status
        self._params: dict[str, str] = dict(run.data.params)
        inputs = run.inputs.dataset_inputs if run.inputs else ()
        self._datasets = {(each.dataset.name, each.dataset.digest) for each in inputs}
        self._unread_metrics = set(run.data.metrics)
        self._values: dict[str, dict[int, float]] = defaultdict(dict)
        # The tag is set before the first picture is uploaded, so without it there are none to ask for.
        has_pictures = self._local_artifacts or HAS_PICTURES.keys() <= self.tags.keys()
        self._pictures: set[tuple[str, int] | None] | None = None if has_pictures else set()
        self._held: dict[str, list] | None = None
        """Inside `batching`, the params, metrics and tags that are yet to be sent."""

    @contextmanager
    def batching(self) -> Iterator[None]:
        """Sends the block's params, points and tags together: a call costs about as much as 20 entries."""
        outer = self._held
        self._held = outer or {"params": [], "metrics": [], "tags": []}
        try:
            yield
        except Exception as error:
            if not (isinstance(error, StartOver) or is_temporary(error)):  # else the next sync looks again
                self._send_held()
            raise
        else:
            self._send_held()
        finally:
            self._held = outer

    def _send_held(self) -> None:
        if self._held is not None:
            held = dict(self._held)
            self._held |= {kind: [] for kind in held}
            # Once they have failed together, one kind must not take the others with it.
            for batch in _split(held) if self._connection.failures[_kinds(held)] else [held]:
                self._send_now(**batch)

    @contextmanager
    def attempt(self, what: str, *, reading: bool = False) -> Iterator[None]:
        """Raises if MLflow as a whole is at fault. A fault of this record alone is shown and passed over.

        `reading` is done again after every failure, so it does not count as progress.
        """
        failures = self._connection.failures
        try:
            yield
        except StartOver:
            raise
        except _Gone as gone:
            # A trial that can go on prunes its files, and then reports newer ones.
            if self.tags.get("raysr.status") in ("finished", "stopped"):
                log.warning("%s is gone, so MLflow has no copy of it.", gone, extra={"topic": _Gone})
        except Exception as error:
            if http_status(error) in (429, 503):  # busy or locked, though it may still answer a read
                raise
            self._check_not_deleted()
            failures[what] += 1
            if is_temporary(error) and failures[what] < ATTEMPTS:
                raise StartOver from error
            self._connection.warn_refused(what, error)
            self.lacking = True
        else:
            del failures[what]
            if not reading:
                self._connection.last_progress = time.monotonic()

    def _check_not_deleted(self) -> None:
        try:
            deleted = self._client.get_run(self.id).info.lifecycle_stage != "active"
        except Exception as error:
            if http_status(error) != 404:
                raise
            deleted = True
        if deleted:
            raise StartOver

    def set_status(self, status: RunStatus) -> None:
        if self._status != _STATUSES[status]:
            self._status = _STATUSES[status]
            change = self._client.update_run if status in LIVE else self._client.set_terminated
            with self.attempt("the status"):
                change(self.id, self._status)

    def set_tags(self, tags: Mapping[str, str | None]) -> None:
        """None removes a tag."""
        from mlflow.entities import RunTag

        news = {key: value for key, value in tags.items() if self.tags.get(key) != value}
        self._send_batch("tags", [RunTag(key, value) for key, value in news.items() if value is not None])
        for key in (key for key, value in news.items() if value is None):
            self._send_held()  # which may hold that tag
            with self.attempt("tags"):
                self._client.delete_tag(self.id, key)
        self.tags |= news

    def log_datasets(self, datasets: Iterable[Dataset]) -> None:
        from mlflow import entities

        news = [each for each in datasets if (each.name, each.digest) not in self._datasets]
        inputs = [
            entities.DatasetInput(
                entities.Dataset(each.name, each.digest, "local", each.source),
                [entities.InputTag("mlflow.data.context", each.context)],
            )
            for each in news
        ]
        if inputs:
            with self.attempt("the data sets"):
                self._client.log_inputs(self.id, inputs)
        self._datasets.update((each.name, each.digest) for each in news)

    def has_params(self, params: dict[str, str]) -> bool:
        return params.keys() <= self._params.keys()

    def set_params(self, params: dict[str, str]) -> None:
        """MLflow never changes a param, so a continued run's new values go in tags."""
        from mlflow.entities import Param

        news = {key: value for key, value in params.items() if key not in self._params}
        self._send_batch("params", [Param(key, value) for key, value in news.items()])
        self._params |= news
        self.set_tags(
            {safe_key(f"changed.{k}"): None if self._params[k] == v else v for k, v in params.items()}
        )

    def log_points(self, points: Points, *, correcting: bool = False) -> None:
        """With `correcting`, another value for a known step is sent too, and MLflow shows the later one."""
        from mlflow.entities import Metric

        for key in self._unread_metrics & {key for key, _ in points}:
            history = sorted(self._client.get_metric_history(self.id, key), key=lambda p: p.timestamp)
            self._values[key] = {point.step: point.value for point in history}
            self._unread_metrics.remove(key)
        news = []
        for (key, step), (value, timestamp) in points.items():
            # MLflow would store infinity as 1.8e308, which reads as a measurement.
            value = value if math.isfinite(value) else math.nan
            if step not in self._values[key] or (correcting and _differ(self._values[key][step], value)):
                news.append(Metric(key, value, timestamp, step))
        for start in range(0, len(news), POINTS_PER_BATCH):
            self._send_batch("metrics", news[start : start + POINTS_PER_BATCH])
        for metric in news:
            self._values[metric.key][metric.step] = metric.value

    def forget_points(self) -> None:
        """Free the memory that the known points take. They are asked for again if more come."""
        self._unread_metrics |= self._values.keys()
        self._values.clear()

    def _send_batch(self, kind: str, entities: list) -> None:
        if self._held is None:
            return self._send_now(**{kind: entities})
        self._held[kind] += entities
        if len(self._held[kind]) >= POINTS_PER_BATCH:
            self._send_held()

    def _send_now(self, **batch: list) -> None:
        """MLflow drops a whole batch for one bad entry, so a refused one is sent by kind, then by key."""
        batch = {kind: entities for kind, entities in batch.items() if entities}
        if not batch:
            return
        with self.attempt(_kinds(batch)):
            try:
                self._client.log_batch(self.id, synchronous=True, **batch)
            except Exception as error:
                if http_status(error) != 400 or len(pieces := _split(batch)) == 1:
                    raise
                for piece in pieces:
                    self._send_now(**piece)

    def log_picture(self, key: str, step: int, file: StoredPath, timestamp: int) -> None:
        from PIL import Image

        if not HAS_PICTURES.items() <= self.tags.items():
            self.set_tags(HAS_PICTURES)
            if self._local_artifacts is None:
                self._send_held()
        if self._pictures is None:
            with self.attempt("earlier pictures", reading=True):
                self._pictures = set(map(picture_of, self._artifacts_in("images")))
        if self._pictures is None or (key, step) in self._pictures:
            return
        name, thumbnail = picture_artifacts(key, step, timestamp)
        with self.attempt("pictures"):
            # Browsers tell a picture's format from its content, so the PNG serves as its own thumbnail.
            if not (self._link(name, file) and self._link(thumbnail, file)):
                with _copied(file, file.name) as copy, Image.open(copy) as image:
                    self._client.log_image(
                        self.id, image, key=key, step=step, timestamp=timestamp, synchronous=True
                    )
            self._pictures.add((key, step))

    def _artifacts_in(self, folder: str) -> list[str]:
        if self._local_artifacts is None:
            return [file.path for file in self._client.list_artifacts(self.id, folder)]
        return [f"{folder}/{file.name}" for file in (self._local_artifacts / folder).glob("*")]

    def upload(self, name: str, content: StoredPath | bytes, version: str | None = None) -> None:
        """`version` differs for other content. Bytes need none."""
        tag, version = UPLOADED + name, version or digest(content)
        if self.tags.get(tag) == version:
            return
        if self._local_artifacts is None:  # an upload can take minutes, or fail
            self._send_held()
        folder, _, file_name = name.rpartition("/")
        with self.attempt("files"), self._connection.slow_work():
            if isinstance(content, bytes):
                stored = self._write(name, content)
            else:
                stored = self._s3.copy(content, name) or self._link(name, content)
            if not stored:
                with _copied(content, file_name) as copy, time_to_store(copy):
                    self._client.log_artifact(self.id, str(copy), folder or None)
            self.set_tags({tag: version})

    def _write(self, name: str, content: bytes) -> bool:
        """Whether the artifacts are on this machine, where that saves MLflow's queries and a second copy."""
        if self._local_artifacts is None:
            return False
        write_artifact(content, self._local_artifacts / name)
        return True

    def _link(self, name: str, file: StoredPath) -> bool:
        """Whether the artifact could be made another name for the file, which needs both on this machine."""
        if self._local_artifacts is None or file.local is None:
            return False
        try:
            link_or_copy(file.local, self._local_artifacts / name)
        except FileNotFoundError:
            raise _Gone(file) from None
        return True

    def mend(self, name: str, file: StoredPath) -> None:
        """A file that is cut short takes its link with it. Link it again once it has been rewritten."""
        artifact = self._local_artifacts and self._local_artifacts / name
        if artifact and file.local and artifact.is_file() and file.is_file():
            shorter = artifact.stat().st_size < file.local.stat().st_size
            if shorter and file.read().startswith(artifact.read_bytes()):
                self._link(name, file)

    def delete_checkpoints(self, *, untagged: bool = False) -> None:
        """`untagged` also looks for any that a sync was killed before it could note."""
        tags = [
            tag for tag, value in self.tags.items() if value and tag.startswith(f"{UPLOADED}checkpoints/")
        ]
        if tags or untagged:
            with self.attempt("the pruning"):
                delete_artifacts(self._connection.uri, self._artifact_uri, "checkpoints")
                self.set_tags(dict.fromkeys(tags))


@contextmanager
def _copied(content: StoredPath | bytes, name: str) -> Iterator[Path]:
    """A local file of that name, which cannot be pruned or replaced while it is being sent."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, name)
        try:
            if isinstance(content, bytes):
                copy.write_bytes(content)
            else:
                content.copy_to(copy)
        except FileNotFoundError:
            raise _Gone(content) from None
        yield copy


def _kinds(batch: dict[str, list]) -> str:
    return " and ".join(kind for kind, entities in batch.items() if entities)


def _split(batch: dict[str, list]) -> list[dict[str, list]]:
    if len(batch) > 1:
        return [{kind: entities} for kind, entities in batch.items()]
    [(kind, entities)] = batch.items()
    keys = dict.fromkeys(entity.key for entity in entities)
    return [{kind: [entity for entity in entities if entity.key == key]} for key in keys]


def _differ(first: float, second: float) -> bool:
    return not (math.isclose(first, second, rel_tol=1e-6) or (math.isnan(first) and math.isnan(second)))
