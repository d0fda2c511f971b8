"""Clips as training data: their layouts, and what holds through a sample."""

import pickle
import re
import shutil
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch

from raysr.data.degradation.pipeline import Degrader
from raysr.data.images.resize import shrink_pixels
from raysr.data.pairs.clips.kinds import TrainClipsConfig, ValClipsConfig
from raysr.data.pairs.clips.names import clip_and_number
from raysr.data.pairs.clips.videos import Video
from raysr.errors import InputError
from tests.clip_parts import levels_of, panning, write_frames, write_video


def training(scale=2, channels=3, held_out=(), **keys):
    section = TrainClipsConfig.model_validate({"frames": 3, "patch": 16} | keys)
    return section.open_training(scale=scale, channels=channels, seed=1, batch_size=8, held_out=held_out)


def scored(**keys):
    return ValClipsConfig.model_validate(keys).open(scale=2, channels=3, min_size=12)


def labelled(clip, count, side=32):
    """Frames whose red is the row, whose green is the column, and whose blue is 20 x clip + frame."""
    rows, columns = np.indices((side, side), np.uint8)
    return [np.dstack((rows, columns, np.full_like(rows, 20 * clip + frame))) for frame in range(count)]


def numbers_in(frames):
    return frames[:, :, 0, 0, 2].tolist()


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("000/00000012.png", ("000", 12)),
        ("00001/0266/im4.png", ("00001/0266", 4)),
        ("calendar/Frame 007.png", ("calendar", 7)),
        ("Show1_Scene2_Frame003.png", ("Show1_Scene2", 3)),
        ("scene7_0003x4.png", ("scene7", 3)),
        ("baby.png", ("baby", 0)),
    ],
)
def test_a_name_gives_its_clip_and_number(name, found):
    assert clip_and_number(name) == found


@pytest.mark.parametrize(
    "layout", ["{clip:03d}/{{:08d}}.png", "00001/{clip:04d}/im{{}}.png", "s{clip}_{{}}.png"]
)
def test_an_epoch_has_each_window_once_with_one_crop_and_turn(tmp_path, layout):
    for clip in range(2):
        path = tmp_path / layout.format(clip=clip)
        write_frames(path.parent, labelled(clip, 11), path.name, first=1)
    source = training(hr=tmp_path)
    hr = levels_of(source, len(source))["hr"]
    firsts = [*range(9), *range(20, 29)]
    assert sorted(numbers_in(hr)) == [[first, first + 1, first + 2] for first in firsts]
    assert (hr[..., :2] == hr[:, :1, ..., :2]).all()
    ways = {tuple((each[0, 1, 2] - each[0, 0, 0])[:2]) for each in hr}
    assert len(ways) > 4


def test_intervals_reversing_and_mirroring(tmp_path):
    write_frames(tmp_path / "a", labelled(0, 9))
    batch = levels_of(training(hr=tmp_path, intervals=[1, 3], reverse=True, mirror=True), 70)
    numbers = np.array(numbers_in(batch["hr"]))
    assert numbers_in(batch["lr"]) == numbers.tolist()
    assert (numbers[:, :3] == numbers[:, :2:-1]).all()
    assert {tuple(steps) for steps in np.diff(numbers[:, :3])} == {(1, 1), (-1, -1), (3, 3), (-3, -3)}


@pytest.mark.parametrize("scale", [2, 3])
def test_made_lr_frames_are_those_of_the_whole_frame_in_every_turn(tmp_path, scale):
    write_frames(tmp_path, panning(0, 3, 24, 24))
    batch = levels_of(training(scale, hr=tmp_path, patch=24), 16)
    for lr, hr in zip(
        batch["lr"].reshape(-1, *batch["lr"].shape[2:]), np.concatenate(batch["hr"]), strict=True
    ):
        off = np.abs(lr - shrink_pixels(hr.astype(np.uint8), scale))
        assert off.max() <= 1 and off.mean() < 0.01


def test_given_lr_frames_are_cut_at_the_same_place(tmp_path):
    frames = panning(0, 5)
    write_frames(tmp_path / "hr/a", frames)
    write_frames(tmp_path / "lr/a", [each[::2, ::2] for each in frames], "{:03d}x2.png")
    batch = levels_of(
        training(hr=tmp_path / "hr", lr=tmp_path / "lr", flip=False, rotate=False, reverse=True), 8
    )
    assert (batch["lr"] == batch["hr"][:, :, ::2, ::2]).all()


