"""What a run folder keeps of the files, code, packages, hardware and inputs of each start."""

import hashlib
import json
import subprocess
import sys
import zipfile
from importlib import metadata

import pytest
import yaml

import raysr
from raysr.cli import job
from raysr.config.masking import masked_python, masked_yaml
from raysr.launch.backends.cluster.jobs.client import JobClient
from raysr.launch.backends.cluster.jobs.spec import SPEC_FILE, JobSpec
from tests.parts import TINY
from tests.provenance.conftest import BASE, BUILT_IN, FILE, MINE

TRAIN = ("train", "files/e.yml", "--local")


def starts(run):
    return json.loads((run / "provenance.json").read_text())["starts"]


def commit(folder):
    git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run([*git, *words], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def test_each_start_is_recorded_and_no_version_of_a_file_is_lost(run_in, project):
    head, run = commit(project), project / "runs/mine"
    run_in(project, *TRAIN, "seed=3")
    assert (run / "written/files/e.yml").read_text() == FILE
    assert (run / "written/base.yml").read_text() == BASE
    assert (run / "code/mine.py").read_text() == MINE
    run_in(project, *TRAIN, "seed=3")  # it has nothing to do
    [first] = starts(run)
    assert first["git"] == {"commit": head, "clean": True}
    assert first["overrides"] == [["seed", 3]]
    assert first["code"]["mine.py"] == hashlib.sha256(MINE.encode()).hexdigest()
    assert {name: first["packages"][name] for name in ("torch", "pyyaml")} == {
        name: metadata.version(name) for name in ("torch", "pyyaml")
    }
    [group] = first["trials"]
    assert (group["ids"], group["hardware"]["device"]) == (["t001"], "CPU")
    assert group["data"].keys() == {"data.train", "data.val.photos"}

    (project / "helper.py").write_text("GAIN = 2.0\n")
    run_in(project, *TRAIN, "seed=3", "train.steps=6", "--accept-changes")
    before, second = starts(run)
    assert before == first
    assert (second["steps"], second["accepted_changes"], second["git"]["clean"]) == (4, True, False)
    assert (run / "code/helper.py").read_text() == "GAIN = 2.0\n"
    assert (run / "replaced" / first["code"]["helper.py"][:16] / "helper.py").read_text() == "GAIN = 1.0\n"


def test_each_stage_records_the_weights_that_it_starts_from(run_in, project):
    run_in(project, *TRAIN, "stages={a: {}, b: {train: {steps: 2}}}")
    record = json.loads((project / "runs/mine/a/result.json").read_text())
    given = project / "runs/mine/a" / record["trials"][0]["weights"][record["ship"]]
    [start] = starts(project / "runs/mine/b")
    assert start["trials"][0]["weights"] == {
        "generator.weights": hashlib.sha256(given.read_bytes()).hexdigest()
    }
    assert (project / "runs/mine/b/written/files/e.yml").read_text() == FILE


def test_no_secret_reaches_the_folder_or_the_bundle(run_in, project):
    secrets = [
        "hunter2-file",
        "hunter2-overridden",
        "hunter2-comment",
        "hunter2-code",
        "hunter2-typed",
        "hunter2-uri",
    ]
    (project / "mine.py").write_text(
        f'{MINE}\n\nimport raysr\n\nAPI_KEY = "hunter2-code"\nURL = "https://me:hunter2-uri@example.org/"\n\n\n'
        "class Tell(raysr.Callback):\n    def __init__(self, token, password):\n        pass\n"
    )
    (project / "base.yml").write_text(BASE + "callbacks: {tell: {token: hunter2-overridden}}\n")
    (project / "files/e.yml").write_text(
        FILE
        + "callbacks:\n  tell:\n    type: mine:Tell\n    token: hunter2-file\n    # token: hunter2-comment\n"
    )
    run_in(project, *TRAIN, "callbacks.tell.password=hunter2-typed")
    run_in(project, "export", "runs/mine", "b.zip")
    with zipfile.ZipFile(project / "b.zip") as archive:
        contents = [archive.read(name) for name in archive.namelist()]
    assert not any(str(project).encode() in content for content in contents)
    contents += [file.read_bytes() for file in (project / "runs").rglob("*") if file.is_file()]
    assert not [secret for secret in secrets if any(secret.encode() in content for content in contents)]
    assert "# see there" in (project / "runs/mine/written/files/e.yml").read_text()


@pytest.mark.parametrize(
    "text",
    [
        "a: {token: &t hunter2x, b: 1}\nc: {password: *t}\n",
        "x: &x {api_key: hunter2x}\ny: {<<: *x}\n",
        "token: >\n  hunter2x\nnext: 1\n",
        "credentials: [hunter2x]\nuri: 's3://me:hunter2x@bucket'  # was s3://me:hunter2x@other\n",
        'password: "hunter2\\x78"\n',
    ],
)
def test_a_secret_is_masked_however_yaml_spells_it(text):
    masked = masked_yaml(text)
    assert "hunter2" not in masked
    assert yaml.safe_load(masked).keys() == yaml.safe_load(text).keys()


def test_code_without_secrets_is_copied_to_the_byte():
    source = (
        b'# coding: latin-1\n# caf\xe9\r\nimport os\ntoken = os.environ["HF_TOKEN"]  # token: a patch\n'
        b'cls_token = "learned"\nurl = "https://example.org/?key={}"\ntoken_key = "HF_TOKEN"\n'
    )
    assert masked_python(source) == source
    assert b"hunter2" not in masked_python(b'def f(a, token="hunter2a"):\n    g(password="hunter2b")\n')


def test_a_job_records_the_files_and_the_commit_of_the_machine_that_sent_it(run_in, project, monkeypatch):
    head, specs = commit(project), []

    def submit(self, package, *_):
        with zipfile.ZipFile(package) as archive:
            specs.append(JobSpec.decode(archive.read(SPEC_FILE)))
        return "id"

    monkeypatch.setattr(JobClient, "__init__", lambda self, address: None)
    monkeypatch.setattr(JobClient, "check_versions", lambda self: None)
    monkeypatch.setattr(JobClient, "submit", submit)
    run_in(project, "submit", "files/e.yml", "--no-wait")
    (project / ".git").rename(project / "gone")
    (project / "files/e.yml").unlink()
    raysr.run(job._experiment(specs[0]), local=True)
    assert starts(project / "runs/mine")[0]["git"]["commit"] == head
    assert (project / "runs/mine/written/files/e.yml").read_text() == FILE


def test_a_remote_run_from_python_keeps_its_mapping_and_its_script(run_in, project, elsewhere, monkeypatch):
    (project / "script.py").write_text(source := MINE.replace('Path("imported").touch()', ""))
    monkeypatch.syspath_prepend(project)
    main = type(sys)("__main__")
    main.__file__ = str(project / "script.py")
    monkeypatch.setitem(sys.modules, "__main__", main)
    exec(compile(source, main.__file__, "exec"), vars(main))
    values = TINY | {"generator": {"type": main.Net}, "tracking": False, "output": f"file://{project}/runs"}
    assert raysr.run(raysr.load(values), local=True).status == "finished"
    written = project / "runs/tiny/written"
    assert yaml.safe_load((written / "mapping.yml").read_text())["generator"] == {"type": "__main__:Net"}
    assert (written / "script.py").read_text() == source
    assert "--trust mine:Net" in run_in(elsewhere, "train", f"file://{project}/runs/tiny", status=2).err


def test_diff_shows_what_differs_and_imports_nothing(run_in, project):
    tested = "data.test={held: {hr: photos/held}}"
    run_in(project, *TRAIN, tested)
    (project / "helper.py").write_text("GAIN = 0.5\n")
    (project / "photos/train/2.png").unlink()
    run_in(project, *TRAIN, tested, "name=other", "optimizers.generator.lr=0.01")
    run_in(project, *TRAIN, BUILT_IN, "name=rgb", "scoring.channel=rgb")
    file = project / "runs/other/provenance.json"
    file.write_text(file.read_text().replace(f'"numpy": "{metadata.version("numpy")}"', '"numpy": "0.1"'))
    (project / "imported").unlink()

    shown = run_in(project, "diff", "runs/mine", "runs/other", user="reader").out
    print(shown)
    for line in (
        "-> 0.01",
        "-GAIN = 1.0",
        "+GAIN = 0.5",
        "data.train: removed train/2.png",
        "-> 0.1",
        "Hardware: the same",
    ):
        assert line in shown
    ours, theirs = (
        raysr.open_run(project / "runs" / name).trials[0].test["held/psnr"] for name in ("mine", "other")
    )
    [row] = [line for line in shown.splitlines() if "test held/psnr" in line]
    assert row.endswith("better" if theirs > ours else "worse")
    assert float(row.split()[-2]) == pytest.approx(abs(theirs - ours), abs=0.01)
    assert "not comparable" in run_in(project, "diff", "runs/mine", "runs/rgb/t001").out
    assert run_in(project, "diff", "runs/mine", "runs/mine").out.count(": the same") == 6
    assert "is not a run's folder" in run_in(project, "diff", "runs/mine", "photos", status=2).err
    assert not (project / "imported").exists()
