"""The files in cluster/, checked without Docker, Kubernetes, AWS or Slurm.

Each check runs on the real file, and on broken variants that it has to refuse.
"""

import gzip
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
import tomllib
from pathlib import Path

import jsonschema
import pytest
import typer
import yaml

from raysr import __version__
from raysr.cli import app
from raysr.config.reader import read_yaml

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"
PINS = dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE))
IMAGE = f"registry.example.com/raysr:{__version__}"
SAVING_SECONDS = "300"

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:ray")  # from importing its commands


def text(name, old="", new=""):
    """The file, with the first `old` replaced."""
    content = (CLUSTER / name).read_text()
    if old not in content:
        pytest.fail(f"{name} no longer has {old!r}")  # not an AssertionError, which would pass as a refusal
    return content.replace(old, new, 1)


def require(condition, complaint):
    if not condition:
        raise AssertionError(complaint)


def refusing(complaint):
    return pytest.raises((AssertionError, jsonschema.ValidationError), match=complaint)


def parse(command, arguments):
    """The parameters that a command line gives, without running it."""
    try:
        return command.make_context(command.name, arguments).params
    except Exception as error:  # Typer has its own copy of Click's classes
        raise AssertionError(f"the command is refused: {error.format_message()}") from error


def ray_start(line):
    from ray.scripts.scripts import start

    return parse(start, shlex.split(line.partition("ray start")[2]))


# KubeRay


def strict(schema):
    """As published, the schemas accept misspelt keys."""
    schema = dict(schema)
    if "properties" in schema:
        schema["properties"] = {name: strict(inner) for name, inner in schema["properties"].items()}
        schema["additionalProperties"] = False
    for keyword in ("items", "additionalProperties"):
        if isinstance(schema.get(keyword), dict):
            schema[keyword] = strict(schema[keyword])
    return schema


@pytest.fixture(scope="module")
def kuberay_schemas(shared):
    files = {
        kind: shared / f"reference/kuberay/{kind.lower()}s.v1.schema.json.gz"
        for kind in ("RayCluster", "RayJob")
    }
    return {kind: strict(json.loads(gzip.decompress(file.read_bytes()))) for kind, file in files.items()}


def check_kuberay_schema(content, schemas):
    resource = read_yaml(content, "resource").values  # unlike PyYAML, it refuses a repeated key
    require(resource["apiVersion"] == "ray.io/v1" and resource["kind"] in schemas, "not a KubeRay kind")
    # Only the messages, since an error's full text prints the whole schema.
    errors = jsonschema.Draft7Validator(schemas[resource["kind"]]).iter_errors(resource)
    complaints = [error.message for error in errors]
    require(not complaints, "\n".join(complaints))


def check_kuberay_rules(content):
    """What the operator asks beyond the schema, then what raysr does."""
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    resource = yaml.safe_load(content)
    require(re.fullmatch(r"[a-z]([-a-z0-9]{0,45}[a-z0-9])?", resource["metadata"]["name"]), "DNS-1035")
    spec = resource["spec"]
    if resource["kind"] == "RayJob":
        require("rayClusterSpec" in spec, "no rayClusterSpec")
        program, command, *arguments = shlex.split(spec["entrypoint"])
        given = parse(typer.main.get_command(app).commands[command], arguments)
        require((program, given["address"]) == ("raysr", "auto"), "does not join the cluster")
        require((ROOT / "experiments" / Path(given["file"]).name).is_file(), "no such experiment")
        require(
            any(each.startswith("output=s3://") for each in given["overrides"]), "output dies with the pod"
        )
        spec = spec["rayClusterSpec"]
    head = spec["headGroupSpec"]
    for group in (head, *spec["workerGroupSpecs"]):
        pod = group["template"]["spec"]
        require(pod.get("containers"), "no container")
        container = pod["containers"][0]
        require(container["image"] == IMAGE, "another image")
        volumes = {volume["name"] for volume in pod.get("volumes", ())}
        require({mount["name"] for mount in container.get("volumeMounts", ())} <= volumes, "no such volume")
        require(not pod.get("hostNetwork"), "exposed")
    require(spec["rayVersion"] == PINS["ray"], "another Ray")
    require(spec.get("authOptions") == {"mode": "token"}, "no token")
    require(head["serviceType"] == "ClusterIP" and not head.get("enableIngress"), "exposed")
    environment = {each["name"]: each["value"] for each in head["template"]["spec"]["containers"][0]["env"]}
    require(environment.get("RAY_JOB_STOP_WAIT_TIME_S") == SAVING_SECONDS, "no time to save")

    require(spec.get("enableInTreeAutoscaling"), "cannot grow")
    cluster = {"metadata": {"name": "raysr", "namespace": "default"}, "spec": spec}
    seen = _derive_autoscaling_config_from_ray_cr(cluster)
    workers = dict(seen["available_node_types"])
    require(workers.pop(seen["head_node_type"])["resources"]["CPU"] == 0, "trains on the head")
    require(all(each["resources"].get("GPU") for each in workers.values()), "no GPU")
    require(all(each["max_workers"] > each["min_workers"] for each in workers.values()), "cannot grow")


