"""Many pictures or frames at once: batches, repeats, threads and half precision."""

import io
import itertools
import threading
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from raysr.data.images.codec import to_float, to_levels
from raysr.data.images.png import png_of
from raysr.data.video.formats import VideoEncoding
from raysr.errors import InputError
from raysr.models.load import load_model
from raysr.models.upscale.encoding import Output, write_png
from raysr.models.upscale.files import run_tasks
from raysr.models.upscale.plan import Task
from raysr.models.upscale.upscaler import Upscaler
from raysr.storage.paths import StoredPath
from raysr.training.device.precision import restoring_settings
from tests.gpu.pretend import on_pretend_gpu
from tests.models.test_upscaling import doubled
from tests.networks.small import save_small


def noise(seed, size=(12, 20), dtype=np.uint8):
    return np.random.default_rng(seed).integers(1, np.iinfo(dtype).max, (*size, 3), dtype)


class Watched(nn.Module):
    """Doubles the pixels, and notes each call. `effect` sees the images, and may change them."""

    def __init__(self, effect):
        super().__init__()
        self.effect, self.calls = effect, []

    def forward(self, images):
        self.calls.append((len(images), *images.shape[2:]))
        return nn.functional.interpolate(self.effect(images), scale_factor=2)


def watched_upscaler(folder, effect=torch.clone, tile=None):
    save_small(folder / "net.safetensors", "compact")
    model = load_model(folder / "net.safetensors")
    model.module = Watched(effect)
    upscaler = Upscaler(model, final=None, tile=tile, ensemble=False)
    model.module.calls.clear()
    return upscaler, model.module.calls


@pytest.fixture
def three_threads():
    with restoring_settings():
        torch.set_num_threads(3)
        yield


def test_frames_of_one_size_share_a_call_and_a_repeat_takes_none(tmp_path):
    upscaler, calls = watched_upscaler(tmp_path)
    frames = [noise(0), noise(0), noise(1, (20, 12)), noise(2), noise(2).astype(np.uint16), noise(0)]
    frames += [noise(0)] * 20
    outputs = list(upscaler.enlarge_frames(frames))
    assert calls == [(3, 12, 20), (1, 20, 12), (1, 12, 20)]
    for frame, output in zip(frames, outputs, strict=True):
        assert output.dtype == frame.dtype and np.array_equal(output, doubled(frame))


def test_only_a_frame_that_needs_it_is_tiled(tmp_path):
    upscaler, calls = watched_upscaler(tmp_path)
    frames = [noise(0, (100, 2000)), noise(1, (600, 700))]
    for frame, output in zip(frames, upscaler.enlarge_frames(frames), strict=True):
        assert np.array_equal(output, doubled(frame))
    assert calls == [(1, 100, 2000), (1, 600, 608), (1, 600, 188)]


def test_a_batch_is_halved_until_it_fits(tmp_path):
    def cramped(images):
        if len(images) > 2:
            raise torch.OutOfMemoryError("out of memory")
        return images

    upscaler, calls = watched_upscaler(tmp_path, cramped)
    frames = [noise(seed) for seed in range(40)]
    assert np.array_equal(list(upscaler.enlarge_frames(frames)), [doubled(frame) for frame in frames])
    assert calls[0][0] == 16 and {call[0] for call in calls[-10:]} == {2}


def test_an_endless_still_is_drawn_only_a_little_ahead_and_leaves_no_thread(tmp_path, three_threads):
    save_small(tmp_path / "net.safetensors", "compact")
    upscaler = Upscaler(load_model(tmp_path / "net.safetensors"), final=None, tile=None, ensemble=False)
    drawn, before = itertools.count(), set(threading.enumerate())
    with closing(upscaler.enlarge_frames(noise(0) for _ in drawn)) as outputs:
        assert next(outputs) is next(outputs)
    assert next(drawn) < 200 and set(threading.enumerate()) <= before


def test_an_error_in_reading_frames_is_not_lost(tmp_path):
    def frames():
        yield from map(noise, range(20))
        raise InputError("is damaged")

    with pytest.raises(InputError, match="is damaged"):
        list(watched_upscaler(tmp_path)[0].enlarge_frames(frames()))


