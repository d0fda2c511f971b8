"""The contract with Ray's private names. `make test-rays` checks it on every supported version."""

import ast
import importlib
import inspect
import re
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray

from raysr.errors import InputError
from raysr.launch.backends.cluster import ray_internals, session
from raysr.launch.backends.cluster.trial_proxy import TrialProxies
from tests.commands.processes import ROOT, Command, statuses, wait_until
from tests.harness import write_experiment
from tests.parts import TINY

INTERNALS = Path(ray_internals.__file__)
MEMBER = r"(?:self\.|def )(_[a-z]\w*)"


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_uses(source, namespace):
    """The private names of Ray's in a module's source. `namespace` holds the module's classes."""
    tree, found = ast.parse(source), set()
    own = set(re.findall(MEMBER, source))
    for node in ast.walk(tree):
        paths = []
        if isinstance(node, ast.Import):
            paths = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            paths = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Constant) and re.fullmatch(r"[\w.:]+", str(node.value)):
            paths = [str(node.value)]
        elif isinstance(node, ast.Attribute) and is_private(node.attr):
            if node.attr not in own:
                found.add(node.attr)
        elif isinstance(node, ast.ClassDef) and node.name in namespace:
            bases = [base for base in namespace[node.name].__mro__ if base.__module__.startswith("ray.")]
            methods = [each for base in bases for each in vars(base).values() if inspect.isfunction(each)]
            inherited = {name for each in methods for name in (each.__name__, *each.__code__.co_names)}
            found |= inherited & set(re.findall(MEMBER, ast.unparse(node)))
        found |= {path for path in paths if re.match(r"ray\.(.*[.:])?(_[a-zA-Z]|v2\b)", path)}
    return found


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("from ray._private import node", "ray._private.node"),
        ("import ray.train.v2.api", "ray.train.v2.api"),
        ("import ray\nstate = lambda: ray._private.state", "_private"),
        ("name = 'ray._raylet.Config'", "ray._raylet.Config"),
        ("ask = lambda client: client._do_request()", "_do_request"),
        (
            "from ray import tune\nclass A(tune.Trainable):\n def _close_logfiles(self): ...",
            "_close_logfiles",
        ),
        ("from ray.tune.search import Searcher\nclass A(Searcher):\n def f(self): self._mode = 1", "_mode"),
    ],
)
def test_each_kind_of_private_use_is_found(source, name):
    namespace = {"__name__": "example"}
    exec(source, namespace)
    assert private_uses(source, namespace) == {name}


def test_no_other_module_uses_a_private_name_of_rays():
    """Only `raysr.launch.backends.cluster` may import Ray, which `lint-imports` holds."""
    found = {}
    for file in set(INTERNALS.parent.rglob("*.py")) - {INTERNALS}:
        module = importlib.import_module(".".join(file.relative_to(ROOT).with_suffix("").parts))
        if names := private_uses(file.read_text(), vars(module)):
            found[file.name] = names
    assert found == {}


def test_the_package_uses_no_mock():
    assert [file for file in (ROOT / "raysr").rglob("*.py") if "unittest" in file.read_text()] == []


def test_the_file_is_light():
    program = "import sys, raysr.launch.backends.cluster.ray_internals; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert {"torch", "pandas", "pydantic", "ray.train"} & set(imported) == set()