KUBERAY = pytest.mark.parametrize("name", ["raycluster.yml", "rayjob.yml"])


@KUBERAY
def test_kuberay_files_fit_the_strict_schema(name, kuberay_schemas):
    check_kuberay_schema(text(name), kuberay_schemas)
    for old, new, complaint in [
        ("enableInTreeAutoscaling", "enableAutoscaling", "'enableAutoscaling' was unexpected"),
        ("mountPath: /cache", "mountPath: /cache, readonly: false", "'readonly' was unexpected"),
        ('num-cpus: "0"', "num-cpus: 0", "not of type 'string'"),
        ("memory: 16Gi", "memory: 16GB", "does not match"),
        ("mode: token", "mode: tokens", "not one of"),
        ("ray.io/v1", "ray.io/v2", "not a KubeRay kind"),
    ]:
        with refusing(complaint):
            check_kuberay_schema(text(name, old, new), kuberay_schemas)


@KUBERAY
def test_kuberay_files_keep_the_rules(name):
    check_kuberay_rules(text(name))
    for old, new, complaint in [
        ("name: raysr", "name: 1raysr", "DNS-1035"),
        ("name: raysr", f"name: {'a' * 43}raysr", "DNS-1035"),
        ("containers:", "initContainers:", "no container"),
        (IMAGE, "raysr:latest", "another image"),
        ("{name: cache,", "{name: scratch,", "no such volume"),
        (PINS["ray"], "2.50.0", "another Ray"),
        ("mode: token", "mode: disabled", "no token"),
        ("ClusterIP", "LoadBalancer", "exposed"),
        ('value: "300"', 'value: "3"', "no time to save"),
        ('num-cpus: "0"', 'num-cpus: "4"', "trains on the head"),
        ("rayStartParams: {}", 'rayStartParams: {num-gpus: "0"}', "no GPU"),
        ("maxReplicas: 8", "maxReplicas: 0", "cannot grow"),
    ]:
        with refusing(complaint):
            check_kuberay_rules(text(name, old, new))


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("rayClusterSpec", "clusterSpec", "no rayClusterSpec"),
        ("--address auto", "--adress auto", "No such option"),
        (" --address auto", "", "does not join"),
        ("gan.yml", "gam.yml", "no such experiment"),
        ("output=s3://my-bucket/runs", "output=runs", "output dies"),
    ],
)
def test_a_broken_rayjob_is_refused(old, new, complaint):
    with refusing(complaint):
        check_kuberay_rules(text("rayjob.yml", old, new))


# The cluster launcher


def check_launcher(content):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(read_yaml(content, "aws.yml").values)  # as `ray up` does, with Ray's defaults
    validate_config(config)  # against ray-schema.json in the wheel
    require(config.get("auth_mode") == "token", "no token")
    require(config["docker"]["image"] == IMAGE, "another image")
    require(not config["head_setup_commands"] + config["worker_setup_commands"], "installs packages")
    saving = f"--env RAY_JOB_STOP_WAIT_TIME_S={SAVING_SECONDS}"
    require(saving in config["docker"]["head_run_options"], "no time to save")
    started = ray_start(config["head_start_ray_commands"][-1])
    require(
        started["dashboard_host"] == "127.0.0.1" and "security_group" not in config["provider"], "exposed"
    )
    require(started["autoscaling_config"], "cannot grow")
    joined = ray_start(config["worker_start_ray_commands"][-1])
    require(joined["address"] == f"$RAY_HEAD_IP:{started['port']}", "another port")
    workers = dict(config["available_node_types"])
    head = workers.pop(config["head_node_type"])
    require(head["resources"] == {"CPU": 0}, "trains on the head")
    require("InstanceMarketOptions" not in head["node_config"], "the head can be taken away")
    for worker in workers.values():
        require(worker["node_config"].get("InstanceMarketOptions") == {"MarketType": "spot"}, "not spot")
        require("IamInstanceProfile" in worker["node_config"], "no role")  # Ray gives only the head one


