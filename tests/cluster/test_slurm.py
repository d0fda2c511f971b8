"""`cluster/slurm.sh` under the real Slurm: a controller and two nodes on this machine."""

import os
import re
import secrets
import shutil
import stat
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from raysr.weights.files import read_weights
from tests.cluster.servers import require
from tests.cluster.test_files import write_stand_ins
from tests.commands.processes import ROOT, result_of, statuses, wait_until
from tests.harness import assert_same_weights, experiment_from, train, write_experiment
from tests.parts import TINY

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1200)]

# Each node claims the script's four GPUs, whose devices are null, and three cores.
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge,cred_expire=5
StateSaveLocation={home}
SlurmdSpoolDir={home}/%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/%n.pid
JobCompType=jobcomp/filetxt
JobCompLoc={home}/ended
FirstJobId={job}
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1
GresTypes=gpu
NodeName=DEFAULT CPUs=3 RealMemory=1000 Gres=gpu:4
NodeName=node1 NodeAddr=127.0.0.1 NodeHostname={host} Port=6821
NodeName=node2 NodeAddr=127.0.0.1 NodeHostname={host} Port=6822
PartitionName=all Nodes=ALL Default=YES
"""
# Slurm resolves no address on a machine that has none but 127.0.0.1.
DAEMONS = """
ip link set lo up
ip address add 127.0.0.2/8 dev lo
mungekey --create --keyfile=key
munged --foreground --force --socket="$PWD/munge" --key-file=key --pid-file=munge.pid --seed-file=seed &
until [ -S munge ]; do sleep 0.1; done
slurmctld -D &
slurmd -D -N node1 &
slurmd -D -N node2 &
touch started
wait
"""


class Slurm:
    """Its daemons and jobs have a network of their own, with loopback alone, and end with their namespace."""

    def __init__(self, home):
        self.home, self.job = home, 100_000 + secrets.randbelow(900_000)
        host = os.uname().nodename.partition(".")[0]
        (home / "slurm.conf").write_text(CONFIG.format(host=host, home=home, job=self.job))
        (home / "gres.conf").write_text(f"Name=gpu File={home}/gpu[0-3] Flags=nvidia_gpu_env\n")
        for number in range(4):
            os.mknod(home / f"gpu{number}", stat.S_IFCHR, Path(os.devnull).stat().st_rdev)
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # with it, Ray asks no metadata address
        self._env = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"} | {
            "SLURM_CONF": str(home / "slurm.conf"),
            "HOME": str(home),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # which makes 127.0.0.1 each node's address
            "RAY_USAGE_STATS_REPORT_URL": "off",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        isolated = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-ec", DAEMONS]
        with (home / "log").open("w") as log:
            self.daemons = subprocess.Popen(isolated, cwd=home, env=self._env, stdout=log, stderr=log)

    def __call__(self, *command, **variables):
        joined = ["nsenter", f"--net=/proc/{self.daemons.pid}/ns/net", *map(str, command)]
        ran = subprocess.run(joined, env=self._env | variables, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr + (self.home / "log").read_text()
        return ran.stdout

    def shown(self, key):
        return re.search(rf"\b{key}=(\S+)", self("scontrol", "show", "job", self.job))[1]

    def rays(self):
        """The processes of Ray's nodes that are alive."""
        family = psutil.Process(self.daemons.pid).children(recursive=True)
        found = (each.as_dict(["name", "status", "environ"]) for each in family if each.is_running())
        return [each for each in found if each["name"] in ("raylet", "gcs_server") and each["environ"]]