def test_this_ray_has_every_name_that_the_file_uses():
    from ray.job_submission import JobSubmissionClient
    from ray.train.torch import TorchTrainer
    from ray.train.v2._internal.execution.controller import TrainController
    from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
    from ray.train.v2._internal.execution.worker_group import WorkerGroup
    from ray.tune.execution.tune_controller import TrialRunnerWrapper, TuneController
    from ray.tune.experiment import Trial
    from ray.tune.schedulers import MedianStoppingRule

    source = INTERNALS.read_text()
    names = re.findall(r'"(ray\.[\w.]+)"', source)
    names += [".".join(each) for each in re.findall(r"from (ray\.[\w.]+) import (\w+)", source)]
    assert len(names) > 10 and [name for name in names if ray_internals._find(name) is None] == []
    for owner, uses in {
        TorchTrainer.fit: ("self._initialize_and_run_controller(", "scaling_policy="),
        TorchTrainer._create_default_callbacks: ("DatasetsCallback(", "PlacementGroupCleanerCallback("),
        TorchTrainer._initialize_and_run_controller: ("controller.run.remote()", ".get_result.remote()"),
        TrainController: ("self.worker_group_cls.create(", "await self._poll_workers()"),
        WorkerGroup._start: ("self._start_impl(",),
        WorkerGroup._start_impl: (
            "self._create_placement_group(",
            "SynchronizationActor.options(",
            ".with_sync_actor(",
        ),
        WorkerGroup._create_workers: (
            "self._get_worker_runtime_env(",
            "custom_runtime_env=",
            "except RayActorError",
        ),
        WorkerGroup._init_train_context: ("self._init_train_context_on_workers(workers,",),
        WorkerGroup._init_train_context_on_workers: ("ray.get_runtime_context().current_actor",),
        TrialRunnerWrapper: ("self._tune_controller = tune_controller",),
        TuneController._maybe_add_actors: ("choose_trial_to_run(self._wrapped())",),
        Trial.set_ray_actor: ("ray_actor.get_auto_filled_metrics.remote(",),
        MedianStoppingRule: ("self._stopped_trials = set()",),
        FixedScalingPolicy: ("self._maybe_send_resource_request()",),
        JobSubmissionClient._do_request: ("headers=self._headers", "**kwargs"),
    }.items():
        assert [use for use in uses if use not in inspect.getsource(owner)] == []


def test_the_functions_that_see_a_stand_in_for_ray_use_no_more_of_it():
    from ray.train.v2._internal.execution.worker_group import WorkerGroup

    for function, names in {
        WorkerGroup._create_workers: {"get", "kill", "remote"},
        WorkerGroup._init_train_context_on_workers: {"get", "get_runtime_context"},
    }.items():
        assert set(re.findall(r"\bray\.(\w+)", inspect.getsource(function))) == names
        assert function.__closure__ is None and function.__kwdefaults__ is None


def test_the_proxies_have_all_that_tune_asks_of_its_actor_manager():
    from ray.air.execution._internal import RayActorManager
    from ray.tune.execution.tune_controller import TuneController

    proxies, controller = TrialProxies(print), SimpleNamespace()
    ray_internals.replace_actor_manager(SimpleNamespace(_tune_controller=controller), proxies)
    assert controller._actor_manager is proxies
    # These three serve actors that fail or are reused, and `export_formats`, which a Tuner cannot set.
    unreached = {"_actor_failed", "_maybe_cache_trial_actor", "_schedule_trial_export"}
    unreached.add("_cleanup_stopping_actors")  # it has none, since `remove_actor` gives False
    methods = [
        each for name, each in inspect.getmembers(TuneController, inspect.isfunction) if name not in unreached
    ]
    asked = {
        name for each in methods for name in re.findall(r"_actor_manager\.(\w+)", inspect.getsource(each))
    }
    assert len(asked) > 10 and [name for name in asked if not hasattr(proxies, name)] == []
    for name in ("next", "schedule_actor_task", "clear_actor_task_futures", "remove_actor"):
        ours, theirs = (
            list(inspect.signature(getattr(each, name)).parameters)
            for each in (TrialProxies, RayActorManager)
        )
        ours = [each for each in ours if each != "unused"]
        assert ours == theirs[: len(ours)]


def test_the_supported_versions_are_those_that_are_declared_and_tried():
    versions = ray_internals.SUPPORTED_VERSIONS
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"ray[data,train,tune,default]>={versions[0]},<2.{int(versions[-1][2:]) + 1}" in dependencies
    assert f"RAYS := {' '.join(versions)}\n" in (ROOT / "Makefile").read_text()


def test_only_the_api_server_and_tpu_detection_ask_metadata_addresses():
    """By Ray's source. An embedded Ray starts no API server or autoscaler, and is told that it has no TPU."""
    folder = Path(ray.__file__).parent
    asking = re.compile(
        rb"//169\.254\.|metadata\.google|get_cloud_from_metadata_requests|get_cluster_config_to_report"
    )
    files = {
        file.relative_to(folder).as_posix()
        for file in folder.rglob("*.py")
        if not {"tests", "autoscaler", "rllib"} & set(file.relative_to(folder).parts)
        and asking.search(file.read_bytes())
    }
    assert files - {"_private/test_utils.py"} == {
        "_common/usage/usage_lib.py",
        "dashboard/modules/usage_stats/usage_stats_head.py",
        "_private/accelerators/tpu.py",
    }


@pytest.fixture
def init_options(monkeypatch):
    """Ray does not start. This receives the options that it would have started with."""
    options = {}
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", lambda **given: options.update(given))
    monkeypatch.setattr(ray, "shutdown", lambda: None)
    return options