def test_with_only_some_hr_frames_those_are_the_middles(tmp_path):
    write_frames(tmp_path / "lr", labelled(0, 7, 16), "scene_{}.png")
    for number in (0, 2, 5):
        write_frames(tmp_path / "hr", [labelled(0, 7)[number]], "scene_{}.png", number)
    source = training(hr=tmp_path / "hr", lr=tmp_path / "lr")
    batch = levels_of(source, len(source))
    assert sorted(zip(numbers_in(batch["lr"]), numbers_in(batch["hr"]), strict=True)) == [
        ([1, 2, 3], [2]),
        ([4, 5, 6], [5]),
    ]


def test_no_sample_spans_a_missing_or_skipped_frame(tmp_path):
    write_frames(tmp_path, labelled(0, 11))
    (tmp_path / "00000003.png").unlink()
    (tmp_path / "00000007.png").write_bytes(b"no image")
    with pytest.raises(InputError, match=r"00000007\.png"):
        training(hr=tmp_path)
    source = training(hr=tmp_path, skip_bad=True)
    assert sorted(numbers_in(levels_of(source, len(source))["hr"])) == [[0, 1, 2], [4, 5, 6], [8, 9, 10]]


def test_lists_and_exclusions_choose_clips(tmp_path):
    for clip, name in enumerate(["000", "011", "00001/0001", "00001/0002"]):
        write_frames(tmp_path / "hr" / name, labelled(clip, 3))
    (tmp_path / "list.txt").write_text("011 100 (720,1280,3)\n00001/0002\r\n")

    def clips(**keys):
        source = training(hr=tmp_path / "hr", **keys)
        return sorted(each[0] // 20 for each in numbers_in(levels_of(source, len(source))["hr"]))

    assert clips(list=tmp_path / "list.txt") == [1, 3]
    assert clips(exclude=["000", "00001"]) == [1]
    assert clips(held_out=[str(tmp_path / "hr/011")]) == [0, 2, 3]
    with pytest.raises(InputError, match="no clip is called 11"):
        clips(exclude=["11"])
    (tmp_path / "list.txt").write_text("011\n012\n")
    with pytest.raises(InputError, match="012: is in the list, but there is no such clip"):
        clips(list=tmp_path / "list.txt")


def test_a_listed_clip_that_is_excluded_need_not_exist(tmp_path):
    write_frames(tmp_path / "hr/001", labelled(0, 4))
    (tmp_path / "all.txt").write_text("000 4 (32,32,3)\n001 4 (32,32,3)\n")
    assert len(training(hr=tmp_path / "hr", list=tmp_path / "all.txt", exclude=["000"])) == 2


def test_mistaken_folders_are_explained(tmp_path, caplog):
    write_frames(tmp_path / "stills", [*panning(0, 1), *panning(1, 1, 60)])
    write_frames(tmp_path / "vid/GT/city", panning(0, 3))
    write_frames(tmp_path / "vid/BIx2/city", [shrink_pixels(each, 2) for each in panning(0, 3)])
    for keys, message in [
        ({"hr": tmp_path / "stills"}, "name them as `photos`"),
        ({"hr": tmp_path / "vid"}, "is of the LR partner"),
        ({"hr": tmp_path / "vid/GT", "frames": 5}, "a sample spans 5 frames, and the longest clip has 3"),
        ({"hr": tmp_path / "vid/GT", "patch": 64}, "smaller than the 64x64 needed"),
        ({"hr": tmp_path / "vid/GT", "lr": tmp_path / "vid/BIx2", "scale": 4}, "made for the scale 4"),
        ({"hr": tmp_path / "none.mp4"}, "does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            training(**keys)
    training(hr=write_frames(tmp_path / "film", panning(0, 20)))
    assert "do not resemble" not in caplog.text
    training(hr=write_frames(tmp_path / "faces", [panning(seed, 1)[0] for seed in range(20)]))
    assert "do not resemble their neighbours" in caplog.text


def test_a_video_is_split_at_its_cuts(tmp_path):
    shots = [panning(0, 40), panning(1, 6)]
    write_video(tmp_path / "film.mkv", shots[0] + shots[1])
    (tmp_path / "broken.mp4").write_bytes(b"no video")
    with pytest.raises(InputError, match=r"broken\.mp4: is no readable video"):
        scored(hr=tmp_path)
    clips = scored(hr=tmp_path, skip_bad=True)
    assert clips.names == ["film", "film@40"]
    for index, shot in enumerate(shots):
        lr = clips.input(index, 0)
        read = [
            clips.target(index, frame, lr).mul(255).round().permute(1, 2, 0) for frame in range(len(shot))
        ]
        assert (np.array(read) == np.array(shot)).all()
    source = training(hr=tmp_path / "film.mkv", shrink=2, channels=1)
    assert len(source) == 38 + 4
    assert (levels_of(pickle.loads(pickle.dumps(source)), 4)["lr"] == levels_of(source, 4)["lr"]).all()
    assert source.by_digest.keys() == training(hr=tmp_path / "film.mkv", channels=1).by_digest.keys()


@pytest.mark.parametrize("name", ["film.mp4", "film.ts"])
def test_frames_that_the_cache_has_no_room_for_are_the_same(tmp_path, monkeypatch, caplog, name):
    file = write_video(tmp_path / name, panning(0, 100), "libx264", "yuv420p", g="25")
    cached = Video(file, "", channels=3)
    expected = [cached[frame].copy() for frame in range(100)]
    assert "no room" not in caplog.text
    monkeypatch.setenv("RAYSR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("RAYSR_CACHE_GB", "0")
    uncached = Video(file, "", channels=3)
    assert all((uncached[frame] == expected[frame]).all() for frame in (99, 70, 0, 33))
    assert "no room" in caplog.text


def test_a_photograph_gives_a_crop_that_moves_within_the_limit(tmp_path):
    write_frames(tmp_path / "photos", labelled(5, 1, 64))
    hr = levels_of(training(photos=tmp_path / "photos", frames=5, motion=3, detail=2), 40)["hr"]
    steps = np.diff(hr[..., :2], axis=1)
    assert (steps == steps[:, :, :1, :1]).all()
    assert np.abs(steps).max() == 3 and len(np.unique(steps[:, :, 0, 0].sum(axis=1), axis=0)) > 20
    write_frames(tmp_path / "clips", labelled(0, 5))
    mixed = levels_of(training(hr=tmp_path / "clips", photos=tmp_path / "photos", photo_share=0.25), 200)
    assert 30 < sum(each[0] == 100 for each in numbers_in(mixed["hr"])) < 70


def test_a_degradation_holds_through_a_clip_with_fresh_noise(tmp_path):
    write_frames(tmp_path, panning(0, 1) * 3)
    steady = [{"type": "blur"}, {"type": "resize", "factor": [0.5, 2]}, {"type": "jpeg"}]
    batch = levels_of(training(hr=tmp_path, degradation=steady), 6)
    assert (batch["lr"] == batch["lr"][:, :1]).all()
    noisy = [{"type": "gaussian_noise", "sigma": [2, 12]}]
    clean, batch = (
        levels_of(training(hr=tmp_path, patch=48, degradation=each), 6)
        for each in ([{"type": "resize"}], noisy)
    )
    noise = (batch["lr"] - clean["lr"]).reshape(6, 3, -1)
    assert all(abs(np.corrcoef(each)[0, 1]) < 0.1 for each in noise)
    strengths = noise.std(axis=2)
    assert np.allclose(strengths, strengths[:, :1], rtol=0.1) and np.ptp(strengths) > 2
    # LR stays aligned with HR in every turn, wherever the patch lies in its crop.
    shrunk = np.array([shrink_pixels(each[0].astype(np.uint8), 2) for each in clean["hr"]])
    assert np.abs(clean["lr"][:, 0] - shrunk)[:, 2:-2, 2:-2].max() <= 2


def _degrader(*steps):
    return Degrader(TrainClipsConfig(hr="any", frames=1, degradation=list(steps)).degradation, 1)


@pytest.mark.parametrize("codec", ["h264", "h265", "vp9", "mpeg4", "mpeg2"])
def test_a_video_codec_is_repeatable_and_follows_its_crf(codec):
    clips = torch.tensor(np.array([panning(0, 5, 37, 50)])).movedim(-1, 2) / 255
    clips = 0.7 * clips[:, :, :1] + torch.tensor([0.3, 0.1, 0.0])[:, None, None]  # chroma that 4:2:0 keeps
    errors = []
    for crf in (10, 40):
        degrader = _degrader({"type": "video", "codec": codec, "crf": crf})
        plans = [degrader.plan(0, 0, (37, 50))]
        compressed = degrader.apply(clips, plans)
        assert torch.equal(compressed, degrader.apply(clips, plans))
        errors.append((compressed - clips).mul(255))
    assert errors[0].mean().abs() < 0.5 and errors[0].std() < 3
    assert errors[1].std() > 1.5 * errors[0].std()
    assert degrader.apply(clips[:, 0, :1], plans).shape == (1, 1, 37, 50)


def test_the_batched_way_treats_clips_alike():
    clips = torch.tensor(np.array([panning(seed, 3) for seed in range(4)])).movedim(-1, 2) / 255
    degrader = _degrader({"type": "video", "prob": 0.5}, {"type": "blur"})
    plans = [degrader.plan(0, position, (48, 56)) for position in range(4)]
    assert len({plan[1] is None for plan in plans}) == 2
    assert (degrader.apply_together(clips, plans) - degrader.apply(clips, plans)).abs().max() < 1.5 / 255
    noisy = _degrader({"type": "gaussian_noise"})
    frames = noisy.apply_together(torch.full((1, 2, 3, 8, 8), 0.5), [noisy.plan(0, 0, (8, 8))])[0]
    assert not torch.equal(*frames)


@pytest.mark.parametrize("way", [Degrader.apply, Degrader.apply_together])
def test_a_step_of_ones_own_keeps_its_choices_and_draws_fresh_noise(way):
    degrader, clips = _degrader({"type": "tests.clip_parts:grainy"}), torch.full((4, 3, 3, 48, 48), 0.4)
    plans = [degrader.plan(0, position, (48, 48)) for position in range(4)]
    degraded = way(degrader, clips, plans)
    assert torch.equal(degraded, way(degrader, clips, plans))
    assert torch.equal(degraded[:, 0], way(degrader, clips[:, 0], plans))
    levels = degraded.flatten(2).numpy() * 255
    assert all(np.abs(np.corrcoef(each) - np.eye(3)).max() < 0.1 for each in levels)
    for chosen in (levels.mean(axis=2), levels.std(axis=2)):
        assert np.ptp(chosen, axis=1).max() < 1 and np.ptp(chosen) > 3


def test_a_degraded_set_is_degraded_once_and_holds_none_of_its_frames(tmp_path, monkeypatch):
    for seed, count in enumerate((9, 4)):
        write_frames(tmp_path / str(seed), panning(seed, count, 48 - 12 * seed))
    made, expected = [], []

    def watched(self, frames, plan, apply=Degrader.apply_to_clip):
        for frame in apply(self, frames, plan):
            expected.append(frame.clone())
            yield frame

    def noted(tensor, byte=torch.Tensor.byte):
        made.append(weakref.ref(levels := byte(tensor)))
        return levels

    monkeypatch.setattr(Degrader, "apply_to_clip", watched)
    monkeypatch.setattr(torch.Tensor, "byte", noted)
    clips = scored(hr=tmp_path, degradation=[{"type": "gaussian_noise"}, {"type": "video"}])
    for _ in range(2):
        read = [clips.input(index, frame) for index in range(2) for frame in range(clips.length(index))]
        assert all(torch.equal(*pair) for pair in zip(read, expected, strict=True))
    assert len(made) >= 13 and not any(each() is not None for each in made)


def test_only_hr_frames_that_would_be_scored_are_missed(tmp_path, caplog):
    frames = panning(0, 7)
    write_frames(tmp_path / "hr/a", frames[3:4], "im{}.png", first=4)
    write_frames(tmp_path / "lr/a", [shrink_pixels(each, 2) for each in frames], "im{}.png", first=1)
    for middle_only in (True, False):
        assert scored(hr=tmp_path / "hr", lr=tmp_path / "lr", middle_only=middle_only).scored == [[3]]
        assert ("have no HR image" in caplog.text) != middle_only


def test_a_scored_set_is_known_by_its_pixels_and_its_rules(tmp_path):
    write_frames(tmp_path / "a/city", panning(0, 4))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    changes = [{"padding": "replicate"}, {"skip_ends": 1}, {"middle_only": True}, {"degradation": {}}]
    hashes = [scored(hr=tmp_path / "a", **keys).fingerprint for keys in ({}, *changes)]
    assert len(set(hashes)) == 5 and scored(hr=tmp_path / "b").fingerprint == hashes[0]


def _mapped_megabytes(folder):
    """How much of the cache's files this process has in its memory."""
    mappings = re.findall(
        r"^\S+-\S+ (.*)\n(?:\w+: .*\n)*?Rss: +(\d+)", Path("/proc/self/smaps").read_text(), re.M
    )
    return sum(int(kilobytes) for line, kilobytes in mappings if str(folder) in line) / 1024


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("kind", ["frames", "video"])
def test_footage_that_has_been_trained_on_does_not_stay_in_memory(tmp_path, monkeypatch, kind):
    monkeypatch.setenv("RAYSR_CACHE", str(tmp_path / "cache"))
    frames = panning(0, 600, 128, 128)  # 28 MB
    if kind == "video":
        write_video(tmp_path / "hr/a.mkv", frames, "mpeg4", "yuv420p")
    else:
        write_frames(tmp_path / "hr", frames, "{}.bmp")
    source = training(hr=tmp_path / "hr", patch=96)
    for first in range(0, len(source), 50):
        source.batch(range(first, first + 50))
    assert 0 < _mapped_megabytes(tmp_path / "cache") < 8