def test_the_launcher_file():
    check_launcher(text("aws.yml"))
    for old, new, complaint in [
        ("idle_timeout_minutes", "idle_minutes", "'idle_minutes' was unexpected"),
        ("min_workers: 0", "min_workers: none", "not of type 'integer'"),
        ("auth_mode: token", "auth_mode: disabled", "no token"),
        ("\nsetup_commands: []", "", "installs packages"),
        ("WAIT_TIME_S=300", "WAIT_TIME_S=3", "no time to save"),
        ("--disable-usage-stats", "--no-usage-stats", "No such option"),
        ("--dashboard-host=127.0.0.1", "--dashboard-host=0.0.0.0", "exposed"),
        ("--port=6379", "--port=6380", "another port"),
        ("{CPU: 0}", "{}", "trains on the head"),
        ("InstanceType: m6i.xlarge", "InstanceMarketOptions: {MarketType: spot}", "can be taken away"),
        ("InstanceMarketOptions: {MarketType: spot}", "", "not spot"),
        ("IamInstanceProfile: {Name: raysr-worker}", "", "no role"),
    ]:
        with refusing(complaint):
            check_launcher(text("aws.yml", old, new))


def test_the_launchers_nodes_are_requests_that_ec2_takes():
    """Ray's schema does not look inside `node_config`. botocore's model is a file in its wheel."""
    validation = pytest.importorskip("botocore.validate")
    from botocore.loaders import Loader
    from botocore.model import ServiceModel

    shape = ServiceModel(Loader().load_service_model("ec2", "service-2")).operation_model("RunInstances")

    def faults(content):
        nodes = yaml.safe_load(content)["available_node_types"].values()
        requests = [node["node_config"] | {"MinCount": 1, "MaxCount": 1} for node in nodes]
        return "".join(
            validation.ParamValidator().validate(each, shape.input_shape).generate_report()
            for each in requests
        )

    assert faults(text("aws.yml")) == ""
    assert "VolumeGB" in faults(text("aws.yml", "VolumeSize: 250", "VolumeGB: 250"))


# Scripts


def shellcheck(content):
    if shutil.which("shellcheck") is None:
        pytest.skip("shellcheck is not installed")
    return subprocess.run(["shellcheck", "-"], input=content, capture_output=True, text=True)


@pytest.mark.parametrize("name", sorted(path.name for path in CLUSTER.glob("*.sh")))
def test_scripts_pass_shellcheck(name):
    checked = shellcheck(text(name))
    assert checked.returncode == 0, checked.stdout
    assert "SC2068" in shellcheck(text(name) + "ls $@\n").stdout


def test_slurm_reads_every_directive_and_warns_the_script_in_time():
    def directives(content):
        preamble = re.match(r"(?:#.*\n|\n)*", content)[0]  # sbatch stops at the first command
        return dict(re.findall(r"^#SBATCH --([\w-]+)=?(.*)", preamble, re.MULTILINE))

    read = directives(text("slurm.sh"))
    assert len(read) == text("slurm.sh").count("#SBATCH")
    assert int(read["signal"].removeprefix("B:USR1@")) >= int(SAVING_SECONDS)
    assert "requeue" in read
    assert "requeue" not in directives(text("slurm.sh", "#SBATCH --signal", "set -e\n#SBATCH --signal"))


# These show every ending quickly. `test_slurm.py` runs the script under the real Slurm.
JOB = str(os.getpid())
STAND_INS = {
    "python": "echo 10.0.0.1",
    "ray": """
        echo "$RAY_AUTH_MODE $RAY_AUTH_TOKEN ray $*" >> rays
        echo "$2 $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES" >> places
        mkdir -p "$RAY_TMPDIR/ray" && touch "$RAY_TMPDIR/ray/ray_current_cluster"
        exec sleep 600
    """,
    "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
    "scontrol": 'echo "scontrol $*" >> events',
    # Saving takes a while, as it does for raysr.
    "raysr": """
        trap 'sleep 0.2; echo saved >> events; exit "$AFTER_SIGNAL"' TERM
        echo "raysr $*" >> events
        for _ in {1..2000}; do [ -e finish ] && exit 1; sleep 0.05; done
    """,
}


def write_stand_ins(folder, names):
    for name in names:
        (folder / name).write_text(f"#!/usr/bin/env bash\n{STAND_INS[name]}\n")
        (folder / name).chmod(0o755)