def test_an_embedded_ray_takes_loopback_and_ignores_tpus_and_is_put_back_afterwards(
    init_options, monkeypatch
):
    from ray._private import accelerators, node, ray_constants, services
    from ray._private.resource_and_label_spec import ResourceAndLabelSpec

    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)  # Ray's default on Linux
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda address: "a public address")
    tpus = accelerators.TPUAcceleratorManager
    monkeypatch.setattr(tpus, "get_current_node_num_accelerators", lambda: 4)
    start_api_server = node.Node.start_api_server
    with session.connected(None):
        assert services.get_node_ip_address() == "127.0.0.1"
        assert node.Node.start_api_server is not start_api_server
    assert services.get_node_ip_address() == "a public address"
    assert node.Node.start_api_server is start_api_server
    detect = ResourceAndLabelSpec._get_current_node_accelerator
    assert detect(0, {}) == (tpus, 4) and detect(0, init_options["resources"]) == (None, 0)


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.delattr("ray._private.node.Node.start_api_server"),
        lambda patch: patch.delattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER"),
        lambda patch: patch.setattr(ray, "__version__", "2.40.0"),
    ],
    ids=["API server", "loopback", "untried version"],
)
def test_a_ray_that_cannot_be_kept_private_is_refused_before_it_starts(init_options, monkeypatch, change):
    change(monkeypatch)
    with pytest.raises(InputError, match=r"cannot keep Ray .*pip install.*--local"), session.connected(None):
        pass
    assert init_options == {}


WITHOUT_OPTIONAL_HOOKS = """
import inspect
from ray._private import node, services, utils
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

def rename(owner, name, callers):
    '''As a later Ray might: it works as before, and the old name is gone.'''
    setattr(owner, f"new_{name}", getattr(owner, name))
    delattr(owner, name)
    for function in filter(inspect.isfunction, vars(callers).values()):
        names = tuple(f"new_{each}" if each == name else each for each in function.__code__.co_names)
        function.__code__ = function.__code__.replace(co_names=names)

for name in ("start_monitor", "start_log_monitor"):
    rename(node.Node, name, node.Node)
    rename(services, name, services)
rename(utils, "get_dashboard_dependency_error", services)
rename(DataParallelTrainer, "_create_default_callbacks", DataParallelTrainer)
from raysr.cli import main
main()
"""


STARTED_BESIDE_PYAV = """
import av, sys
from concurrent.futures import ThreadPoolExecutor
from ray._private import services
from raysr.launch.backends.cluster.ray_internals import embedded_patches

av.VideoFrame(640, 360, "yuv420p").to_ndarray(format="rgb24", threads=2)
with embedded_patches(), ThreadPoolExecutor(1) as thread:
    started = thread.submit(services.start_ray_process, ["sleep", "600"], "sleeper", fate_share=False)
    print(started.result().process.pid, flush=True)
    sys.stdin.read()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_process_of_ray_starts_after_pyav_has_run_blocks_sigint_and_dies_with_the_command():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", STARTED_BESIDE_PYAV], cwd=ROOT, **pipes) as command:
        try:
            status = Path(f"/proc/{int(command.stdout.readline())}/status")
            assert "SigBlk:\t0000000000000002" in status.read_text()
        finally:
            command.kill()

    def has_ended():
        with suppress(OSError):
            return "State:\tZ" in status.read_text()
        return True

    wait_until(has_ended)


@pytest.mark.cluster
def test_a_ray_without_the_optional_hooks_trains_and_stays_on_this_machine(tmp_path):
    (tmp_path / "hold").touch()
    held = {"generator": {"type": "tests.parts:Held", "hold": str(tmp_path / "hold")}}
    file = write_experiment(tmp_path, TINY | held | {"train": TINY["train"] | {"steps": 40}})
    with Command(tmp_path, "train", file, launcher=("-c", WITHOUT_OPTIONAL_HOOKS)) as command:
        command.wait_for((tmp_path / "hold.reached").exists)
        running, addresses = command.command_lines(), command.addresses()
        (tmp_path / "hold").unlink()
        command.expect(0)
        wait_until(lambda: command.family() == [])
    assert statuses(tmp_path) == ["finished"]
    for idle in ("/monitor.py", "log_monitor.py", "PlacementGroupCleaner"):
        assert idle in running
    assert "--minimal" not in running and "dashboard.py" not in running and addresses == {"127.0.0.1"}
