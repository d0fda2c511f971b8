"""What a stranger's folder cannot do, and what a bundle does not tell."""

import json
import re
import shutil
import sys
import zipfile
from types import SimpleNamespace

import pytest
import safetensors
import safetensors.torch
from pyarrow import fs

from raysr.config.masking import masked_python
from raysr.errors import RunError
from raysr.styles.generative.saved_model import _real_images
from raysr.training.interface.saved_model import EvalSet
from tests.cluster.servers import ACCESS_KEY, s3_server
from tests.provenance.conftest import BUILT_IN, RELEASED
from tests.provenance.test_bundle import trains_again, unpacked
from tests.released import scenarios

TRAIN = ("train", "files/e.yml", "--local", BUILT_IN)
IQA = {"type": "pyiqa", "name": "musiq"}
OPTION = {"pretrained_model_path": "theirs.pth"}


def edit(run, **changes):
    settings = json.loads((run / "settings.json").read_text())
    settings["whole"]["values"] |= changes
    (run / "settings.json").write_text(json.dumps(settings))


def test_a_downloaded_folder_is_not_imported_as_a_package(run_in, project, elsewhere):
    run_in(project, *TRAIN)
    (elsewhere / "their-files").mkdir(parents=True)
    (elsewhere / "their-files/net.py").write_text("open('imported', 'w').close()\n")
    edit(project / "runs/mine", generator="their-files.net:Net")
    refused = run_in(elsewhere, "check", project / "runs/mine", user="reader", status=2)
    assert not (elsewhere / "imported").exists()
    assert "--trust their-files.net:Net" in refused.err


def test_an_option_of_pyiqa_is_refused_however_it_is_written(run_in, project, monkeypatch):
    known = SimpleNamespace(DEFAULT_CONFIGS={"musiq": {"metric_mode": "NR"}})
    monkeypatch.setitem(sys.modules, "pyiqa.default_model_configs", known)
    run_in(project, *TRAIN, "stages={a: {}}")
    swept = {"tune": {"space": {"metrics.x.pretrained_model_path": {"grid": ["a.pth", "b.pth"]}}}}
    for metric, stage in (
        (IQA | OPTION | {"type": "PyIQA"}, {}),
        (IQA, {"metrics": {"x": OPTION}}),
        (IQA, swept),
    ):
        edit(project / "runs/mine/a", metrics={"x": metric}, stages={"a": stage})
        refused = run_in(project, "tune", "runs/mine", "--local", user="reader", status=2)
        assert "give it yourself, as metrics.x" in refused.err


def test_a_trials_record_cannot_replace_an_address_of_ones_own_run(run_in, project):
    run_in(project, *TRAIN, "tracking={enabled: false, uri: 'sqlite:///mine.db'}")
    file = project / "runs/mine/result.json"
    record = json.loads(file.read_text())
    record["trials"][0]["params"] = {"tracking.uri": "sqlite:///theirs.db"}
    file.write_text(json.dumps(record))
    refused = run_in(project, "train", "--resume-from", "runs/mine", "--local", status=2)
    assert "give it yourself, as tracking.uri=" in refused.err


def test_a_trials_record_cannot_name_another_storage_server(run_in, project):
    run_in(project, *TRAIN)
    file = project / "runs/mine/result.json"
    record = json.loads(file.read_text())
    record["trials"][0]["params"] = {"data.train.hr": "s3://bucket/photos?endpoint_override=127.0.0.1:9"}
    file.write_text(json.dumps(record))
    refused = run_in(project, "train", "--resume-from", "runs/mine", "--local", status=2)
    assert "give it yourself, as data.train.hr=" in refused.err


def test_a_generative_models_stored_set_reads_no_variable_into_an_address(tmp_path):
    with pytest.raises(RunError, match="cannot put a variable into an address"):
        _real_images(EvalSet("a", "data.val.a", {"images": f"file://{tmp_path}/${{env:HOME}}"}))


