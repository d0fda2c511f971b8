"""No secret reaches a file or the terminal, and the code that needs it still gets it."""

import json
import sys
import zipfile
from pathlib import Path
from unittest import mock

import pytest
import safetensors
import safetensors.torch
import yaml

import raysr
from tests.commands.processes import run
from tests.harness import write_experiment
from tests.parts import TINY

SECRET = "hf_q7Zk3xWm9Lp2Vb8"
VARIABLE = "${env:HUB_TOKEN}"
# The code knows the secret only backwards, so that its own copies do not hold it.
GATED = f"""
import pydantic
import raysr
from tests.parts import Gradients, Upscaler
from tests.styles.toy import Line

def admit(token):
    if token != {SECRET[::-1]!r}[::-1]:
        raise PermissionError(f"401 for {{token}}")

def net(upscale: int, hf_token: str, width: int = 1):
    admit(hf_token)
    return Upscaler(upscale)

def public_net(upscale: int, hf_token: str | None = None):
    return Upscaler(upscale)

def pairs(api_key: pydantic.SecretStr):
    admit(api_key.get_secret_value())
    return Gradients()

def distance(output, target, headers: dict = None):
    admit(headers["Authorization"].removeprefix("Bearer "))
    return (output - target).abs().mean()

class Notify(raysr.Callback):
    def __init__(self, password, fail: bool = False):
        admit(password)
        if fail:
            raise RuntimeError(f"the server refused {{password}}")

class Taught(Line):
    class Config(Line.Config):
        teacher: str = ""
        hf_token: str = ""

    def __init__(self, config, components, data):
        admit(config.hf_token or config.teacher.removeprefix("https://hub/"))
        super().__init__(config, components, data)

def anything(upscale, **arguments):
    return Upscaler(upscale)
"""


def using(secret):
    """An experiment that has the secret in every kind of place."""
    headers = {"Authorization": f"Bearer {secret}"}
    return TINY | {
        "generator": {"type": "gated:net", "hf_token": secret},
        "data": TINY["data"] | {"val": {"own": {"type": "gated:pairs", "api_key": secret}}},
        "metrics": {"far": {"type": "gated:distance", "better": "lower", "headers": headers}},
        "callbacks": {"notify": {"type": "gated:Notify", "password": secret}},
        "train": {"steps": 2, "batch_size": 2, "validate_every": 1},
    }


def files_with(text, folder):
    files = [file for file in Path(folder).rglob("*") if file.is_file()]
    assert files
    return [str(file) for file in files if text.encode() in file.read_bytes()]


@pytest.fixture(autouse=True)
def gated(tmp_path, monkeypatch):
    (tmp_path / "gated.py").write_text(GATED)
    monkeypatch.delenv("HUB_TOKEN", raising=False)
    yield
    sys.modules.pop("gated", None)


@pytest.fixture
def command(raysr_command):
    """Gives all that a command printed, which never holds the secret."""

    def checked(*arguments, status=0):
        printed = "".join(raysr_command(*arguments, status=status))
        assert SECRET not in printed
        return printed

    return checked


@pytest.mark.services
@pytest.mark.parametrize("written", [SECRET, VARIABLE])
def test_no_record_or_report_of_a_run_holds_the_secret(command, tmp_path, monkeypatch, mlflow_store, written):
    monkeypatch.setenv("HUB_TOKEN", SECRET)
    monkeypatch.setenv("RAYSR_SECRET_HF_TOKEN", SECRET)
    mlflow_store(tmp_path / "runs")
    file = write_experiment(tmp_path, using(written) | {"tracking": True})
    command("check", file)
    command("train", file, "--local")
    command("export", "runs/tiny", "runs/given.safetensors")
    command("status", "runs/tiny")
    assert files_with(SECRET, "runs") == []
    assert list(Path("runs").rglob("MLmodel")) and list(Path("runs").rglob("*.pt"))
    stored = yaml.safe_load(Path("runs/tiny/experiment.yml").read_text())
    assert stored["generator"]["hf_token"] == ("***" if written == SECRET else VARIABLE)


def test_an_error_of_the_users_code_does_not_repeat_it(command, tmp_path):
    file = write_experiment(tmp_path, using(SECRET))
    printed = command("train", file, "--local", "callbacks.notify.fail=true", status=1)
    assert "the server refused ***" in printed
    assert files_with(SECRET, "runs") == []