@pytest.fixture
def slurm():
    for program in ("slurmctld", "slurmd", "munged"):
        require(program, Path("/usr/sbin", program))
    if os.geteuid() or subprocess.run(["unshare", "--net", "--pid", "--mount-proc", "-f", "true"]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs root, and the right to make namespaces")
    with ExitStack() as stack:
        slurm = Slurm(Path(stack.enter_context(tempfile.TemporaryDirectory())))  # short, for munge's socket
        stack.callback(shutil.rmtree, f"/tmp/ray-{slurm.job}", ignore_errors=True)
        stack.callback(slurm.daemons.wait)
        stack.callback(slurm.daemons.kill)
        wait_until(lambda: (slurm.home / "started").exists() or slurm.daemons.poll() is not None)
        yield slurm


def test_a_sweep_saves_before_the_time_limit_is_requeued_and_finishes(slurm, tmp_path):
    """With the real Ray and raysr, on one node: `ray start` joins no head while Ray is kept to 127.0.0.1."""
    hold, log = tmp_path / "hold", tmp_path / f"slurm-{slurm.job}.out"
    hold.touch()
    values = TINY | {
        "generator": {"type": "tests.parts:Held", "hold": str(hold)},
        "train": TINY["train"] | {"steps": 600, "validate_every": 300, "log_every": 100},
        "resources": {"cpus_per_worker": 1},
    }
    tune = {"scheduler": "none", "space": {"optimizers.generator.lr": {"grid": [1e-3]}}}
    file = write_experiment(tmp_path, values | {"tune": tune}, "my file.yml")
    slurm("sbatch", "--nodes=1", f"--chdir={tmp_path}", ROOT / "cluster/slurm.sh", file, "tracking=false")

    def wait_for(condition):
        def met():
            ended = slurm.shown("JobState") in ("COMPLETED", "FAILED", "TIMEOUT")
            found = condition()
            assert found or not ended, log.read_text()
            assert "drain" not in slurm("sinfo"), (slurm.home / "log").read_text()
            time.sleep(1)  # each look starts two programs
            return found

        wait_until(met, 400)

    wait_for(hold.with_suffix(".reached").exists)
    assert sorted(each["name"] for each in slurm.rays()) == ["gcs_server", "raylet"]

    # Under six minutes are left then, so the controller itself sends the script's signal.
    slurm("scontrol", "update", f"JobId={slurm.job}", "EndTime=now+350")
    wait_for(lambda: slurm.shown("Restarts") == "1")
    slurm("scontrol", "update", f"JobId={slurm.job}", "TimeLimit=4:00:00")
    (trial,) = result_of(tmp_path)["trials"]
    assert trial["status"] == "interrupted" and 0 < trial["steps"] < 600
    assert trial["checkpoints"]["latest"].endswith(f"{trial['steps']:09d}.pt")
    hold.unlink()

    wait_for(lambda: slurm.shown("JobState") == "COMPLETED")
    assert statuses(tmp_path) == ["finished"] and slurm.shown("Restarts") == "1"
    assert f"t001 continues from step {trial['steps']}" in log.read_text()
    wait_until(lambda: not slurm.rays(), 60)
    plain = train(experiment_from(tmp_path / "plain", values))
    folders = (tmp_path / "runs/tiny/t001", plain.folder)
    assert_same_weights(*(read_weights(f"{folder}/last.safetensors") for folder in folders))


def test_each_node_gets_ray_and_its_gpus_and_a_cancelled_job_saves_and_ends(slurm, tmp_path):
    """Ray and raysr are stand-ins here."""
    write_stand_ins(tmp_path, ["python", "ray", "raysr"])
    events, places = tmp_path / "events", tmp_path / "places"
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "AFTER_SIGNAL": "143"}
    slurm("sbatch", f"--chdir={tmp_path}", ROOT / "cluster/slurm.sh", "gan.yml", **variables)
    wait_until(lambda: events.exists() and len(places.read_text().splitlines()) == 2)
    head, other = (line.split() for line in places.read_text().splitlines())
    assert head == ["--head", "node1", "0,1,2,3"] and other[1:] == ["node2", "0,1,2,3"]
    assert len({line.split()[1] for line in (tmp_path / "rays").read_text().splitlines()}) == 1  # the token

    slurm("scancel", "--batch", "--signal=TERM", slurm.job)
    wait_until(lambda: slurm.shown("JobState") not in ("RUNNING", "COMPLETING"))
    assert events.read_text().splitlines()[1:] == ["saved"]
    assert (slurm.shown("ExitCode").partition(":")[0], slurm.shown("Restarts")) == ("143", "0")