def test_a_styles_stored_teacher_reads_no_variable_into_an_address(run_in, project):
    (project / "my_style.py").write_text(
        "from tests.styles.toy import Line\n\n\nclass Taught(Line):\n    pass\n"
    )
    (project / "line.yml").write_text("style: my_style:Taught\ntracking: false\ntrain: {steps: 2}\n")
    run_in(project, "train", "line.yml", "--local")
    file = project / "runs/line/t001/last.safetensors"
    with safetensors.safe_open(file, "pt") as opened:
        card = json.loads(opened.metadata()["raysr"])
    card["unsaved"] = {"train": card["config"]["train"] | {"weights": f"file://{project}/${{env:HOME}}"}}
    safetensors.torch.save_file(safetensors.torch.load(file.read_bytes()), file, {"raysr": json.dumps(card)})
    refused = run_in(project, "eval", file, "--trust", "my_style:Taught", status=1)
    assert "cannot put a variable into an address" in refused.err


def test_a_bundle_names_no_local_folder_and_no_server(run_in, project):
    run_in(project, *TRAIN, "name=a")
    space = f"tune={{space: {{data.train.hr: {{grid: [{project}/photos/train, {project}/photos/held]}}}}}}"
    tracking = "tracking={enabled: false, uri: 'sqlite:///inside.db'}"
    run_in(project, "tune", *TRAIN[1:], "generator.weights=runs/a", space, tracking)
    run_in(project, "train", "--resume-from", "runs/a", "train.steps=6", "--local")
    for run in ("runs/mine", "runs/a-fork"):
        run_in(project, "export", run, "b.zip", "--overwrite")
        with zipfile.ZipFile(project / "b.zip") as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        assert any(name.startswith("start/") for name in files)
        for private in (str(project), "inside.db"):
            assert not [name for name, content in files.items() if private.encode() in content]


def test_masking_leaves_a_name_alone_that_a_secret_spells():
    source = b'import postgres.client\n\npostgres.client.connect(password="postgres")\n'
    assert masked_python(source, ["client"]) == source.replace(b'"postgres"', b'"***"')


@pytest.mark.slow
@pytest.mark.parametrize("name", ["graph", "generative", "metric", "burst"])
def test_a_bundle_of_each_style_trains_again_to_the_same_bits(run_in, tmp_path, elsewhere, name):
    project = scenarios.copy_project(tmp_path / "project", RELEASED)
    run_in(project, "train", f"{name}.yml", "name=mine", "tracking=false", "--local")
    card = unpacked(run_in, project, elsewhere)
    for path in re.findall(r"^\| (data/\S+)", card, re.MULTILINE):
        folder = project / "photos" / ("classes" if name in ("generative", "metric") else "")
        found = folder / path.removeprefix("data/")
        shutil.copytree(found, elsewhere / path)
    shutil.rmtree(project)
    assert trains_again(run_in, elsewhere, card)


@pytest.mark.services
def test_a_run_on_s3_is_continued_forked_and_bundled(run_in, project, elsewhere, tmp_path):
    with s3_server(tmp_path, "hunter2x") as server:
        options = f"endpoint_override={server.removeprefix('http://')}&scheme=http&region=us-east-1"
        output, run, fork = (
            f"s3://{ACCESS_KEY}:hunter2x@lab/runs{name}?{options}" for name in ("", "/mine", "/mine-fork")
        )
        bucket = fs.FileSystem.from_uri(f"{output}&allow_bucket_creation=true")[0]
        bucket.create_dir("lab")
        run_in(project, *TRAIN, f"output={output}")
        run_in(elsewhere, "train", run, "train.steps=6", "--accept-changes", "--local")
        run_in(elsewhere, "train", "--resume-from", run, "train.steps=8", "--local")
        shown = run_in(elsewhere, "diff", run, fork).out
        assert "train.steps: 6 -> 8" in shown and "hunter2x" not in shown
        assert "is missing" not in unpacked(run_in, project, elsewhere, fork)
        assert (elsewhere / "start/resume_from.pt").is_file()
        bucket.delete_dir("lab/runs/mine-fork/started-from")
        run_in(project, "export", fork, "bare.zip")
        with zipfile.ZipFile(project / "bare.zip") as bare:
            assert "credentials for `resume_from` were not stored" in bare.read("README.md").decode()
    contents = [file.read_bytes() for file in elsewhere.rglob("*") if file.is_file()]
    assert not any(b"hunter2x" in content or b"127.0.0.1" in content for content in contents)
