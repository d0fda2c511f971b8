"""The record of a large sweep, of which a checkpoint writes only a part."""

import json
import math
import random
from contextlib import contextmanager

import pytest
from pyarrow.fs import FileSystem

from raysr.errors import RunError
from raysr.records.folder import WEIGHTS_FILES, checkpoint_name
from raysr.records.lock import locked
from raysr.records.queued import shown_as_queued
from raysr.records.reports import Saved, Validated
from raysr.records.result import RunRecord
from raysr.records.trial import TrialRecord
from raysr.records.writer import RecordWriter
from raysr.storage.paths import StoredPath
from raysr.storage.patience import QUICK
from raysr.sweep.plan import trial_id
from tests.cluster.servers import ACCESS_KEY, s3_server
from tests.commands.processes import Command, killed_at_rename, result_of
from tests.harness import write_experiment
from tests.sweeps.parts import CLIMB, LR


class Live:
    def __init__(self, folder, count):
        self.folder, self.now = StoredPath(str(folder)), 0.0
        self.record = RunRecord(name="big", kind="sweep", style="sr", metric="psnr", mode="max")
        self.record.trials = [TrialRecord(id=trial_id(n), status="finished") for n in range(count)]
        self.writer = RecordWriter(self.record, self.folder)
        self.writer.write(None, self.now, QUICK)

    def save(self, index, score):
        trial = self.record.trials[index]
        scored = Validated(trial.steps + 1, {"set/psnr": score})
        files = {"latest": checkpoint_name(scored.step)}
        trial.update(Saved(scored.step, files, WEIGHTS_FILES, scored, scored, {}, 0))
        self.writer.write([trial], self.now, QUICK)

    def plainly_read(self):
        return json.loads((self.folder / "result.json").read(), parse_constant=pytest.fail)

    def assert_is_stored(self):
        expected = self.record.model_copy(deep=True)
        expected.choose_best()
        assert RunRecord.read(self.folder) == expected


def test_a_small_runs_result_json_is_whole_after_each_checkpoint(tmp_path):
    live = Live(tmp_path / "live", 50)
    live.record.trials[7].params = {"uri": "s3://me:secret@bucket", "name": "é\n"}
    for index, score in ((7, 20.0), (3, math.inf), (9, math.nan)):
        live.save(index, score)
        live.record.write(plain := StoredPath(str(tmp_path / "plain")))
        assert live.plainly_read() == json.loads((plain / "result.json").read())
    assert live.folder.names() == ["result.json"] and "secret" not in str(live.plainly_read())


def test_a_reader_misses_nothing_after_any_write_and_result_json_stays_consistent(tmp_path):
    live, chance = Live(tmp_path, 120), random.Random(0)
    for turn in range(150):
        live.now += 0.1
        live.record.seconds = live.now
        if turn % 10 == 0:
            live.record.trials.append(TrialRecord(id=trial_id(990 + turn)))
        live.save(-1 if turn % 10 == 0 else chance.randrange(120), chance.random())
        live.assert_is_stored()
        plain = live.plainly_read()
        assert live.now - plain["seconds"] < 0.05 * len(live.record.trials) + 0.3
        best = max(plain["trials"], key=lambda trial: trial["score"] or 0)
        assert plain["best_trial"] == best["id"]


def test_a_checkpoint_among_4000_trials_writes_less_than_the_record_of_200(tmp_path, monkeypatch):
    written = []
    monkeypatch.setattr(StoredPath, "write", lambda path, content, patience: written.append(len(content)))

    Live(tmp_path, 200)
    whole, live = written.pop(), Live(tmp_path, 4000)
    written.clear()
    for turn in range(640):
        live.now += 300 / 64
        live.save(turn % 64, 1.0)
    assert sum(written) / 640 < whole


def test_changes_that_belong_to_an_earlier_result_json_are_ignored(tmp_path):
    live = Live(tmp_path, 60)
    for score in (1.0, 2.0):
        live.save(0, score)
    record = RunRecord.read(live.folder)
    record.trials[0].status = "interrupted"
    record.write(live.folder)
    assert (live.folder / "recent.json").is_file() and RunRecord.read(live.folder) == record


