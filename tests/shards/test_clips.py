"""`raysr data prepare --frames`, and training on the clips that it writes."""

import csv

import numpy as np
import pytest
import yaml

from raysr.data.pairs.kinds import TRAIN_KINDS
from raysr.errors import InputError
from tests.clip_parts import levels_of, panning, write_frames, write_video
from tests.harness import assert_same_weights, experiment_from, train

_PREPARE = ("data", "prepare", "--keep", "all", "--frames", 4)


def opened(**keys):
    section = TRAIN_KINDS.read({"patch": 48, "flip": False, "rotate": False} | keys)
    return section.open_training(scale=2, channels=3, seed=0, batch_size=4, held_out=())


def test_shards_hold_whole_clips_from_within_each_shot(tmp_path, raysr_command):
    shots = [panning(seed, count, 48, 48) for seed, count in enumerate((10, 5, 7))]
    write_video(tmp_path / "pile/film.mkv", shots[0] + shots[1])
    write_frames(tmp_path / "pile/city", shots[2])
    arguments = (*_PREPARE, "pile", "out", "--shards", "--frame-seconds", 0)
    said = raysr_command(*arguments).out
    assert "Kept 4 clips" in said
    with (tmp_path / "out/files.csv").open() as table:
        rows = list(csv.DictReader(table))
    assert sorted(row["fate"] for row in rows) == ["ignored"] * 3 + ["kept"] * 16
    assert all(row["output"].endswith(".tar") for row in rows if row["fate"] == "kept")
    places = {frame.tobytes(): 100 * n + at for n, shot in enumerate(shots) for at, frame in enumerate(shot)}
    hr = levels_of(opened(hr=tmp_path / "out/train", frames=3), 64)["hr"].astype(np.uint8)
    windows = {tuple(places[frame.tobytes()] for frame in sample) for sample in hr}
    assert windows == {(n, n + 1, n + 2) for n in (0, 1, 4, 5, 100, 101, 200, 201)}
    shards = {path: path.stat().st_mtime_ns for path in (tmp_path / "out/train").glob("*.tar")}
    assert "Measured 0 new" in raysr_command(*arguments).out
    assert shards == {path: path.stat().st_mtime_ns for path in (tmp_path / "out/train").glob("*.tar")}
    with pytest.raises(InputError, match="holds clips"):
        opened(hr=tmp_path / "out/train")
    with pytest.raises(InputError, match="more `--frames`"):
        opened(hr=tmp_path / "out/train", frames=5)


def test_paired_clips_are_tiled_split_whole_and_resumed_exactly(tmp_path, raysr_command):
    for seed in range(6):
        frames = panning(seed, 8, 66, 132)
        write_frames(tmp_path / f"hr/{seed:03d}", frames)
        write_frames(tmp_path / f"lr/{seed:03d}", [each[::2, ::2] for each in frames])
    said = raysr_command(*_PREPARE, "hr", "out", "--lr", "lr", "--val", 0.4, "--shards", "--tile", 64).out
    held_out = list((tmp_path / "out/val/hr").iterdir())
    assert held_out and all(len(list(each.glob("*/*.png"))) == 8 for each in held_out)
    batch = levels_of(opened(hr=tmp_path / "out/train", frames=3), 8)
    assert (batch["lr"] == batch["hr"][:, :, ::2, ::2]).all()
    assert (batch["hr"][:, 1:, :, :-1] == batch["hr"][:, :-1, :, 1:]).all()
    values = yaml.safe_load(said.partition("In an experiment file:")[2])
    values["data"]["train"]["patch"] = 32
    values |= {"generator": {"type": "tests.clip_parts:Recurrent"}, "losses": {"pixel": {"type": "l1"}}}
    values["train"] = {"steps": 3, "batch_size": 2}
    whole = train(experiment_from(tmp_path / "whole", values))
    stopped = experiment_from(tmp_path / "stopped", values)
    train(stopped, interrupt_at=1)
    assert_same_weights(whole.weights(), train(stopped).weights())
