"""The peak memory of training on clips, with some footage and with ten times as much.

Each run is `raysr train --local` in a process of its own with an empty cache, so decoding counts too.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import av
import cv2
import numpy as np
import yaml

HEIGHT, WIDTH = 360, 640


def panning(count: int) -> Iterator[np.ndarray]:
    coarse = np.random.default_rng(0).integers(0, 256, (HEIGHT // 20, (WIDTH + count) // 20, 3), np.uint8)
    scene = cv2.resize(coarse, (WIDTH + count, HEIGHT), interpolation=cv2.INTER_CUBIC)
    return (np.ascontiguousarray(scene[:, shift : shift + WIDTH]) for shift in range(count))


def write_frames(folder: Path, count: int) -> None:
    for number, pixels in enumerate(panning(count)):
        cv2.imwrite(str(folder / f"{number:08d}.jpg"), pixels)


def write_video(folder: Path, count: int) -> None:
    with av.open(str(folder / "film.mp4"), "w") as container:
        stream = container.add_stream("mpeg4", 25)
        stream.height, stream.width = HEIGHT, WIDTH
        for pixels in panning(count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


def peak_megabytes(folder: Path, steps: int) -> float:
    """The largest resident size, in which the mapped pages of the cache count."""
    experiment = {
        "tracking": False,
        "data": {"train": {"hr": "hr", "frames": 5, "patch": 64}},
        "generator": {"type": "lightvsr", "num_feat": 8, "num_conv": 1},
        "losses": {"pixel": {"type": "l1"}},
        "train": {"steps": steps, "batch_size": 8, "loaders": 0},
    }
    (folder / "clips.yml").write_text(yaml.dump(experiment))
    command = [sys.executable, "-m", "raysr", "train", "clips.yml", "--local"]
    environment = os.environ | {"RAYSR_CACHE": str(folder / "cache")}
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit((folder / "log").read_text())
    return usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=200, help="of the smaller set")
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    for kind, write in {"folder of frames": write_frames, "video": write_video}.items():
        for count in (options.frames, 10 * options.frames):
            with tempfile.TemporaryDirectory() as scratch:
                (Path(scratch) / "hr").mkdir()
                write(Path(scratch) / "hr", count)
                peak = peak_megabytes(Path(scratch), options.steps)
            decoded = count * HEIGHT * WIDTH * 3 / 2**20
            print(f"{kind}: {count:,} frames, {decoded:,.0f} MB decoded, peak {peak:,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