@pytest.mark.parametrize("options", [(), ("--tile", 16)])
def test_each_file_of_a_folder_gets_its_own_output(
    raysr_command, tmp_path, three_threads, monkeypatch, options
):
    monkeypatch.setattr("raysr.models.upscale.upscaler._LARGEST_AHEAD", 100_000)
    network = save_small(tmp_path / "net.safetensors", "compact")
    sizes = {7: (70, 90), 30: (20, 12)}  # the first is too large to be held with others
    images = {f"{n:02}.png": noise(n // 2, sizes.get(n, (12, 20))) for n in range(60)}
    Path("in").mkdir()
    for name, pixels in images.items():
        Image.fromarray(pixels).save(f"in/{name}")
    Path("in/10-bad.png").write_text("no image")
    said = raysr_command("upscale", "net.safetensors", "in", "out", *options, status=2)
    assert said.err.count("skipped 10-bad.png") == 1 and "wrote 60 image(s)" in said.out
    for name, pixels in images.items():
        expected = network(to_float(pixels)[None])[0].clamp(0, 1).permute(1, 2, 0).numpy() * 255
        assert np.abs(np.asarray(Image.open(f"out/{name}")) - expected).max() < 0.501


def test_a_picture_that_the_network_fails_on_does_not_take_its_batch_with_it(tmp_path):
    upscaler, _ = watched_upscaler(tmp_path, lambda images: images * images / images)
    upscaler.batches_files = True  # as on a GPU
    images, folder = {"a": noise(0), "black": noise(0) * 0, "c": noise(1)}, StoredPath(str(tmp_path))
    for name, pixels in images.items():
        Image.fromarray(pixels).save(tmp_path / f"{name}.bmp")
    tasks = [Task(name, folder / f"{name}.bmp", folder / f"{name}.png", False) for name in images]
    failures = run_tasks(upscaler, tasks, VideoEncoding())
    assert list(failures) == ["black"] and "not finite" in str(failures["black"])
    assert sorted(file.name for file in tmp_path.glob("*.png")) == ["a.png", "c.png"]


def only_one(images):
    return images.view(1, 3, *images.shape[2:])


@pytest.mark.parametrize("effect", [only_one, lambda images: images - images.mean() / 2])
def test_a_network_that_is_written_for_one_image_gets_no_batch(tmp_path, effect):
    upscaler, calls = watched_upscaler(tmp_path, effect)
    frames = [noise(0), noise(1) // 4]
    assert np.array_equal(list(upscaler.enlarge_frames(frames)), [upscaler.enlarge_array(a) for a in frames])
    assert calls == [(1, 12, 20)] * 4


def test_a_cpu_runs_each_file_alone_so_that_its_neighbours_change_no_bit(tmp_path):
    (upscaler, calls), folder = watched_upscaler(tmp_path), StoredPath(str(tmp_path))
    for seed in range(3):
        Image.fromarray(noise(seed)).save(tmp_path / f"{seed}.bmp")
    tasks = [Task(name, folder / f"{name}.bmp", folder / f"{name}.png", False) for name in "012"]
    assert not run_tasks(upscaler, tasks, VideoEncoding()) and calls == [(1, 12, 20)] * 3


def test_a_png_has_the_same_bytes_however_its_rows_arrive():
    pixels = noise(0, (700, 600), np.uint16) // 5000 * 5000
    write_png(file := io.BytesIO(), Output(pixels.shape, pixels.dtype, np.split(pixels, [1, 300, 317])))
    assert file.getvalue() == png_of(pixels)
    decoded = cv2.imdecode(np.frombuffer(file.getvalue(), np.uint8), cv2.IMREAD_UNCHANGED)
    assert np.array_equal(decoded[..., ::-1], pixels)


def _on_a_gpu(folder, case):
    """The calls after the probe, whether each was in half precision, and the largest error in levels."""
    halves = []

    def effect(images):
        # Each has a convolution that changes nothing in fp32.
        ones = torch.eye(3, device=images.device)[..., None, None]
        offset = {"coarse": 100.0, "overflowing": 1e5 * (images.shape[-1] == 700)}.get(case, 0.0)
        shifted = nn.functional.conv2d(images * (1 + offset * (case == "overflowing")) + offset, ones)
        halves.append(shifted.dtype == torch.float16)
        return (shifted.float() - offset) / (1 + offset * (case == "overflowing"))

    upscaler, calls = watched_upscaler(folder, effect, tile=32 if case == "tiled" else None)
    dtype = np.uint16 if case in ("deep", "video") else np.uint8
    frames = [noise(seed, (90, 128 if case == "tiled" else 700), dtype) for seed in range(3)]
    frames = [np.hstack((frames[0], frames[1]))] if case == "tiled" else frames
    outputs = list(upscaler.enlarge_frames(frames, is_deep=case != "video"))
    errors = [
        to_levels((to_float(a) - to_float(doubled(b))).abs(), np.uint8)
        for a, b in zip(outputs, frames, strict=True)
    ]
    real = [(call[0], half) for call, half in zip(calls, halves[-len(calls) :], strict=True) if call[1] == 90]
    return real, int(np.max(errors))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("plain", [(3, True)]),
        ("video", [(3, True)]),
        ("tiled", [(5, True)]),
        ("deep", [(3, False)]),
        ("coarse", [(3, False)]),
        ("overflowing", [(3, True), (3, False)]),
    ],
)
def test_a_gpu_gets_batches_in_half_precision_where_that_stays_within_a_level(tmp_path, case, expected):
    assert on_pretend_gpu(_on_a_gpu, tmp_path, case) == (expected, 0)