@pytest.mark.slow
def test_nor_does_a_traceback(tmp_path):
    wrong = "hf_expired_4Kd8s"
    file = write_experiment(tmp_path, using(wrong))
    printed = run(tmp_path, "train", file, "--local", python=sys.executable, status=1)
    assert "PermissionError: 401 for ***" in printed and wrong not in printed


@pytest.mark.parametrize(
    "mistake",
    [
        f"generator.hf_tokn={SECRET} generator.hf_token={SECRET}",
        f"generater.hf_token={SECRET}",
        f"generator.hf_token=[{SECRET}",
        f"generator=[{{type:edsr,api_key:{SECRET}}}]".replace(":", ":\t"),
        f"tune.space.generator.hf_token={{grid:\t[{SECRET}]}}",
    ],
)
def test_nor_does_a_refusal(command, tmp_path, mistake):
    overrides = [each.replace("\t", " ") for each in mistake.split(" ")]
    command("check", write_experiment(tmp_path, using("other")), *overrides, status=2)


def test_only_secrets_are_masked(command, tmp_path):
    secrets = "hf_token token api_key apiKey X-Api-Key password db_passwd client_secret aws_secret_access_key"
    secrets += " HF_TOKEN_2 token2 api_token_value db_pass gemini_key secret_key_base"
    hidden = dict.fromkeys(secrets.split(), SECRET) | {"credentials": {"user": "me", "pin": SECRET}}
    plain = {"num_tokens": 4, "token_dim": 8, "cls_token": True, "pad_token": "zero", "token_mixer": "pool"}
    plain |= {"key": "lq", "out_key": "sr", "tokenizer": "bpe", "token_file": "t.txt", "use_auth_token": True}
    plain |= {"low_pass": "sinc", "prompt_token": "learned", "token_1": "zeros", "tile_token": 65536}
    generator = {"type": "gated:anything", "db_password": 12345678, "app_key": 4815162342} | hidden | plain
    command("train", write_experiment(tmp_path, TINY | {"generator": generator}), "--local", "train.steps=1")
    stored = json.loads(Path("runs/tiny/settings.json").read_text())["values"]["generator"]
    assert {key: stored[key] for key in plain} == plain
    assert files_with(SECRET, "runs") == [] and stored["db_password"] == stored["app_key"] == "***"


def test_a_missing_variable_is_refused_with_its_line_before_anything_is_written(command, tmp_path):
    file = write_experiment(tmp_path, TINY | {"generator": {"type": "gated:net", "hf_token": VARIABLE}})
    line = file.read_text().splitlines().index(f"  hf_token: {VARIABLE}") + 1
    for arguments in (("check", file), ("train", file, "--local")):
        said = command(*arguments, status=2)
        assert f"experiment.yml:{line}: generator.hf_token: the environment variable HUB_TOKEN is not" in said
    assert "SCRATCH is not set" in command("train", file, "--local", "output=${env:SCRATCH}/runs", status=2)
    assert {path.name for path in tmp_path.iterdir()} <= {"experiment.yml", "gated.py", "__pycache__"}


def test_a_variable_that_is_set_after_loading_is_not_taken_as_a_folders_name(command, tmp_path, monkeypatch):
    experiment = raysr.load(write_experiment(tmp_path, TINY), {"output": "${env:HUB_TOKEN}/runs"})
    monkeypatch.setenv("HUB_TOKEN", "elsewhere")
    with pytest.raises(raysr.InputError, match="Load it again"):
        raysr.run(experiment, local=True)


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("train.steps=${env:STEPS}", "only text and paths"),
        ("generator.width=${env:WIDTH}", "only text and paths"),
        ("generator.hf_token=${env:A,default}", "write a variable as ${env:NAME}"),
        ("callbacks={notify: {type: 'gated:Notify', password: ${env:A}}}", "needs quotes"),
    ],
)
def test_a_misplaced_variable_is_explained(command, tmp_path, override, said):
    assert said in command("check", write_experiment(tmp_path, using(SECRET)), override, status=2)


