"""`raysr compare` of seeded sweeps and of several scales, its rows' names, and its figure."""

import csv
import json
import re
import shutil
import statistics
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from markdown_it import MarkdownIt
from PIL import Image
from skimage import data

import raysr
from raysr.models import cost
from raysr.records.result import RunRecord
from raysr.records.stages import StageStart
from raysr.storage.paths import StoredPath
from raysr.views.comparison import figure
from raysr.views.comparison.names import setting_names
from tests.harness import write_experiment
from tests.models.test_compare_command import HOSTILE, MARK, Marking, save_image, save_own
from tests.networks.small import save_small, small_network
from tests.parts import TINY
from tests.styles.generative.parts import TINY as GENERATIVE
from tests.styles.graph.parts import GRAPH
from tests.styles.metric.parts import TINY as METRIC

RATES = ("lr=1e-06", "lr=0.01")


@pytest.fixture
def compare(raysr_command, monkeypatch):
    monkeypatch.setattr(cost, "_MOST_TIMINGS", 1)

    def run(*more, **options):
        run.printed = raysr_command(
            "compare", *more, "--size", "8x8", "-o", "t.csv", "--overwrite", **options
        )
        return {} if options else list(csv.DictReader(Path("t.csv").read_text().splitlines()))

    return run


def save_photos(folder, top, count=6):
    for index in range(count):
        save_image(folder / f"{index}.png", data.coffee()[top : top + 32, 80 * index : 80 * index + 32])
    return {"hr": str(folder)}


@pytest.fixture(scope="module")
def ablation(tmp_path_factory):
    """Two stages of two rates by three seeds. The first rate learns nothing."""
    folder = tmp_path_factory.mktemp("ablation")
    sets = {"val": {"v": save_photos(folder / "v", 100)}, "test": {"v": save_photos(folder / "t", 200)}}
    values = TINY | {
        "output": str(folder / "runs"),
        "data": TINY["data"] | sets,
        "generator": {"type": "msrresnet", "num_feat": 2, "num_block": 1},
        "tracking": False,
        "tune": {"seeds": 3, "space": {"optimizers.generator.lr": {"grid": [1e-6, 1e-2]}}},
        "stages": {"first": {}, "second": {"train": {"steps": 4}}},
    }
    raysr.run(raysr.load(write_experiment(folder, values)), local=True, sweep=True)
    return folder / "runs/tiny"


def trials_of(stage):
    return json.loads((stage / "result.json").read_text())["trials"]


def test_a_seeded_sweep_gives_a_row_for_each_setting_in_every_format(ablation, compare):
    rows = compare(ablation, "-o", "t.md", "-o", "t.tex", "-o", "t.html", "-o", "f.pdf")
    assert [row["model"] for row in rows] == [*RATES, *(f"{rate}, step 0" for rate in RATES), "bicubic"]
    assert [row["seeds"] for row in rows] == ["3"] * 4 + [""]
    recorded = [trials_of(ablation / stage)[at : at + 3] for stage in ("second", "first") for at in (0, 3)]
    for row, trials in zip(rows, recorded, strict=False):
        for column, kept in (("v/psnr", "best"), ("test/v/psnr", "test")):
            scores = [trial[kept]["v/psnr"] for trial in trials]
            assert float(row[column]) == pytest.approx(statistics.mean(scores), abs=1e-4)
            assert float(row[f"{column}/deviation"]) == pytest.approx(statistics.stdev(scores), abs=1e-4)
    assert [row["v/psnr/exposure"] for row in rows] == ["chosen"] * 4 + [""]
    assert not any(row["test/v/psnr/exposure"] for row in rows)
    for row in rows[1:]:
        gain, low, high = (float(row[f"v/psnr/{key}"]) for key in ("gain", "gain_low", "gain_high"))
        assert low < gain < high and gain == pytest.approx(float(row["v/psnr"]) - float(rows[0]["v/psnr"]))
        assert row["v/psnr/verdict"] == ("better" if low > 0 else "worse" if high < 0 else "undecided")

    won = [key.removesuffix("/wins") for key in rows[0] if key.endswith("/wins")]
    bold = sorted(
        f"{float(row[key]):.{2 if 'psnr' in key else 4}f}"
        for row in rows
        for key in won
        if row[f"{key}/wins"] == "true"
    )
    markdown = MarkdownIt("commonmark").enable("table").render(Path("t.md").read_text())
    for text, best, marked in (
        (compare.printed.out, r"<([\d.]+)>", r"± [\d.]+\*"),
        (markdown, "<strong>(.*?)</strong>", r"± [\d.]+\*"),
        (Path("t.tex").read_text(), r"\\textbf\{(.*?)\}", r"textsuperscript\{\*\}"),
        (Path("t.html").read_text(), r"<td[^>]*><b>(.*?)</b>", r"± [\d.]+</span>\*"),
    ):
        assert sorted(re.findall(best, text)) == bold and len(re.findall(marked, text)) == 8
        assert "scored on images that chose the model" in text and f"Against {RATES[0]}" in text
        assert re.search(r"\d (better|worse)", text)

    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}"
        r"\begin{document}\input{t}\par\includegraphics[width=\linewidth]{f}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, capture_output=True, timeout=300)


