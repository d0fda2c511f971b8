"""Where the raysr jobs of a cluster post what they hold and wait for."""

import logging
import time
import uuid
from contextlib import suppress

import ray
from pydantic import ValidationError

from raysr.errors import RunError
from raysr.launch.backends.cluster import ray_internals
from raysr.launch.backends.cluster.jobs.posting import Posting, file_name
from raysr.storage.paths import StoredPath
from raysr.storage.patience import Patience
from raysr.sweep.resources import Allocation
from raysr.sweep.sharing import Claim, Holding
from raysr.system.machine import user_name
from raysr.views.wording import format_bytes

log = logging.getLogger(__name__)

# A job connects anew between its check and its training, and keeps its claim meanwhile.
_OUR_KEY = uuid.uuid4().hex
_STALE_SECONDS = 60
"""A job posts every few seconds, so one that has been silent for this long is gone."""


def post(name: str, progress: str, claim: Claim, *, using: Allocation | None = None) -> None:
    """`using` is shown in place of the claim, for a worker that only keeps a place for the trials to come."""
    waits = claim.waiting and using is None
    posting = Posting(
        name=name,
        owner=user_name(),
        progress=progress,
        holds=_describe(claim.held if using is None else Holding.of([using])),
        waits_for=f"{claim.waiting} trial(s) of {claim.need}" if waits else "",
        claim=claim,
    )
    ray_internals.put_shared(_OUR_KEY, posting.model_dump_json().encode())
    _show(posting)


def leave(name: str, progress: str) -> None:
    ray_internals.delete_shared(_OUR_KEY)
    _show(Posting(name=name, owner=user_name(), progress=progress))


def _show(posting: Posting) -> None:
    file = StoredPath(ray_internals.logs_folder()) / file_name(ray.get_runtime_context().get_job_id())
    try:
        file.write(posting.model_dump_json().encode(), Patience(0))
    except RunError as error:
        log.warning("`raysr jobs` cannot show this job's progress: %s", error, extra={"topic": post})


def _describe(held: Holding) -> str:
    parts = [f"{held.workers} worker(s)", f"{held.cpus:g} CPUs"]
    if held.gpus:
        parts.append(f"{held.gpus:g} GPUs")
    if held.memory:
        parts.append(format_bytes(held.memory))
    return ", ".join(parts) if held.workers else ""


def others() -> list[Claim]:
    claims = []
    for key, content in ray_internals.all_shared().items():
        with suppress(ValidationError):  # it is of a version of raysr that this one cannot share with
            posting = Posting.model_validate_json(content)
            if time.time() - posting.posted_at > _STALE_SECONDS:
                ray_internals.delete_shared(key)
            elif key != _OUR_KEY and posting.claim:
                claims.append(posting.claim)
    return claims
