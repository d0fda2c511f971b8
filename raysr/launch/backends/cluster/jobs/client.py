"""Ray's Jobs API, with time limits and with errors that name their cause."""

import asyncio
import logging
import os
import shlex
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import aiohttp
import requests
from pydantic import ValidationError
from ray.exceptions import AuthenticationError

from raysr.errors import InputError, RunError
from raysr.launch.backends.cluster import ray_internals
from raysr.launch.backends.cluster.jobs import environment
from raysr.launch.backends.cluster.jobs.posting import Posting, file_name
from raysr.launch.backends.cluster.session import find_token
from raysr.redaction import redact
from raysr.system.machine import user_name
from raysr.system.variables import temporary_variables

log = logging.getLogger(__name__)

_ADDRESS_VARIABLES = ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")
_OLDEST_PYTHON = (3, 11)
_TIMEOUT = (10, 120)  # seconds to connect, and to answer
_SECONDS_TO_SAVE = 600
_SILENCE_SECONDS = 600  # reconnect after this, since a connection lost during sleep gives no error
_RECONNECT_SECONDS = 60
_NAME_KEY = "raysr"
_OWNER_KEY = "raysr-owner"
_ENDED_JOBS_ASKED = 20
_REQUESTS_AT_ONCE = 4  # the dashboard refuses many more
_TOKEN_ADVICE = (
    "Run `ray get-auth-token` on the head, and put it in RAY_AUTH_TOKEN or ~/.ray/auth_token here."
)


@dataclass(frozen=True)
class JobState:
    """What the cluster reports about one job."""

    id: str
    name: str
    status: str
    """`pending`, `queued`, `running`, `succeeded`, `failed` or `stopped`."""
    started: float | None
    exit_status: int | None
    """The exit status of the job's command; None while it runs."""
    fault: str | None
    """Why the job failed, if its command could not start or was killed."""
    owner: str = ""
    progress: str = ""
    holds: str = ""
    waits_for: str = ""
    waited: float = 0
    """In seconds."""


