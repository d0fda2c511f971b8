"""Faults that a real server cannot be made to have on cue, put between the tracker and a real store."""

import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import TEMPORARILY_UNAVAILABLE, UNAUTHENTICATED

from raysr.records.reports import Logged
from raysr.tracking import mlflow_run, sync
from tests.tracking.command import LACKS_RECORDS, Command

pytestmark = pytest.mark.services

LOCKED = MlflowException("database is locked", TEMPORARILY_UNAVAILABLE)


def fail_with(error):
    def fail(*arguments, **options):
        raise error

    return fail


def test_calls_whose_answer_was_lost_are_not_doubled(output, notes, monkeypatch):
    monkeypatch.setattr(mlflow_run, "local_folder", lambda uri: None)  # files are uploaded, as to a server
    lost = set()

    def lose_first_answer(name, applies=lambda options: True):
        real = getattr(MlflowClient, name)

        def call(*arguments, **options):
            answer = real(*arguments, **options)
            if name not in lost and applies(options):
                lost.add(name)
                raise MlflowException("API request failed with timeout exception")
            return answer

        monkeypatch.setattr(MlflowClient, name, call)

    for name in ("create_experiment", "create_run", "log_image", "set_terminated"):
        lose_first_answer(name)
    lose_first_answer("log_batch", lambda options: "metrics" in options)
    command = Command(output)
    command.whole_trial()
    command.finish()
    assert len(lost) == 5 and LACKS_RECORDS not in notes
    assert command.statuses() == {None: "KILLED", "t001": "FINISHED"}
    assert command.steps() == command.picture_steps() == [10]


def test_a_refused_value_costs_only_itself(output, notes, monkeypatch):
    monkeypatch.setattr(sync, "safe_key", lambda key: key)
    command = Command(output)
    trial = command.begin()
    for step in (1, 2):
        command.tracker.trial_reported(trial, Logged(step, {"bad@": 1.0, "good": 2.0}))
        command.sync()
    command.end(trial)
    command.sync()
    (warning,) = notes
    assert "bad@" in warning
    assert (command.steps("t001", "good"), command.statuses()["t001"]) == ([1, 2], "FINISHED")


def test_a_refused_run_holds_up_no_other_and_is_tried_again_at_the_end(output, notes, monkeypatch):
    command = Command(output)
    command.whole_trial("t001")
    command.sync()
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "create_run", fail_with(MlflowException.invalid_parameter_value("quota")))
        command.whole_trial("t002")
        command.train(command.begin("t001"), 20)
        command.sync()
    assert (command.steps("t001"), set(command.runs())) == ([10, 20], {None, "t001"})
    command.finish()
    (warning,) = notes
    assert "quota" in warning and command.steps("t002") == [10]


def test_broken_artifact_storage_does_not_hold_up_metrics_and_is_made_good_later(output, notes, monkeypatch):
    monkeypatch.setattr(mlflow_run, "local_folder", lambda uri: None)
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "log_artifact", fail_with(MlflowException("bucket is gone")))
        first = Command(output, kind="single")
        first.whole_trial()
        first.finish()
    assert notes.pop() == LACKS_RECORDS
    assert notes and all("bucket is gone" in warning for warning in notes)
    assert (first.steps(), first.statuses()) == ([10], {"t001": "FINISHED"})
    notes.clear()
    second = Command(output, kind="single")
    second.finish()
    assert notes == []
    assert second.artifact("t001", "checkpoints/best.pt") == "checkpoint 10"
    assert second.steps() == second.picture_steps() == [10]


def test_bad_credentials_are_shown_once_and_close_does_not_wait(output, notes, monkeypatch):
    refusal = MlflowException("http://me:hunter2@host says no", UNAUTHENTICATED)
    monkeypatch.setattr(MlflowClient, "get_experiment_by_name", fail_with(refusal))
    command = Command(output)
    command.sync()
    command.whole_trial()
    command.finish(patience=10_000)
    warning, lacking = notes
    assert "MLFLOW_TRACKING_PASSWORD" in warning and "hunter2" not in warning and lacking == LACKS_RECORDS


def test_close_gives_up_on_a_store_that_answers_only_reads(output, notes, monkeypatch):
    command = Command(output, kind="single")
    trial = command.begin()
    command.train(trial, 10)
    command.end(trial, "interrupted")
    command.sync()
    monkeypatch.setattr(MlflowClient, "log_batch", fail_with(LOCKED))
    command.train(trial, 20, heard=False)
    command.finish(patience=0.3)
    assert LACKS_RECORDS in notes


def test_points_dropped_from_memory_in_a_long_outage_come_from_disk(output, notes, monkeypatch):
    monkeypatch.setattr(sync, "MAX_BUFFERED_REPORTS", 1)
    command = Command(output, kind="single")
    trial = command.begin()
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "log_batch", fail_with(LOCKED))
        for step in (10, 20):
            command.train(trial, step)
            assert not command.tracker.sync()
    command.sync()
    assert command.steps() == command.picture_steps() == [10, 20]
    down, back = notes
    assert "is not available (database is locked)" in down and "is back" in back


def test_each_outage_is_reported_once_even_with_the_same_cause(output, notes, monkeypatch):
    command = Command(output, kind="single")
    trial = command.begin()
    for step in (10, 20):
        with monkeypatch.context() as patch:
            patch.setattr(MlflowClient, "log_batch", fail_with(LOCKED))
            command.train(trial, step)
            assert not command.tracker.sync() and not command.tracker.sync()
        command.sync()
    down, back, *again = notes
    assert "is not available" in down and "is back" in back and again == [down, back]


def test_a_large_upload_may_take_longer_than_other_requests(output, notes, monkeypatch):
    stored = {}

    class SlowStorage(BaseHTTPRequestHandler):
        """It answers an upload only once it has stored the file, as MLflow's server does."""

        def do_PUT(self):
            size = len(self.rfile.read(int(self.headers["Content-Length"])))
            time.sleep(1.3 if size > 1e6 else 0)
            stored[self.path.rpartition("/")[2]] = size
            self.send_response(200)
            self.end_headers()

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowStorage) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        command = Command(output, kind="single")
        command.client.create_experiment("tiny", f"http://127.0.0.1:{server.server_port}/files")
        trial = command.begin()
        trial.checkpoints = {"latest": "t001/large.pt"}
        (command.folder / "t001/large.pt").write(bytes(20_000_000))
        command.report_saved(trial)
        command.sync()
        server.shutdown()
    assert notes == [] and stored["latest.pt"] == 20_000_000
    assert os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"] == "1"