def test_a_path_can_come_from_a_variable(command, tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCH", "disk")
    monkeypatch.setenv("PHOTOS", "builtin:photos")
    data = {"train": {"hr": "${env:PHOTOS}/train", "patch": 16}, "val": TINY["data"]["val"]}
    file = write_experiment(tmp_path, TINY | {"data": data, "output": "${env:SCRATCH}/runs"})
    command("train", file, "--local", "train.steps=1")
    stored = yaml.safe_load((tmp_path / "disk/runs/tiny/experiment.yml").read_text())
    assert stored["output"] == "${env:SCRATCH}/runs" and "${env:PHOTOS}/train" in str(stored["data"])


def test_a_stored_file_cannot_send_a_variable_to_an_address(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", SECRET)
    command("train", write_experiment(tmp_path, TINY), "--local", "train.steps=1")
    file = Path("runs/tiny/settings.json")
    settings = json.loads(file.read_text())
    settings["values"]["data"]["val"] = {"own": {"hr": f"file://{tmp_path}/{VARIABLE}"}}
    file.write_text(json.dumps(settings))
    assert "cannot put a variable into an address" in command("eval", "runs/tiny", status=1)


@pytest.mark.parametrize(
    ("values", "variable"),
    [
        ({"generator": {"type": "gated:net", "hf_token": VARIABLE}}, "HUB_TOKEN"),
        ({"generator": {"type": "gated:net", "hf_token": SECRET}}, "RAYSR_SECRET_HF_TOKEN"),
        ({"style": "gated:Taught", "teacher": f"https://hub/{VARIABLE}"}, "HUB_TOKEN"),
        ({"style": "gated:Taught", "hf_token": SECRET}, "RAYSR_SECRET_HF_TOKEN"),
    ],
)
def test_a_model_that_needs_a_secret_names_the_variable(command, tmp_path, monkeypatch, values, variable):
    monkeypatch.setenv(variable, SECRET)
    base = {"name": "tiny"} if "style" in values else TINY
    file = write_experiment(tmp_path, base | values | {"train": {"steps": 1, "batch_size": 2}})
    command("train", file, "--local")
    assert files_with(SECRET, "runs") == []
    raysr.load_model("runs/tiny")
    monkeypatch.delenv(variable)
    with pytest.raises(raysr.InputError, match=variable):
        raysr.load_model("runs/tiny")


def test_a_model_loads_without_an_optional_secret_but_does_not_train_without_it(command, tmp_path):
    file = write_experiment(tmp_path, TINY | {"generator": {"type": "gated:public_net", "hf_token": SECRET}})
    command("train", file, "--local", "train.steps=1")
    command("eval", "runs/tiny", "--trust", "tests.parts:Gradients")
    said = command("train", "runs/tiny/experiment.yml", "--local", "name=again", status=2)
    assert "generator.hf_token: this secret was stored as ***" in said


def test_a_secret_is_no_change_and_a_stored_one_is_not_passed_on(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", SECRET)
    file = write_experiment(tmp_path, TINY | {"generator": {"type": "gated:public_net", "hf_token": SECRET}})
    command("train", file, "--local")
    # As an earlier raysr stored them.
    settings, weights = Path("runs/tiny/settings.json"), "runs/tiny/t001/best.safetensors"
    settings.write_text(settings.read_text().replace("***", SECRET))
    with safetensors.safe_open(weights, "pt") as opened:
        metadata = {key: text.replace("***", SECRET) for key, text in opened.metadata().items()}
    Path(weights).write_bytes(safetensors.torch.save(safetensors.torch.load_file(weights), metadata))
    assert len(files_with(SECRET, "runs")) == 2

    command("export", weights, "given/model.safetensors", "--trust", "gated:public_net")
    assert files_with(SECRET, "given") == []
    said = command("train", file, "--local", "seed=1", "generator.hf_token=hf_new_5Tq1", status=2)
    assert "seed: 0 -> 1" in said and "hf_token" not in said
    for token in (SECRET, "hf_new_5Tq1", VARIABLE):
        command("train", file, "--local", f"generator.hf_token={token}")
    assert SECRET not in settings.read_text()


def test_convert_masks_a_secret(command, tmp_path):
    options = yaml.safe_load((Path(__file__).parents[1] / "released/project/basicsr.yml").read_text())
    (tmp_path / "options.yml").write_text(yaml.safe_dump(options))
    printed = command("convert", "options.yml", f"generator={{type: 'gated:net', hf_token: {SECRET}}}")
    assert "hf_token: '***'" in printed


def submitted(command, *arguments):
    """The folder that a job would run in, and all else that Ray's Jobs API is told."""
    sent = {}

    def submit_job(**job):
        sent.update(job)
        zipfile.ZipFile(job["runtime_env"]["working_dir"]).extractall("job")
        return job["submission_id"]

    answer = mock.Mock(status_code=200, ok=False, json=lambda: {"ray_version": "2.61.0"})
    with (
        mock.patch("requests.get", return_value=answer),
        mock.patch(
            "raysr.launch.backends.cluster.ray_internals.job_client",
            return_value=mock.Mock(submit_job=submit_job),
        ),
    ):
        command("submit", *arguments, "--no-wait", "--address", "http://127.0.0.1:1")
    return Path("job").absolute(), sent


@pytest.mark.services
def test_a_submitted_sweep_in_stages_gets_its_secrets_on_the_workers(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", SECRET)
    nets = [{"type": "gated:net", "hf_token": SECRET, "width": width} for width in (1, 2)]
    search = {"tune": {"scheduler": "none", "max_concurrent": 1, "space": {"generator": {"grid": nets}}}}
    stages = {"search": search, "long": {"best_of": "search"}}
    file = write_experiment(tmp_path, using(VARIABLE) | {"stages": stages})
    job, sent = submitted(command, file, "--env", "HUB_TOKEN")
    assert SECRET not in repr(sent)
    monkeypatch.delenv("HUB_TOKEN")
    assert SECRET not in run(job, launcher=("-m", "raysr.cli.job"), python=sys.executable)
    assert files_with(SECRET, "runs") == []
    assert Path("runs/tiny/search/best.yml").is_file()
    assert Path("runs/tiny/long/t001/best.safetensors").is_file()


def test_submit_sends_neither_a_variable_nor_a_module_unasked(command, tmp_path, monkeypatch):
    files = {
        "sent_nets/__init__.py": "from . import common",
        "sent_nets/common.py": "if __name__ == '__main__':\n    import sent_nets.settings",
        "sent_nets/small.py": "from gated import net\ndef later():\n    from .deep.blocks import Block",
        "sent_nets/deep/blocks.py": "import importlib\nimportlib.import_module(f'sent_nets.archs.{name}')",
        "sent_nets/archs/one.py": "",
        "sent_nets/settings.py": f"TOKEN = {SECRET!r}",
        "sent_nets/deep/notes.py": f"TOKEN = {SECRET!r}",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("HUB_TOKEN", SECRET)
    generator = {"type": "sent_nets.small:net", "hf_token": VARIABLE}
    job, _ = submitted(command, write_experiment(tmp_path, TINY | {"generator": generator}))
    packed = {file.relative_to(job).as_posix() for file in job.glob("sent_nets/**/*.py")}
    assert packed == {name for name, text in files.items() if SECRET not in text}
    assert files_with(SECRET, job) == []


SCRIPT = """
import os
from os import environ
import raysr
from gated import admit
from tests.parts import TINY, Upscaler

TOKEN = os.environ["HUB_TOKEN"]
LOGIN = {"header": "Bearer " + os.environ["MY_LOGIN"], "raw": TOKEN.encode()}
LOGIN["aws"] = os.environ["STORE_SECRET_KEY"]

class Net(Upscaler):
    def __init__(self, upscale, token=TOKEN):
        admit(token), admit(TOKEN), admit(LOGIN["raw"].decode())
        assert LOGIN["header"] == "Bearer " + environ["MY_LOGIN"]
        super().__init__(upscale)

result = raysr.run(raysr.load(TINY, {"generator": {"type": Net}, "train.steps": 1}), local=True)
assert result.status == "finished"
"""


@pytest.mark.services
def test_a_scripts_secrets_stay_out_of_the_mlflow_model(tmp_path, monkeypatch, mlflow_store):
    import mlflow.pyfunc
    import numpy as np

    variables = {"HUB_TOKEN": SECRET, "MY_LOGIN": "me+4hT7sQ2", "UNRELATED": "never-read-81Jd"}
    variables["STORE_SECRET_KEY"] = "/wJalr+XUtnFEMI/K7MDENG"
    mlflow_store(tmp_path / "runs")
    (tmp_path / "script.py").write_text(SCRIPT)
    run(tmp_path, launcher=("script.py",), python=sys.executable, env=variables)
    assert [files_with(value, tmp_path / "runs") for value in variables.values()] == [[], [], [], []]

    (model,) = (file.parent for file in (tmp_path / "runs").rglob("MLmodel"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys.modules["__main__"], "Net", None, raising=False)
    for name in ("MY_LOGIN", "HUB_TOKEN"):
        with pytest.raises(raysr.InputError, match=name):
            mlflow.pyfunc.load_model(str(model))
        monkeypatch.setenv(name, variables[name])
    output = mlflow.pyfunc.load_model(str(model)).predict(np.zeros((1, 3, 8, 8), np.float32))
    assert output.shape == (1, 3, 16, 16)