class JobClient:
    """Submits, lists, follows and stops raysr's jobs through the dashboard of a cluster's head."""

    def __init__(self, address: str | None) -> None:
        self.address = _web_address(address)
        self._headers: dict[str, str] = {}
        # Ray would let these variables win over the address that was asked for.
        with self._explaining(), temporary_variables(dict.fromkeys(_ADDRESS_VARIABLES, "")):
            # Ray's versions differ in whether they use tokens by default, so the cluster decides.
            if self._get("/api/version").status_code == requests.codes.unauthorized:
                if not (token := find_token()):
                    raise InputError(f"the cluster at {redact(self.address)} needs a token. {_TOKEN_ADVICE}")
                self._headers["Authorization"] = f"Bearer {token}"
            self._client = ray_internals.job_client(self.address, self._headers, _TIMEOUT)
        for name in ("ray.dashboard", "ray.dashboard.modules.dashboard_sdk", "ray.dashboard.modules.job.sdk"):
            logging.getLogger(name).setLevel(logging.ERROR)  # only now, since importing them sets a level

    def _get(self, route: str, **query: str) -> requests.Response:
        return requests.get(self.address + route, query, headers=self._headers, timeout=_TIMEOUT)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        shown = redact(self.address)
        try:
            yield
        except AuthenticationError:
            raise InputError(f"the cluster at {shown} refused this token. {_TOKEN_ADVICE}") from None
        except (requests.ConnectionError, requests.Timeout, ConnectionError):
            raise RunError(
                f"cannot reach a Ray head at {shown}. Check that it runs, that this is its dashboard's "
                "port (8265 by default), and that your tunnel or port-forward is open."
            ) from None
        except (InputError, RunError):
            raise
        except (RuntimeError, requests.RequestException) as error:
            raise RunError(redact(f"{shown} did not answer as a Ray head does: {error}")) from None

    def check_versions(self) -> None:
        with self._explaining():
            theirs = self._get("/api/version").json()["ray_version"]
            answer = self._get(ray_internals.CLUSTER_METADATA_ROUTE)
            python = answer.json().get("data", {}).get("pythonVersion") if answer.ok else None
        if not ray_internals.is_supported(theirs):
            supported = ", ".join(ray_internals.SUPPORTED_VERSIONS)
            raise InputError(
                f"the cluster runs Ray {theirs}, and raysr needs one of {supported}. "
                "Start the cluster from an environment with raysr installed."
            )
        if python and _minor(python) < _OLDEST_PYTHON:
            raise InputError(f"the cluster runs Python {python}, and raysr needs 3.11 or newer")
        if python and _minor(python) != sys.version_info[:2]:
            log.warning(
                "your code will run on the cluster's Python %s, not on %d.%d", python, *sys.version_info[:2]
            )

    def submit(self, package: Path, name: str, pip: Sequence[str]) -> str:
        variables = {"RAY_JOB_STOP_WAIT_TIME_S": str(_SECONDS_TO_SAVE)}
        settings = {"working_dir": str(package), "env_vars": variables} | ({"pip": list(pip)} if pip else {})
        with self._explaining():
            return self._client.submit_job(
                # `exec`, so that the signal to stop reaches raysr, and Ray waits for it to save.
                entrypoint=f'exec "${{{environment.PYTHON_VARIABLE}:-python}}" -m raysr.cli.job',
                submission_id=f"raysr-{uuid.uuid4().hex[:8]}",
                runtime_env=ray_internals.with_setup_hook(settings, f"{environment.__name__}.enter"),
                metadata={_NAME_KEY: name, _OWNER_KEY: user_name()},
            )

    def all(self) -> list[JobState]:
        """raysr's jobs, oldest first. Those that were not submitted by raysr are listed while they run."""
        with self._explaining(), ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            jobs = sorted(self._client.list_jobs(), key=lambda job: job.start_time or 0)
            ended = [job for job in jobs if job.status.is_terminal() and _is_ours(job)]
            asked = [job for job in jobs if not job.status.is_terminal()] + ended[-_ENDED_JOBS_ASKED:]
            postings = dict(zip(map(_id_of, asked), threads.map(self._posting, asked), strict=True))
        listed = ((job, postings.get(_id_of(job))) for job in jobs)
        return [_with_posting(_state(job), posting) for job, posting in listed if posting or _is_ours(job)]

    def _posting(self, job: Any) -> Posting | None:
        """None for a job that has not asked for workers yet, or is not raysr's."""
        if job.driver_info is None:
            return None
        node = (
            {"node_id": job.driver_node_id}
            if job.driver_node_id
            else {"node_ip": job.driver_info.node_ip_address}
        )
        answer = self._get(ray_internals.LOG_FILE_ROUTE, filename=file_name(job.driver_info.id), **node)
        try:
            return Posting.model_validate_json(answer.content) if answer.ok else None
        except ValidationError:  # it is of a version of raysr that this one cannot read
            return None

    def state(self, job_id: str) -> JobState:
        with self._explaining():
            try:
                job = self._client.get_job_info(job_id)
            except RuntimeError as error:
                if "code 404" not in str(error):
                    raise
                raise InputError(f"this cluster has no job '{job_id}'. `raysr jobs` lists them.") from None
        if not job.submission_id:
            raise InputError(f"{job_id} was not submitted, so only its own terminal can follow or stop it")
        return _state(job)

    def stop(self, job_id: str) -> JobState:
        """Returns once the job has saved and ended."""
        if self.state(job_id).exit_status is None:
            with self._explaining():
                self._client.stop_job(job_id)
        deadline = time.monotonic() + _SECONDS_TO_SAVE + sum(_TIMEOUT)
        while (state := self.state(job_id)).exit_status is None:
            if time.monotonic() > deadline:
                raise RunError(f"{job_id} was told to stop, and is still {state.status}")
            time.sleep(0.5)
        return state

    def follow(self, job_id: str, show: Callable[[str], None]) -> JobState:
        """Show the log from its start, each line once, until the job has ended."""
        self.state(job_id)
        shown, contact = 0, time.monotonic()

        async def tail() -> None:
            nonlocal shown, contact
            position = 0
            async with aclosing(self._client.tail_job_logs(job_id)) as chunks:
                while (chunk := await asyncio.wait_for(anext(chunks, None), _SILENCE_SECONDS)) is not None:
                    show(chunk[max(0, shown - position) :])
                    position += len(chunk)
                    shown, contact = max(shown, position), time.monotonic()

        while True:
            try:
                ended = self.state(job_id).exit_status is not None
                contact = time.monotonic()
                asyncio.run(tail())
                if (state := self.state(job_id)).exit_status is not None or ended:
                    return state
            except TimeoutError:
                contact = time.monotonic()
            except (aiohttp.ClientError, RuntimeError, ConnectionError) as error:
                if isinstance(error, BrokenPipeError):  # our own output was closed
                    raise
                if time.monotonic() - contact > _RECONNECT_SECONDS:
                    raise RunError(
                        redact(f"lost the cluster: {error} If it still runs, so does the job: ")
                        + shlex.join(["raysr", "jobs", "follow", job_id, "--address", redact(self.address)])
                    ) from None
            time.sleep(1)


def _web_address(given: str | None) -> str:
    address = given or next(filter(None, map(os.environ.get, _ADDRESS_VARIABLES)), None)
    example = "the head's dashboard, such as --address http://127.0.0.1:8265"
    if not address:
        raise InputError(f"name {example}, or set RAY_API_SERVER_ADDRESS")
    if not address.startswith(("http://", "https://")):
        raise InputError(f"jobs go to {example}; not to {redact(address)}")
    return address.rstrip("/")


def _minor(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))


def _state(job: Any) -> JobState:
    status, code = job.status.value.lower(), job.driver_exit_code
    exit_status = {"succeeded": 0, "stopped": 143, "failed": code if code and code > 0 else 1}.get(status)
    fault = None
    if status == "failed" and not (code and code > 0):
        fault = f"it was killed by signal {-code}" if code else redact(job.message or "")
    started = job.start_time / 1000 if job.start_time else None
    name, owner = ((job.metadata or {}).get(key, "") for key in (_NAME_KEY, _OWNER_KEY))
    return JobState(_id_of(job), name, status, started, exit_status, fault, owner)


def _id_of(job: Any) -> str:
    return str(job.submission_id or job.job_id)


def _is_ours(job: Any) -> bool:
    return bool(job.submission_id) and _NAME_KEY in (job.metadata or {})


def _with_posting(job: JobState, posting: Posting | None) -> JobState:
    if posting is None:
        return job
    name = job.name or posting.name
    progress = posting.progress if posting.name == name else f"{posting.name}: {posting.progress}"  # a stage
    job = replace(job, name=name, owner=job.owner or posting.owner, progress=progress)
    if job.exit_status is not None or posting.claim is None:
        return job
    status = "queued" if posting.waits_for and not posting.holds else job.status
    return replace(
        job, status=status, holds=posting.holds, waits_for=posting.waits_for, waited=posting.claim.waited
    )
