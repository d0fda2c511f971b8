"""MLflow's UI on a store, served from this process so that none can be left behind."""

import logging
import os
import signal
import socket
import sqlite3
import sys
import threading
import warnings
import webbrowser

from raysr.errors import InputError
from raysr.redaction import redact
from raysr.system.signals import StopRequest
from raysr.tracking.connection import set_mlflow_defaults
from raysr.tracking.local_store import follow_move
from raysr.tracking.mlflow_internals import charts_page, server_app
from raysr.tracking.naming import PARENT_TAG, STAGE_OF_TAG, TRIAL_TAG
from raysr.tracking.store import artifact_location, is_server, sqlite_file
from raysr.tracking.ui_token import TokenGuard

log = logging.getLogger(__name__)

HOST = "127.0.0.1"
SHUTDOWN_SECONDS = 2


def serve_ui(uri: str, port: int, *, browser: bool = False) -> int:
    """Serve until Ctrl-C or SIGTERM, and return the exit status. Call it on the main thread."""
    if is_server(uri):
        raise InputError(f"these runs are on a tracking server, which has its own UI: open {redact(uri)}")
    file = sqlite_file(uri)
    if file is not None and not file.is_file():
        raise InputError(f"there is no MLflow store at {file}. Start a run first, or name its output folder.")
    with _listen(port) as listener:
        try:
            follow_move(uri)
        except (sqlite3.Error, OSError) as error:
            log.warning(
                "Could not update the paths in %s (%s). If it was moved, artifacts are missing.", file, error
            )
        print(f"MLflow is starting on port {port}. Ctrl-C ends it.", flush=True)
        stop = StopRequest()
        try:
            with stop.catching_signals(patient=False):
                return _serve(uri, listener, browser)
        except KeyboardInterrupt:
            return 128 + (stop.signal or signal.SIGINT)


def _listen(port: int) -> socket.socket:
    """Before MLflow's slow import: a busy port is refused at once, and an early browser waits."""
    try:
        return socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise InputError(f"cannot use port {port} ({reason}). Choose another with --port.") from None


def _serve(uri: str, listener: socket.socket, browser: bool) -> int:
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    set_mlflow_defaults()
    warnings.filterwarnings("ignore", message=".*deprecated", module="mlflow")  # for its makers, not our user
    import uvicorn

    port = listener.getsockname()[1]
    app = TokenGuard(server_app(uri, artifact_location(uri, None)), port)
    page = newest_charts(uri)
    print(f"Open http://{HOST}:{port}/?token={app.token}#/{page}", flush=True)
    if browser and _on_a_desktop():
        address = f"http://{HOST}:{port}/?token={app.single_use_token}#/{page}"
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    config = uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=SHUTDOWN_SECONDS)
    server = uvicorn.Server(config)
    server.run([listener])
    return 0 if server.started else 1


def newest_charts(uri: str) -> str:
    """The UI's page with the charts of the newest single run, or of all its sweep's trials or stages."""
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    experiments = [each.experiment_id for each in client.search_experiments()]
    query, order = f"tags.`{TRIAL_TAG}` LIKE '%'", ["attributes.start_time DESC"]
    if experiments and (runs := client.search_runs(experiments, query, max_results=1, order_by=order)):
        run = runs[0]
        groups = ((tag, run.data.tags[tag]) for tag in (STAGE_OF_TAG, PARENT_TAG) if tag in run.data.tags)
        return charts_page(run.info.experiment_id, run.info.run_id, next(groups, None))
    return charts_page(None, None, None)


def _on_a_desktop() -> bool:
    """Elsewhere Python would start a text browser in this terminal, or one on a screen that nobody sees."""
    screen = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return bool(screen) and "SSH_CONNECTION" not in os.environ