def test_labels_a_chosen_reference_and_the_training_images(ablation, compare):
    labels = ("--label", "Slow", "--label", "Fast & good")
    rows = compare(ablation, "bicubic", "--set", "builtin:photos/train", *labels, "--reference", "bicubic")
    assert [(row["model"], row["reference"]) for row in rows] == [
        (name, "bicubic") for name in ("Slow", "Fast & good", "bicubic")
    ]
    assert [row["train/psnr/exposure"] for row in rows] == ["trained", "trained", ""]
    assert "! scored on images that it was trained on" in compare.printed.out


def test_trials_are_named_by_their_values_and_one_label_makes_them_seeds(ablation, compare):
    trials = [ablation / f"second/t00{number}" for number in (1, 2, 4, 5)]
    own = ("--set", ablation.parents[1] / "t")
    rows = compare(*trials, *own, "--reference", 1)
    assert rows[1]["model"] == f"{RATES[0]}, seed=1 (step 4)" and "not for other seeds" in compare.printed.out
    slow, fast, lone = compare(*trials, *own, *(f"--label={name}" for name in "aabc"))
    assert float(slow["t/psnr"]) == pytest.approx(statistics.mean(float(row["t/psnr"]) for row in rows[:2]))
    assert [row["seeds"] for row in (slow, fast, lone)] == ["2", "1", "1"] and fast["t/psnr/gain_low"]
    # Between two rows of one seed each, nothing shows how much of the difference is luck.
    _, _, lone = compare(*trials, *own, *(f"--label={name}" for name in "aabc"), "--reference", "b")
    assert lone["t/psnr/gain"] and (lone["t/psnr/gain_low"], lone["t/psnr/wins"]) == ("", "false")
    compare(trials[0], trials[2], *own, "--label=a", "--label=a", status=2)
    assert "two have the same seed" in compare.printed.err


def test_a_moved_sweep_with_a_failed_trial(ablation, compare):
    moved = Path(shutil.copytree(ablation, "moved"))
    record = RunRecord.read(place := StoredPath(str(moved.absolute() / "second")))
    record.trials[1].status = "failed"
    record.choose_best()
    record.write(place)
    rows = compare(moved)
    assert [row["seeds"] for row in rows] == [
        "2",
        "3",
        "2",
        "3",
        "",
    ] and "t002 (failed)" in compare.printed.err
    assert "The means leave out 1 of the 6 trials" in compare.printed.out
    assert all(file.startswith(f"{Path.cwd()}/moved/first/") for file in json.loads(rows[2]["file"]))


def test_seeds_that_descend_from_one_winner_are_said_to(ablation, compare):
    moved = Path(shutil.copytree(ablation, "moved"))
    StageStart(source="earliest").write(StoredPath(str(moved.absolute() / "first")))
    compare(moved, "--set", ablation.parents[1] / "t")
    assert "began from one model, so its stage 'earliest' adds no spread" in compare.printed.out


def test_a_figure_that_cannot_be_drawn_costs_no_table(ablation, compare, monkeypatch):
    monkeypatch.setattr(figure, "crops_to_show", lambda *_: [])
    compare(ablation / "second/t001", "--set", ablation.parents[1] / "t", "-o", "f.png", status=2)
    assert "no figure" in compare.printed.err and Path("t.csv").is_file()


def test_step_0_is_the_file_that_a_run_began_with_or_is_left_out(compare, raysr_command, tmp_path):
    def save_start(init):
        torch.save(
            {"params": small_network("compact", num_feat=4, num_conv=1, **init)[0].state_dict()}, "start.pth"
        )

    save_start({"init": "skip"})
    photos = save_photos(tmp_path / "v", 100, 2)
    file = write_experiment(tmp_path, TINY | {"data": TINY["data"] | {"val": {"v": photos}}})
    raysr_command("train", file, "--local", "generator.weights=start.pth", "train.steps=4")
    rows = compare("runs/tiny")
    assert [row["model"] for row in rows] == ["tiny (step 4)", "step 0", "bicubic"]
    assert float(rows[1]["v/psnr"]) == pytest.approx(trials_of(Path("runs/tiny"))[0]["initial"]["v/psnr"])
    assert [row["v/psnr/exposure"] for row in rows] == ["chosen", "", ""]
    save_start({})
    assert len(compare("runs/tiny")) == 2 and "the weights have changed" in compare.printed.err