def run_slurm_script(folder, content, sent, after_signal=143):
    """The exit status and what happened after raysr began, which fails by itself if no signal is `sent`."""
    write_stand_ins(folder, STAND_INS)
    (folder / "job.sh").write_text(content)
    slurm = {"JOB_ID": JOB, "JOB_NUM_NODES": "3", "CPUS_ON_NODE": "32"}
    environment = {f"SLURM_{name}": value for name, value in slurm.items()}
    environment |= {"SLURMD_NODENAME": "node1", "AFTER_SIGNAL": str(after_signal)}
    environment["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"
    events = folder / "events"
    with subprocess.Popen(["bash", "job.sh", "my file.yml", "seed=1"], cwd=folder, env=environment) as job:
        while job.poll() is None and not (events.exists() and "--address" in (folder / "rays").read_text()):
            time.sleep(0.02)
        time.sleep(0.1)  # the script sets its traps once raysr is started
        if sent:
            job.send_signal(sent)
        else:
            (folder / "finish").touch()
    (folder / "finish").touch()
    shutil.rmtree(f"/tmp/ray-{JOB}")
    first, *rest = events.read_text().splitlines()
    assert first == "raysr tune my file.yml seed=1 --address auto"
    return job.returncode, rest


@pytest.mark.parametrize(
    ("sent", "after_signal", "expected"),
    [
        (signal.SIGUSR1, 143, (143, ["saved", f"scontrol requeue {JOB}"])),
        (signal.SIGUSR1, 0, (0, ["saved"])),
        (signal.SIGTERM, 143, (143, ["saved"])),
        (None, 143, (1, [])),
    ],
    ids=["time limit", "finished meanwhile", "stopped", "failed"],
)
def test_the_slurm_job_saves_and_is_requeued_only_at_the_time_limit(tmp_path, sent, after_signal, expected):
    assert run_slurm_script(tmp_path, text("slurm.sh"), sent, after_signal) == expected


def test_a_slurm_job_that_does_not_wait_for_the_save_is_noticed(tmp_path):
    hasty = text("slurm.sh", 'while kill -0 "$driver" 2>/dev/null', "while false")
    assert f"scontrol requeue {JOB}" not in run_slurm_script(tmp_path, hasty, signal.SIGUSR1)[1]


def test_the_slurm_jobs_nodes_share_a_fresh_token(tmp_path):
    lines = []
    for folder in (tmp_path / "one", tmp_path / "two"):
        folder.mkdir()
        run_slurm_script(folder, text("slurm.sh"), None)
        lines += (folder / "rays").read_text().splitlines()
    assert all(re.match(r"token [0-9a-f]{64} ", line) for line in lines)
    first, second, third, fourth = (line.split()[1] for line in lines)
    assert first == second != third == fourth
    head, worker = map(ray_start, lines[:2])
    assert (head["head"], head["include_dashboard"], head["num_cpus"]) == (True, False, 30)
    assert (worker["address"], worker["block"]) == (f"{head['node_ip_address']}:{head['port']}", True)


# Compose


def check_compose(content):
    project = yaml.safe_load(content)
    services = project["services"]
    for service in services.values():
        require(re.search(r":\d", service.get("image", "")) or "build" in service, "no version")
        for port in service.get("ports", ()):
            require(port.startswith("${BIND_ADDRESS:-127.0.0.1}:"), "exposed")
        for volume in service.get("volumes", ()):
            require(volume.partition(":")[0] in project["volumes"], "no such volume")
        for name, wait in service.get("depends_on", {}).items():
            require(name in services, "no such service")
            require(
                wait["condition"] != "service_healthy" or "healthcheck" in services[name], "never healthy"
            )
    mlflow, database = services["mlflow"], services["postgres"]
    require("ports" not in database, "exposed")
    require(f"mlflow=={PINS['mlflow']} " in mlflow["build"]["dockerfile_inline"], "another MLflow")
    store = "://{POSTGRES_USER}@postgres/{POSTGRES_DB} ".format(**database["environment"])
    require(store in mlflow["command"], "another database")
    # Without keys SeaweedFS serves anybody.
    require(":?" in services["s3"].get("environment", {}).get("AWS_SECRET_ACCESS_KEY", ""), "open storage")


def test_the_compose_file_is_sound():
    check_compose(text("compose.yml"))
    for old, new, complaint in [
        ("postgres:17", "postgres:latest", "no version"),
        ("${BIND_ADDRESS:-127.0.0.1}:5000", "5000", "exposed"),
        ("- objects:", "- object:", "no such volume"),
        ("buckets: {", "bucket: {", "no such service"),
        ("healthcheck:", "x-healthcheck:", "never healthy"),
        (PINS["mlflow"], "2.0.0", "another MLflow"),
        ("POSTGRES_DB: mlflow", "POSTGRES_DB: runs", "another database"),
        ("    environment: *storage-keys\n", "", "open storage"),
    ]:
        with refusing(complaint):
            check_compose(text("compose.yml", old, new))


def test_compose_accepts_the_file_only_with_its_secrets(tmp_path):
    """`config` needs no Docker engine."""
    for program in (["docker", "compose"], ["docker-compose"], [str(ROOT / ".tools/bin/docker-compose")]):
        if (
            shutil.which(program[0])
            and not subprocess.run([*program, "version"], capture_output=True).returncode
        ):
            break
    else:
        pytest.skip("Docker Compose is not installed")

    def config(content, *names):
        (tmp_path / "compose.yml").write_text(content)
        environment = {"PATH": os.environ["PATH"], "HOME": str(Path.home())} | dict.fromkeys(names, "made-up")
        command = [*program, "-f", "compose.yml", "config", "--format", "json"]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    secrets = ("POSTGRES_PASSWORD", "S3_ACCESS_KEY", "S3_SECRET_KEY")
    accepted = config(text("compose.yml"), *secrets)
    assert accepted.returncode == 0, accepted.stderr
    services = json.loads(accepted.stdout)["services"].values()
    assert [port["host_ip"] for service in services for port in service.get("ports", ())] == ["127.0.0.1"] * 2
    assert "set S3_SECRET_KEY" in config(text("compose.yml"), *secrets[:2]).stderr
    assert "restrat" in config(text("compose.yml", "restart:", "restrat:"), *secrets).stderr


# The image, and all files


def check_dockerfile(content):
    lines = [line for line in content.replace("\\\n", " ").splitlines() if line and not line.startswith("#")]
    steps = [(word, shlex.split(rest)) for word, _, rest in (line.partition(" ") for line in lines)]
    copied = {source for word, arguments in steps if word == "COPY" for source in arguments[:-1]}
    require(all((ROOT / source).exists() for source in copied), "no such file")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {"pyproject.toml", project["project"]["readme"], *wheel["packages"], *wheel["force-include"]}
    require(needed <= copied, "the wheel cannot be built")
    extras = re.search(r"/opt/raysr\[(.*)\]", content)[1].split(",")
    require(set(extras) <= project["project"]["optional-dependencies"].keys(), "no such extra")
    environment = dict(pair.split("=", 1) for word, arguments in steps if word == "ENV" for pair in arguments)
    require(environment.get("RAY_AUTH_MODE") == "token", "no token")
    require(environment.get("RAY_JOB_STOP_WAIT_TIME_S") == SAVING_SECONDS, "no time to save")
    require(dict(steps).get("USER") == ["1000"], "runs as root")
    installed = {each for word, arguments in steps if word == "RUN" for each in arguments}
    require({"libibverbs1", "ibverbs-providers"} <= installed, "no InfiniBand")


def test_the_dockerfile():
    check_dockerfile(text("Dockerfile"))
    for old, new, complaint in [
        ("COPY constraints.txt", "COPY requirements.txt", "no such file"),
        ("COPY experiments /opt/raysr/experiments", "", "cannot be built"),
        ("metrics]", "metric]", "no such extra"),
        ("RAY_AUTH_MODE=token", "RAY_AUTH_MODE=disabled", "no token"),
        ("WAIT_TIME_S=300", "WAIT_TIME=300", "no time to save"),
        ("USER 1000", "", "runs as root"),
        (" ibverbs-providers", "", "no InfiniBand"),
    ]:
        with refusing(complaint):
            check_dockerfile(text("Dockerfile", old, new))


SECRET = re.compile(
    r"""
    \b[A-Z0-9_]*(?:PASSWORD|TOKEN|_KEY|_KEY_ID)(?:=|:\ |,\ value:\ |\n\s+value:\ )["']?\w  # a `$name` is none
    | ://[^\s/:@]+:[^\s/@$]+@
    | -----BEGIN
    """,
    re.VERBOSE,
)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("Dockerfile", "RAY_AUTH_MODE=token", "RAY_AUTH_TOKEN=abc"),
        ("raycluster.yml", "RAYSR_CACHE, value: /cache", "AWS_SECRET_ACCESS_KEY, value: abc"),
        ("rayjob.yml", "s3://my-bucket", "s3://key:abc@my-bucket"),
        ("aws.yml", "RAYSR_CACHE=/cache", "AWS_ACCESS_KEY_ID=abc"),
        ("slurm.sh", "RAY_AUTH_TOKEN=$(", "RAY_AUTH_TOKEN=abc$("),
        ("compose.yml", "PGPASSWORD: $", "PGPASSWORD: abc$"),
        ("README.md", "=$S3_SECRET_KEY", "=abc"),
    ],
)
def test_no_file_holds_a_secret(name, old, new):
    assert SECRET.findall(text(name)) == []
    assert SECRET.findall(text(name, old, new))
