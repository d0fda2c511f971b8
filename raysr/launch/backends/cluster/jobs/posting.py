"""What a running job tells other jobs and `raysr jobs` about itself."""

import time

from pydantic import BaseModel, Field

from raysr.sweep.sharing import Claim


class Posting(BaseModel):
    """Jobs of other versions of raysr read this too, so a new field needs a default."""

    name: str
    owner: str
    progress: str
    holds: str = ""
    """Empty while it has no workers."""
    waits_for: str = ""
    """Empty while it has all that it asked for."""
    claim: Claim | None = None
    """None once it has ended."""
    posted_at: float = Field(default_factory=time.time)


def file_name(rays_job_id: str) -> str:
    """Of the copy among the logs of the driver's node, which the dashboard serves."""
    return f"raysr-{rays_job_id}.json"
