"""`raysr eval` and `raysr compare` on saved embedding models."""

import csv
import json

import pytest

import raysr
from tests.harness import write_experiment
from tests.styles.metric.layouts import as_csv, as_cub, as_sop
from tests.styles.metric.parts import HERE, TINY, write_classes

SCORES = ["map_at_r", "recall_at_1", "map", "nmi"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Two finished runs, `small` and `large`, that take images of different sizes."""
    folder = tmp_path_factory.mktemp("project")
    write_classes(folder / "set/train", "abcdef")
    write_classes(folder / "set/test", "uvwxyz", images=5, seed=1)
    write_classes(folder / "queries", "uvw", images=2, seed=2)
    (folder / "queries/u/0.png").unlink()
    val = {"whole": {"images": f"{folder}/set/test"}}
    val["searched"] = {"query": f"{folder}/queries", "gallery": f"{folder}/set/test"}
    data = {"train": {"images": f"{folder}/set/train", "per_class": 2}, "val": val, "channels": 1}
    for name, size, more in (("small", 4, ["train.ema=0.5"]), ("large", 8, ["scoring.metrics=[f1]"])):
        values = TINY | {"name": name, "data": data | {"size": size}, "scoring": {"metrics": SCORES}}
        raysr.run(raysr.load(write_experiment(folder, values), more), sweep=False, local=True)
    return folder


def recorded(project):
    return json.loads((project / "runs/small/result.json").read_text())


@pytest.mark.parametrize("weights", ["best", "last"])
def test_eval_gives_the_scores_and_the_baseline_that_the_run_recorded(project, raysr_command, weights):
    reports = json.loads(raysr_command("eval", project / "runs/small", "--weights", weights, "--json").out)
    record = recorded(project)
    assert [(each["set"], each["images"]) for each in reports] == [("whole", 30), ("searched", 5)]
    for report in reports:
        for name in SCORES:
            key = f"{report['set']}/{name}"
            assert report[name] == record["trials"][0][weights][key]
            assert report["baseline"][name] == record["baseline"][key]


def test_a_weights_file_scores_the_same_images_in_any_layout(project, raysr_command, tmp_path):
    file, source = project / "runs/small/t001/last.safetensors", project / "set"
    last, cub = recorded(project)["trials"][0]["last"], as_cub(source, tmp_path / "cub")
    for name, options in [
        ("whole", [source / "test"]),
        ("whole", [source]),
        ("whole", [cub]),
        ("whole", [cub / "images", "--classes", "7-12"]),
        ("whole", [as_sop(source, tmp_path / "sop")]),
        ("whole", [as_csv(source), "--split", "test"]),
        ("searched", [project / "queries", "--gallery", source / "test"]),
        ("searched", [project / "queries", "--gallery", as_csv(source)]),
        ("whole", [cub, "--gallery", cub]),
    ]:
        report = json.loads(raysr_command("eval", file, "--json", "--images", *options).out)
        assert [report[score] for score in SCORES] == [last[f"{name}/{score}"] for score in SCORES], options
    assert "split: test" in raysr_command("eval", file, "--images", cub).out
    assert raysr.evaluate(file, images=cub, classes=(7, 12))["map"] == last["whole/map"]


def test_metrics_are_added_and_left_out(project, raysr_command):
    specs = [
        "--metric",
        "recall_at_3",
        "--metric",
        "nmi: null",
        "--metric",
        f"{{type: '{HERE}:rows', better: higher}}",
    ]
    printed = raysr_command(
        "eval", project / "runs/small", "--images", project / "set/test", *specs, "--json"
    )
    report = json.loads(printed.out)
    assert report["recall_at_3"] >= report["recall_at_1"]
    assert (report["rows"], "nmi" in report) == (30, False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--hr", "set/test"], "Name a set to score it on with --images"),
        (["bicubic", "--images", "set/test"], "Score them apart"),
        (["--images", "set/test", "--samples", "5"], "takes no --samples"),
        (["--images", "set/tset"], "tset"),
        (["--images", "set/test/u"], "only one class"),
        (["--images", "set", "--split", "tset"], "--split: "),
        (["--images", "set/test", "--classes", "5-9"], "--classes: there are only 6"),
        (["--images", "set/test", "--classes", "5"], "--classes: expected a first and a last"),
        (["--images", "set/test", "--metric", "recall@1"], "Did you mean 'recall_at_1'"),
        (["--images", "set/test", "--metric", "{type: lpips}"], "this style gives embeddings"),
        (["--gallery", "set/test"], "--gallery goes with --images"),
        (["--images", "set", "--gallery", "set/test", "--split", "test"], "Leave out it or --gallery"),
    ],
)
def test_wrong_options_are_explained(project, raysr_command, monkeypatch, options, message):
    monkeypatch.chdir(project)
    assert message in raysr_command("eval", "runs/small", *options, status=2).err


def test_compare_gives_each_model_its_own_size_and_all_the_scores(project, raysr_command, tmp_path):
    runs = [project / "runs" / name for name in ("small", "large")]
    sets = ["--images", project / "set/test", "--images", project / "set/train"]
    raysr_command(
        "compare", *runs, *sets, *(f"-otable.{suffix}" for suffix in ("csv", "md", "tex", "html", "png"))
    )
    rows = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))
    for row, run, score in zip(rows, runs, ("map", "f1"), strict=True):
        best = json.loads((run / "result.json").read_text())["trials"][0]["best"]
        assert float(row[f"set/test/{score}"]) == best[f"whole/{score}"]
        assert all(float(row[f"train/{name}"]) > 0 for name in ("map", "f1"))
    assert (tmp_path / "table.html").read_text().count("data:image/") >= 4
