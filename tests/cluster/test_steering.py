"""A drained node, and `raysr trials`, on the cluster of `test_jobs.py`, with the output on S3."""

import re
import time

import pytest

from tests.cluster.test_jobs import LR, assert_as_undisturbed, raysr, result_of, rig, stored, submitting
from tests.commands.processes import Command, wait_until

__all__ = ["raysr", "rig"]
pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1200)]

COUNTING = """
import raysr


class Steps(raysr.Callback):
    def __init__(self, file: str):
        self.file = file

    def on_step(self, trial):
        with open(self.file, "a") as file:
            print(trial.step, file=file)
"""
# No checkpoint is due before the last step, so any other was made on request.
LONG = ("train.steps=400", "train.validate_every=400", "train.log_every=100")


def test_a_trial_is_stopped_and_one_added_on_s3(rig, raysr, tmp_path):
    hold, run = tmp_path / "hold", "s3://bucket/runs/steered"
    hold.touch()
    tune = f"tune={{max_concurrent: 1, space: {{{LR}: {{grid: [1e-5, 1e-4]}}}}}}"
    arguments = submitting(rig, "name=steered", tune, *LONG, f"generator.hold={hold}")
    trust = "--trust=helpers.parts:Gradients"  # it lies in a package, which a submission does not vouch for
    with Command(rig.project, *arguments, env=rig.env) as command:
        command.wait_for(lambda: "parameters" in command.output)
        hold.with_suffix(".reached").unlink(missing_ok=True)  # the rehearsal's
        command.wait_for(hold.with_suffix(".reached").exists)
        assert "unknown key" in raysr("trials", "add", run, "optimizers.generator.rate=1", trust, status=2)
        assert "t003 is added" in raysr("trials", "add", run, f"{LR}=3e-3", trust)
        said = raysr("trials", "stop", run, "t001")
        step = int(re.search(r"its checkpoint is of step (\d+)", said)[1])
        assert 0 < step < 400 and stored(rig, f"steered/t001/checkpoints/step-{step:09d}.pt")
        hold.unlink()
        output = command.expect(0)
    assert re.findall(r"(t\d+) begins", output) == ["t001", "t003", "t002"]
    result = result_of(rig, "steered")
    outcomes = [(trial["status"], trial["steps"]) for trial in result["trials"]]
    assert outcomes == [("stopped", step), ("finished", 400), ("finished", 400)]
    assert (result["status"], result["best_trial"]) == ("finished", "t003")
    assert rig.mlflow.get_run(result["mlflow_run_id"]).data.tags["raysr.best_trial"] == "t003"
    assert_as_undisturbed(rig, "steered/t003", tmp_path / "plain", *LONG, f"{LR}=3e-3")

    assert "not running" in raysr("trials", "add", run, f"{LR}=1e-2", trust)
    assert [trial["added"] for trial in result_of(rig, "steered")["trials"]] == [False, False, True, True]


def drain(rig, node):
    """What the autoscaler does on a cloud's notice, and `ray drain-node` by hand."""
    from ray.core.generated.autoscaler_pb2 import DRAIN_NODE_REASON_PREEMPTION

    client, deadline = rig.nodes.cluster.head_node.get_gcs_client(), int(1000 * (time.time() + 600))
    accepted, why_not = client.drain_node(node.node_id, DRAIN_NODE_REASON_PREEMPTION, "spot", deadline)
    assert accepted, why_not


def wait_for_its_end(rig, node):
    """Ray ends a draining node once nothing holds it, long before the deadline."""
    wait_until(lambda: "raylet" in dict(node.dead_processes()))
    rig.nodes.cluster.remove_node(node, allow_graceful=False)
    rig.nodes.workers.remove(node)


def test_a_trial_on_a_drained_node_loses_no_step_and_uses_no_restart(rig, tmp_path):
    hold, steps = tmp_path / "hold", tmp_path / "steps"
    hold.touch()
    (rig.project / "counting.py").write_text(COUNTING)
    wide = (*LONG, "resources.workers=2")
    changes = (
        *("name=drained", "tracking=false", "resources.max_restarts=0", f"generator.hold={hold}"),
        f"callbacks.count={{type: counting:Steps, file: {steps}}}",
    )
    with Command(rig.project, *submitting(rig, *wide, *changes), env=rig.env) as command:
        command.wait_for(lambda: steps.exists() and len(steps.read_text().split()) > 6)
        drain(rig, node := rig.nodes.workers[1])
        command.wait_for(lambda: result_of(rig, "drained")["trials"][0]["checkpoints"])
        wait_for_its_end(rig, node)
        hold.unlink()
        rig.nodes.add()
        output = command.expect(0)
    assert "being drained" in output and "continues from step" in output and "restart" not in output
    assert list(map(int, steps.read_text().split())) == list(range(1, 401))
    assert_as_undisturbed(rig, "drained/t001", tmp_path / "plain", *wide)
