"""Downloads one file over HTTP, and resumes where an earlier attempt ended."""

import re
import time
from collections.abc import Callable
from http import HTTPStatus
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from raysr import __version__
from raysr.errors import RunError
from raysr.redaction import redact

OnProgress = Callable[[int, int | None], None]
"""Called with the bytes done, and their total if it is known."""

ATTEMPTS = 4
RETRY_SECONDS = 2.0
TIMEOUT_SECONDS = 60.0
_CHUNK_BYTES = 2**18


class _TransientError(Exception):
    """A failure of the network or the server that is worth another attempt."""


def download(url: str, file: Path, *, limit: int, advance: OnProgress) -> None:
    """Complete `file`, with at most `limit` bytes. The caller checks the content."""
    furthest, failures = _size(file), 0
    while True:
        try:
            return _continue(url, file, limit, advance)
        except _TransientError as fault:
            # A long download may break any number of times, as long as it gets further.
            failures = 0 if _size(file) > furthest else failures + 1
            furthest = max(furthest, _size(file))
            if failures == ATTEMPTS:
                raise RunError(
                    redact(f"could not download {url}: {fault}. Run the same command to continue it.")
                ) from fault
            time.sleep(RETRY_SECONDS * failures)


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _continue(url: str, file: Path, limit: int, advance: OnProgress) -> None:
    done = _size(file)
    headers = {"User-Agent": f"raysr/{__version__}"} | ({"Range": f"bytes={done}-"} if done else {})
    try:
        response = urlopen(Request(url, headers=headers), timeout=TIMEOUT_SECONDS)
    except HTTPError as error:
        error.close()
        if done and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # nothing is left
        if error.code >= 500 or error.code in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS):
            raise _TransientError(error) from error
        raise RunError(f"could not download {url}: {error}. The publisher may have moved it.") from error
    except (OSError, HTTPException) as error:
        raise _TransientError(getattr(error, "reason", error)) from error

    with response:
        if response.status != HTTPStatus.PARTIAL_CONTENT:
            done = 0  # this server only sends whole files
        elif not re.match(rf"bytes {done}-", response.headers.get("Content-Range", "")):
            file.unlink(missing_ok=True)
            raise _TransientError("the server sent another part than was asked for")
        total = None if response.length is None else done + response.length
        with file.open("ab" if done else "wb") as output:
            while True:
                if max(done, total or 0) > limit:
                    file.unlink()
                    raise RunError(f"{url} has more than the {limit:,} bytes expected, so it was not kept.")
                advance(done, total)
                try:
                    chunk = response.read1(_CHUNK_BYTES)
                except (OSError, HTTPException) as error:
                    broke = "the connection broke" if isinstance(error, IncompleteRead) else error
                    raise _TransientError(broke) from error
                if not chunk:
                    break
                done += output.write(chunk)
    if total is not None and done < total:
        raise _TransientError(f"the connection closed after {done:,} of {total:,} bytes")
