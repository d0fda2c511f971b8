import pytest
import sqlalchemy

from raysr.records.reports import Failure, Logged
from raysr.storage.paths import StoredPath
from tests.tracking.command import LACKS_RECORDS, Command

pytestmark = pytest.mark.services


@pytest.fixture
def work(monkeypatch):
    """Each SQL statement, and each file of a run folder that is read."""
    done, read = [], StoredPath.read

    def note_statement(connection, cursor, statement, *rest):
        done.append(statement)

    monkeypatch.setattr(StoredPath, "read", lambda file: done.append(file.name) or read(file))
    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", note_statement)
    yield done
    sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", note_statement)


def test_after_a_kill_gaps_are_filled_repeats_dropped_and_nothing_is_left_running(output, notes):
    first = Command(output)
    continued, left = first.begin("t001"), first.begin("t002")
    first.train(continued, 10)
    first.train(continued, 20)
    first.begin("t003")
    first.sync()
    first.run.trials.pop()  # it never reaches result.json
    first.train(continued, 30, heard=False)
    first.train(left, 10, heard=False)
    assert set(first.statuses().values()) == {"RUNNING"}

    second = Command(output, resources={"workers": 2})
    continued = second.begin("t001")
    second.train(continued, 20, psnr=1.0)
    second.train(continued, 40)
    second.end(continued)
    second.finish()
    assert notes == []
    assert second.statuses() == {None: "KILLED", "t001": "FINISHED", "t002": "KILLED", "t003": "KILLED"}
    assert {trial_id: run.info.run_id for trial_id, run in second.runs().items()} == first.ids
    assert second.steps() == second.picture_steps() == [10, 20, 30, 40]
    assert {point.value for point in second.client.get_metric_history(second.run_id(), "val/own/psnr")} == {
        25
    }
    assert second.steps("t001", "baseline/own/psnr") == [0]
    assert second.steps("t002", "val/own/psnr") == [10]
    assert second.artifact("t002", "weights/best.safetensors") == "weights 10"
    data = second.runs()["t001"].data
    assert (data.params["resources.workers"], data.tags["changed.resources.workers"]) == ("1", "2")


def test_a_run_that_mlflow_never_heard_of_is_sent_from_its_folder(output, notes):
    first = Command(output)
    first.whole_trial("t001", **{"generator.num_feat": 6})
    first.whole_trial("t002")
    first.end(first.begin("t003"), "failed", Failure("out of memory", traceback="line 3"))
    first.run.write(first.folder)
    (first.folder / "t002/started.json").delete()  # as an earlier raysr left it without tracking

    second = Command(output)
    second.finish()
    runs = second.runs()
    assert notes == []
    assert second.steps() == second.picture_steps() == [10]
    assert (runs["t001"].data.params["generator.num_feat"], second.tags()["setup.device"]) == ("6", "cpu")
    assert runs["t002"].data.metrics["baseline/own/psnr"] == 20.0
    assert second.artifact("t003", "error.txt") == "line 3"


def test_complete_trials_are_not_read_again_and_a_continued_one_runs_again(output, notes):
    first = Command(output)
    first.whole_trial("t001", psnr=26.0)
    first.end(first.begin("t002"), "failed", Failure("worker lost"))
    first.finish()
    (first.folder / "t001/history/until-000000010.json").write(b"reading this would fail")

    second = Command(output)
    trial = second.begin("t002")
    second.sync()
    assert second.statuses() == {None: "RUNNING", "t001": "FINISHED", "t002": "RUNNING"}
    second.train(trial, 10, psnr=28.0)
    second.end(trial)
    second.finish()
    assert notes == []
    assert "raysr.error" not in second.tags("t002")
    assert second.runs()[None].data.metrics["best/own/psnr"] == 28.0