def test_several_scales_share_a_table(compare, raysr_command, shared):
    for scale in (2, 4):
        save_small(Path(f"x{scale}.safetensors"), "compact", scale)
    models, set5 = (
        ("x4.safetensors", "x2.safetensors", "bicubic", "--label=Ours", "--label=Ours"),
        shared / "data/set5",
    )
    rows = compare(
        *models, "--set", set5, "--set", shared / "data/set14/x4", "--reference=bicubic", "-o", "p.html"
    )
    assert [(row["scale"], row["model"]) for row in rows] == [
        (s, m) for s in "24" for m in ("Ours", "bicubic")
    ]
    assert [round(float(row["set5/psnr"]), 1) for row in rows[1::2]] == [33.7, 28.4]  # as in the papers
    assert [bool(row["set14/psnr"]) for row in rows] == [False, False, True, True]
    assert (
        "Against bicubic at x4" in compare.printed.out
        and "Each image of set5 at x2" in Path("p.html").read_text()
    )
    apart = (f"--set={{name: set5, scale: {s}, hr: {set5}/x{s}/hr, lr: {set5}/x{s}/lr}}" for s in (2, 4))
    assert [row["set5/psnr"] for row in compare(*models, *apart)] == [row["set5/psnr"] for row in rows]
    compare(*models, "--set", set5 / "x4", status=2)
    assert "no --set is for the scale 2" in compare.printed.err


def test_the_figure_shows_where_the_models_differ_or_the_crop_that_is_asked_for(compare):
    lr = data.astronaut()[100:200, 200:350] // 2
    save_image("marked/hr/plain.png", lr.repeat(2, 0).repeat(2, 1))
    save_image("marked/lr/plain.png", lr)
    lr[MARK] = (0, 255, 0)
    save_image("marked/hr/spot.png", lr.repeat(2, 0).repeat(2, 1))
    save_image("marked/lr/spot.png", lr)
    torch.save({"params": small_network("compact", init="skip")[0].state_dict()}, HOSTILE)
    given = (
        HOSTILE,
        "marking.safetensors",
        "--trust",
        save_own("marking.safetensors", Marking),
        "--set",
        "marked",
    )

    def magenta(*more):
        """Only `Marking` makes it, of the green spot."""
        compare(*given, "-o", "f.png", *more)
        return (np.array(Image.open("f.png").convert("RGB")) == (255, 0, 255)).all(axis=2).sum()

    whole_crop = magenta()
    assert whole_crop > 300**2 and magenta("--crop", "plain") == 0
    assert magenta("--crop", "marked/spot.png:68,8,64") == pytest.approx(whole_crop / 4, rel=0.03)


def test_settings_are_named_by_what_tells_them_apart():
    compact = [{"type": "compact", "num_feat": 8, "num_conv": depth} for depth in (2, 4)]
    assert setting_names([{"generator": each} for each in (*compact, {"type": "edsr", "num_feat": 8})]) == [
        "generator=compact(num_conv=2)",
        "generator=compact(num_conv=4)",
        "generator=edsr",
    ]
    rates = [
        {"optimizers.generator.lr": lr, "optimizers.critic.lr": 1, "losses.fft.weight": 0}
        for lr in (0.10001, 0.1)
    ]
    assert setting_names(rates) == [f"generator.lr={lr}, critic.lr=1, fft.weight=0" for lr in (0.10001, 0.1)]


@pytest.mark.parametrize("style", ["graph", "generative", "metric"])
def test_other_styles_get_rows_of_seeds_and_of_step_0(raysr_command, monkeypatch, tmp_path, style):
    monkeypatch.setattr(cost, "_MOST_TIMINGS", 1)
    values = {"graph": GRAPH, "generative": GENERATIVE, "metric": METRIC}[style]
    file = write_experiment(tmp_path, values | {"tune": {"seeds": 2}, "stages": {"a": {}, "b": {}}})
    raysr_command("tune", file, "--local", "name=run", "train.steps=2")
    options = ["--trust", values["data"].get("val", {"own": values["data"]["train"]})["own"]["type"]]
    options += ["--size=8x8"] * (style == "graph")
    printed = raysr_command("compare", "runs/run", "-o", "t.csv", *options)
    rows = list(csv.DictReader(Path("t.csv").read_text().splitlines()))
    assert [(row["model"], row["seeds"]) for row in rows[:2]] == [("run/b", "2"), ("step 0", "2")], (
        printed.err
    )
    assert any(value for key, value in rows[1].items() if key.endswith("/gain_low"))
