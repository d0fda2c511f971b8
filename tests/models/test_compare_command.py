"""`raysr compare`: its tables, and its page in a browser."""

import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from markdown_it import MarkdownIt
from PIL import Image
from skimage import data
from torch import nn

from raysr.models import cost
from raysr.models.compared_sets import find_sets
from raysr.models.load import load_model
from raysr.records.card import ModelCard
from raysr.views.comparison import page as comparison_page
from raysr.views.comparison.cells import score_cells
from raysr.views.comparison.differences import Box, differing_crops
from raysr.weights.files import encode_weights
from tests.harness import write_experiment
from tests.networks.small import save_small, small_network
from tests.parts import TINY

HOSTILE = "=a_b|*c*<img src=x onerror=alert(1)>&%$#{}~^[x].pth"
MARK = np.s_[20:52, 50:82]  # in the LR image


class Marking(nn.Module):
    """Enlarges by repeating pixels, and inverts those that are pure green."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, image):
        green = (image[:, 1:2] == 1) & (image[:, :1] == 0)
        return nn.functional.interpolate(torch.where(green, 1 - image, image), scale_factor=2) * self.gain


class Attending(Marking):
    def forward(self, image):
        tokens = image.flatten(2).transpose(1, 2)[:, None].contiguous()
        nn.functional.scaled_dot_product_attention(tokens, tokens, tokens)
        return super().forward(image)


def save_own(file, kind):
    description = {
        "style": "sr",
        "network": {"type": f"{__name__}:{kind.__name__}"},
        "scale": 2,
        "channels": 3,
    }
    Path(file).write_bytes(encode_weights(kind().state_dict(), ModelCard(**description)))
    return description["network"]["type"]


def save_image(file, pixels):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(file)


@pytest.fixture
def compare(raysr_command, monkeypatch):
    monkeypatch.setattr(cost, "_MOST_TIMINGS", 1)
    photo = data.astronaut()
    save_image("one/a.png", photo[100:148, 200:264])
    save_image("one/b.png", photo[300:340, 100:140])
    save_image("two/x2/HR/a.png", photo[:40, :40])
    save_image("two/x2/LR/a.png", photo[:40:2, :40:2])
    torch.save({"params": small_network("compact", init="skip")[0].state_dict()}, HOSTILE)
    save_small(Path("own.safetensors"), "msrresnet")

    def run(*more, **options):
        size = () if "--size" in more else ("--size", "20x10")
        return raysr_command("compare", *size, *more, **options)

    return run


def test_each_format_has_evals_scores_with_the_best_marked(compare, raysr_command):
    models, outs = ("own.safetensors", HOSTILE, "bicubic"), ("-o", "t.csv", "-o", "t.md", "-o", "new/t.tex")
    compare(*models, "--set", "one", "--set", "two/x2", "--channel", "rgb", *outs)
    rows = list(csv.DictReader(io.StringIO(Path("t.csv").read_text())))
    assert [row["model"] for row in rows] == [models[0], f"'{HOSTILE}", "bicubic"]
    best = []
    for name, folders in (("one", ["one"]), ("two/x2", ["two/x2/HR", "--lr", "two/x2/LR"])):
        reports = json.loads(
            raysr_command("eval", *models, "--hr", *folders, "--channel", "rgb", "--json").out
        )
        for metric, digits in (("psnr", 2), ("ssim", 4)):
            scores = [report[metric] for report in reports]
            assert [float(row[f"{name}/{metric}"]) for row in rows] == scores
            best.append(f"{max(scores):.{digits}f}")
    assert float(rows[0]["seconds"]) > 0 and rows[0]["input_size"] == "20x10" and rows[2]["parameters"] == ""

    html = MarkdownIt("commonmark").enable("table").render(Path("t.md").read_text())
    assert sorted(re.findall("<strong>(.*?)</strong>", html)) == sorted(best)
    assert (
        "<td>=a_b|*c*&lt;img src=x onerror=alert(1)&gt;&amp;%$#{}~^[x].pth</td>" in html and "20x10" in html
    )
    latex = Path("new/t.tex").read_text()
    assert sorted(re.findall(r"\\textbf\{(.*?)\}", latex)) == sorted(best)
    assert r"=a\_b\textbar{}{*}c{*}\textless{}img" in latex and r"\&\%\$\#\{\}\textasciitilde{}" in latex


def test_a_metric_in_which_lower_is_better_and_a_set_without_ground_truth(compare):
    save_image("real/lr/a.png", data.astronaut()[:24, :24])
    spec = f"{{type: '{__name__}:roughness', better: lower}}"
    compare(
        "own.safetensors",
        "bicubic",
        "--set",
        "real",
        "--metric",
        spec,
        "-o",
        "t.csv",
        "-o",
        "t.tex",
        "-o",
        "t.html",
    )
    scores = [float(row["real/roughness"]) for row in csv.DictReader(io.StringIO(Path("t.csv").read_text()))]
    assert re.findall(r"\\textbf\{(.*?)\}", Path("t.tex").read_text()) == [f"{min(scores):.4f}"]
    assert "PSNR" not in Path("t.tex").read_text() and '"references": ["input"]' in Path("t.html").read_text()


def roughness(output):
    return float(output.diff().abs().mean())


def test_the_best_cells():
    def best(values, direction):
        return [cell.text for cell in score_cells(values, direction) if cell.best]

    assert best([30.001, 29.999, 28], "max") == ["30.00", "30.00"]
    assert best([float("nan"), 0.2, 0.1], "min") == ["0.1000"]
    assert best([2e-5, 1e-5], "min") == ["1.00e-05"]
    assert best([-1e-9, -0.5], "max") == ["0.0000"]
    assert best([float("nan")] * 2, "max") == best([1], "max") == []


def test_costs_are_those_worked_by_hand(tmp_path, monkeypatch):
    monkeypatch.setattr(cost, "_MOST_TIMINGS", 1)

    def measured(*trust):
        return cost.measure_cost(load_model(tmp_path / "a.safetensors", trust), (20, 10))[:2]

    save_small(tmp_path / "a.safetensors", "compact", num_feat=4, num_conv=1)
    kernels = 9 * (3 * 4 + 4 * 4 + 4 * 12)
    assert measured() == (kernels + (4 + 4 + 12) + (4 + 4), kernels * 200)  # with biases and PReLU's slopes
    assert measured(save_own(tmp_path / "a.safetensors", Attending)) == (1, 2 * 200 * 200 * 3)
    # SPAN is deployed as 20 fused 3x3 layers, a 1x1 layer and the upsampler.
    save_small(tmp_path / "a.safetensors", "span", feature_channels=4)
    kernels = 9 * (3 * 4 + 19 * 4 * 4) + 16 * 4 + 9 * 4 * 12
    assert measured() == (kernels + 21 * 4 + 12, kernels * 200)


def test_one_run_gives_its_kept_steps(compare, raysr_command, tmp_path):
    raysr_command("train", write_experiment(tmp_path, TINY), "--local", "train.keep_every=3")

    def rows(*arguments):
        compare(*arguments, "--set", "one", "-o", "t.csv", "--overwrite")
        return [(row["model"], row["step"]) for row in csv.DictReader(io.StringIO(Path("t.csv").read_text()))]

    assert rows("runs/tiny") == [("step 3", "3"), ("step 6", "6"), ("step 8 (best, last)", "8")]
    assert rows("runs/tiny/", "bicubic", "--weights", 3) == [("tiny (step 3)", "3"), ("bicubic", "")]


def test_bad_input_is_refused_before_any_model_runs(compare, monkeypatch):
    save_small(Path("x3.safetensors"), "compact", scale=3)
    save_image("unpaired/hr/a.png", data.astronaut()[:40, :40])
    save_image("unpaired/lr/a.png", data.astronaut()[:13, :13])
    monkeypatch.setattr(type(load_model("own.safetensors").module), "forward", None)
    for arguments, said in {
        ("-o", "t.svg"): ".md or .csv or .tex or .html or .png or .pdf",
        ("--crop", "a"): "--crop is for a figure",
        ("--crop", "c", "-o", "f.png"): "There are one/a, one/b",
        ("--crop", "a:40,0,30", "-o", "f.png"): "beyond its 64x48 pixels",
        ("--crop", "a:1,2", "-o", "f.png"): "IMAGE:LEFT,TOP,WIDTH",
        ("--reference", "2"): "1  own.safetensors",
        ("--label", "a", "--label", "b"): "give one --label",
        (HOSTILE, "--label", "a", "--label", "a"): "their networks differ",
        ("--set", "{name: far, scale: 3, hr: one}"): "a scale that no model has",
        ("-o", "one/a.png/t.md"): "not a writable folder",
        ("--size", "0x5"): "--size must be",
        ("--set", "absent"): "absent",
        ("--set", "unpaired"): "needs 20x20",
        ("--set", "./one/"): "given twice",
        ("--set", ""): "--set needs a folder",
        ("--set", "two/x2/LR", "--metric", "psnrr"): "psnrr",
        ("own.safetensors",): "given twice",
        ("x3.safetensors", "--scale", 2): "enlarges 3 times",
        ("absent.pth",): "cannot open",
    }.items():
        assert said in compare("own.safetensors", "--set", "one", *arguments, "-o", "t.md", status=2).err
    assert not Path("t.md").exists()


def test_sets_get_short_distinct_names():
    places = [
        "/d/set5/x4",
        "/d/set14/x4/hr",
        "/d/a/photos",
        "/d/b/photos",
        "/d/Urban100/",
        "builtin:photos/val",
    ]
    names = ["set5/x4", "set14/x4/hr", "a/photos", "b/photos", "Urban100", "builtin:photos/val"]
    assert [each.name for each in find_sets(places)] == names


def test_the_crops_are_where_the_pictures_differ():
    first = data.astronaut()[:200, :300] // 2
    second, third = first.copy(), first.copy()
    second[100:164, 200:264] += 30
    third[20:84, 30:94] += 6
    third[:4] += 120  # in the border
    crops = differing_crops([first, second, third], border=4)
    assert [crop.box for crop in crops[:2]] == [Box(200, 100, 64, 64), Box(30, 20, 64, 64)]
    assert [crop.difference for crop in crops[:2]] == pytest.approx(
        np.sqrt([2 * 30**2 / 3, 2 * 6**2 / 3]), rel=1e-4
    )
    assert [crop.box for crop in differing_crops([first[:12, :20]] * 2, border=4)] == [Box(0, 0, 12, 12)]


def centre_of(canvas, side=64):
    """The middle of what the browser shows of a canvas."""
    pixels = np.array(Image.open(io.BytesIO(canvas.screenshot())).convert("RGB"))
    top, left = ((length - side) // 2 for length in pixels.shape[:2])
    return pixels[top : top + side, left : left + side]


@pytest.mark.slow
def test_the_page_in_a_browser(compare, page, monkeypatch):
    lr = data.astronaut()[100:200, 200:350].copy()
    save_image("photos/plain.png", lr[:60, :60].repeat(2, 0).repeat(2, 1))
    lr[MARK] = (0, 255, 0)
    name = "<script>alert(2)<&>"
    for folder, pixels in (("hr", lr.repeat(2, 0).repeat(2, 1)), ("lr", lr)):
        save_image(f"marked/{folder}/{name}.png", pixels)
    trust = save_own("marking.safetensors", Marking)
    monkeypatch.setattr(comparison_page, "MOST_PIXELS", 4 * (120 * 120 + 200 * 200))
    compare(
        HOSTILE,
        "marking.safetensors",
        "bicubic",
        "--trust",
        trust,
        "--set",
        "photos",
        "--set",
        "marked",
        "-o",
        "p.html",
    )
    problems, requests = [], []
    page.on("dialog", problems.append)
    page.on("pageerror", problems.append)
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path("p.html").absolute().as_uri())
    page.wait_for_selector("#viewer[data-shown='0']")

    # It opens on the image and the crop in which the two models differ, and names are text.
    assert page.inner_text("#title") == f"marked: {name}" and page.inner_text("#left-label") == HOSTILE
    assert page.inner_text("#summary tbody td") == HOSTILE and "200x200 of" in page.inner_text("#partial")
    green, magenta, panes = (0, 255, 0), (255, 0, 255), page.locator("#panes canvas")
    assert panes.count() == 5 and (centre_of(panes.nth(1), 250) == magenta).all()
    wipe = page.locator("#wipe .view")
    assert [tuple(centre_of(wipe)[0, x]) for x in (0, -1)] == [green, magenta]
    handle = page.locator("#handle").bounding_box()

    def drag(box, across, down):
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x + across, y + down)
        page.mouse.up()

    drag(handle, 100, 0)
    assert (centre_of(wipe) == green).all()
    page.select_option("#left", label="marking.safetensors")
    assert (centre_of(wipe) == magenta).all()
    page.select_option("#left", label="ground truth")

    # A pan and a zoom in one pane move all. They show the very pixels.
    drag(panes.nth(1).bounding_box(), 4 * 40, -4 * 50)
    page.click("#out")
    page.click("#out")
    assert page.inner_text("#zoom") == "200%"
    y, x = 36 + 25, 66 - 20  # the mark's middle, moved, in LR pixels
    expected = lr[y - 8 : y + 8, x - 8 : x + 8].repeat(4, 0).repeat(4, 1)
    for canvas in (wipe, panes.nth(0), panes.nth(3), panes.nth(4)):
        seen = centre_of(canvas, 66)  # a screenshot's edges are rounded to whole pixels
        assert any(np.array_equal(seen[i : i + 64, j : j + 64], expected) for i, j in np.ndindex(3, 3))
    panes.nth(0).hover()
    page.mouse.wheel(0, -100)
    page.wait_for_selector("#zoom:text('300%')")

    page.keyboard.press("ArrowRight")
    page.wait_for_selector("#viewer[data-shown='1']")
    assert page.inner_text("#title") == "photos: plain" and page.inner_text("#partial") == ""
    page.locator(".images td button").last.click()
    page.wait_for_selector("#viewer[data-shown='0']")
    assert not problems and [url for url in requests if not url.startswith("data:")] == [page.url]


def test_a_page_of_many_images_keeps_every_score_and_the_most_different_pictures(compare, monkeypatch):
    monkeypatch.setattr(comparison_page, "MOST_PIXELS", 3 * 2 * comparison_page.SMALLEST_WINDOW)
    printed = compare("own.safetensors", HOSTILE, "--set", "one", "--set", "two/x2", "-o", "p.html")
    html = Path("p.html").read_text()
    assert "only the 2 images" in printed.err and html.count('id="pictures-') == 2
    rows = re.findall(r"<tr><td>(<button.*?>)?[ab](?:</button>)?</td><td>([\d.]+)</td>", html)
    assert len(rows) == 3 and min(rows, key=lambda row: float(row[1]))[0] == ""
