"""The marks on fields say what docs/reliability.md does."""

import pytest

import raysr
from raysr.config.marks import Mark, marked
from raysr.config.parts import paths_in
from raysr.config.sections import TrainConfig
from raysr.styles.catalog import find_style


@pytest.mark.parametrize(
    ("style", "own"),
    [
        ("sr", {"scale"}),
        ("graph", {"scale", "evaluate"}),
        ("burst", {"scale"}),
        ("generative", set()),
        ("metric", set()),
    ],
)
def test_each_style_marks_what_its_scores_depend_on(style, own):
    assert set(marked(find_style(style).Config, Mark.SCORING)) >= {"data.val", "scoring", "metrics"} | own


def test_durations_are_found_by_their_type():
    intervals = {f"{each}_every" for each in ("log", "validate", "pictures", "checkpoint", "keep")}
    assert set(marked(TrainConfig, Mark.LENGTH)) == {"steps", "epochs", "patience"} | intervals


def test_paths_are_found_by_their_type():
    keys = {
        "output": "/runs",
        "data": {"train": {"hr": ["/a", "/b"], "patch": 32}, "val": {"one": {"hr": "builtin:photos/val"}}},
        "generator": {"type": "compact", "weights": "/start.pth"},
        "losses": {"pixel": {"type": "l1"}},
        "metrics": {"natural": {"type": "niqe", "pristine": "/clean"}},
        "train": {"steps": 1},
    }
    assert sorted(paths_in(raysr.load(keys).config)) == [
        ("data.train.hr", "/a"),
        ("data.train.hr", "/b"),
        ("generator.weights", "/start.pth"),
        ("metrics.natural.pristine", "/clean"),
    ]