def test_a_write_that_arrives_and_is_reported_as_failed_loses_nothing(tmp_path, monkeypatch):
    live, write = Live(tmp_path, 60), StoredPath.write
    live.save(0, 1.0)

    def timing_out(*arguments):
        write(*arguments)
        raise RunError("timed out")

    live.save(1, 2.0)
    live.now += 100
    with monkeypatch.context() as patch:
        patch.setattr(StoredPath, "write", timing_out)
        with pytest.raises(RunError):
            live.save(2, 3.0)
    live.save(3, 4.0)
    live.assert_is_stored()


@pytest.mark.parametrize("command_ends", [False, True])
def test_a_reader_that_a_whole_write_overtakes_misses_nothing(tmp_path, monkeypatch, command_ends):
    live, read, overtaken = Live(tmp_path, 60), StoredPath.read, []
    for index in range(2):
        live.save(index, 1.0)

    def overtaking(file):
        if file.name == "recent.json" and not overtaken:
            overtaken.append(True)
            live.now += 100
            for index in (2, 3):
                live.save(index, 2.0)
            if command_ends:
                live.writer.write(None, live.now, QUICK)
                live.writer.tidy()
        return read(file)

    monkeypatch.setattr(StoredPath, "read", overtaking)
    assert [trial.score for trial in RunRecord.read(live.folder).trials[:4]] == [1, 1, 2, 2]


@pytest.mark.services
def test_a_record_on_s3_that_is_replaced_as_it_is_read_is_not_taken_for_damaged(tmp_path, monkeypatch):
    opening, overtaken = StoredPath.open, []

    @contextmanager
    def overtaking(file):
        with opening(file) as stream:
            if not overtaken:
                overtaken.append(True)
                live.save(0, 1.0)
            yield stream

    with s3_server(tmp_path, "not-a-real-secret") as endpoint:
        options = f"scheme=http&endpoint_override={endpoint.partition('//')[2]}&region=us-east-1"
        bucket = f"s3://{ACCESS_KEY}:not-a-real-secret@bucket"
        FileSystem.from_uri(f"{bucket}?{options}&allow_bucket_creation=true")[0].create_dir("bucket")
        live = Live(f"{bucket}/big?{options}", 3)
        monkeypatch.setattr(StoredPath, "open", overtaking)
        assert RunRecord.read(live.folder).trials[0].score == 1


def test_a_killed_large_sweep_shows_as_queued_and_keeps_its_recent_changes(tmp_path):
    live = Live(tmp_path, 60)
    for index in range(2):
        live.save(index, 1.0)
    with locked(live.folder, on_lost=print), shown_as_queued(live.folder):
        waiting = RunRecord.read(live.folder)
        assert (waiting.status, waiting.trials[1].score) == ("queued", 1)
    live.assert_is_stored()


@pytest.mark.slow
def test_a_large_sweep_that_is_killed_repeats_no_trial_that_only_recent_json_knew(tmp_path):
    tune = {"trials": 8, "scheduler": "none", "space": {LR: {"uniform": [0.001, 0.04]}}}
    write_experiment(tmp_path, CLIMB | {"tune": tune}, "tiny.yml")
    flag, code = killed_at_rename("last.safetensors", after="runs/tiny/t007")
    as_large = "import raysr.records.writer as w; w._SMALL_RUN, w._SECONDS_BEHIND_PER_TRIAL = 2, 1000"
    arguments, launcher = ("tune", "tiny.yml", "--local"), (flag, as_large + code)
    with Command(tmp_path, *arguments, launcher=launcher) as command:
        command.expect(-9)
    assert len(result_of(tmp_path)["trials"]) == 3
    with Command(
        tmp_path, *arguments, launcher=(flag, f"{as_large}; from raysr.cli import main; main()")
    ) as command:
        output = command.expect(0)
    assert [line.split()[0] for line in output.splitlines() if " begins " in line] == ["t007", "t008"]
    assert [trial["status"] for trial in result_of(tmp_path)["trials"]] == ["finished"] * 8
    assert "recent" not in result_of(tmp_path) and not (tmp_path / "runs/tiny/recent.json").exists()