def test_a_command_with_nothing_to_do_writes_nothing(output, work):
    first = Command(output)
    first.whole_trial()
    first.finish()
    work.clear()
    second = Command(output)
    second.sync()
    second.finish()
    assert any(each.startswith("SELECT") for each in work)
    assert not [each for each in work if each.startswith(("INSERT", "UPDATE", "DELETE", "until"))]


def test_a_round_costs_the_same_after_more_trials_and_a_longer_history(output, work):
    def cost_of_round(step):
        """With a pause, as under `pbt`."""
        work.clear()
        command.tracker.trial_reported(trial, Logged(step - 1, {"loss/pixel": 1.0}))
        command.sync()
        command.train(trial, step)
        command.end(trial, "interrupted")
        command.sync()
        command.begin()
        command.sync()
        return len(work)

    command = Command(output)
    trial = command.begin()
    cost_of_round(10)
    early = cost_of_round(20)
    command.whole_trial("t002")
    command.whole_trial("t003")
    for step in range(30, 36):
        command.train(trial, step)
    command.sync()
    assert cost_of_round(40) == early
    work.clear()
    command.sync()
    assert work == []


def test_a_deleted_trial_stays_deleted_unless_it_is_running(output, notes):
    command = Command(output)
    command.whole_trial("t001")
    trial = command.begin("t002")
    command.train(trial, 10)
    command.sync()
    command.client.delete_run(command.ids["t001"])
    command.client.delete_run(command.ids["t002"])
    command.train(trial, 20)
    assert [command.tracker.sync(), command.tracker.sync()] == [False, True]
    command.end(trial)
    command.finish()
    assert notes == []
    assert command.statuses() == {None: "KILLED", "t002": "FINISHED"}
    assert command.ids["t002"] == command.run_id("t002")
    assert command.steps("t002") == command.picture_steps("t002") == [10, 20]
    assert command.runs()["t002"].data.params["scale"] == "2"


def test_a_deleted_parent_is_written_afresh_and_takes_the_trials_back(output):
    first = Command(output)
    first.whole_trial()
    first.finish()
    first.client.delete_run(first.ids[None])
    second = Command(output)
    second.finish()
    assert second.tags()["mlflow.parentRunId"] == second.run_id(None) != first.ids[None]
    assert second.tags(None)["raysr.best_run_id"] == first.ids["t001"]


def test_a_deleted_experiment_is_left_alone_and_the_run_is_written_afresh(output, notes):
    first = Command(output, "binned")
    first.whole_trial()
    first.finish()
    first.client.delete_experiment(first.runs()[None].info.experiment_id)

    second = Command(output, "binned")
    second.finish()
    assert notes == ["The MLflow experiment 'binned' was deleted, so this run goes in 'binned (2)'."]
    assert second.statuses() == {None: "KILLED", "t001": "FINISHED"}
    assert second.steps() == [10]


@pytest.mark.parametrize(
    "damage",
    [
        b"{",
        b'{"format": 1, "reports": [{"kind": "unknown"}]}',
        b'{"format": 1, "reports": [{"kind": "logged", "step": 20, "values": {"loss/pixel": "low"}}]}',
    ],
)
def test_a_damaged_history_file_costs_only_its_own_points_until_it_is_restored(output, notes, damage):
    first = Command(output, kind="single")
    trial = first.begin()
    for step in (10, 20, 30):
        first.train(trial, step, heard=False)
    file = first.folder / "t001/history/until-000000020.json"
    sound = file.read()
    file.write(damage)
    first.end(trial)
    first.finish()
    damaged, lacking = notes
    assert "t001/history/until-000000020.json" in damaged and lacking == LACKS_RECORDS
    assert first.steps() == first.steps("t001", "val/own/psnr") == first.picture_steps() == [10, 30]
    assert first.statuses() == {"t001": "FINISHED"} and "raysr.complete" not in first.tags()

    file.write(sound)
    second = Command(output, kind="single")
    second.finish()
    assert second.steps() == second.picture_steps() == [10, 20, 30]
    assert "raysr.complete" in second.tags()
