"""`raysr upscale` of a video, against its two unavoidable parts and against a plain script."""

import itertools
import sys
import time
from functools import partial
from pathlib import Path

import av
import torch
from PIL import Image

import raysr
from benchmarks.speed.plain_video import ENCODER
from benchmarks.speed.process import run
from benchmarks.speed.rows import measure
from benchmarks.speed.session import ratio, spread
from raysr.system.allocator import keep_freed_memory

WIDTH, HEIGHT = 640, 360


def add_options(parser):
    parser.add_argument("--video-frames", type=int, default=100, help=f"of {WIDTH}x{HEIGHT} pixels")


@measure
def video(session):
    """The first row is measured in this process, and the second on whole processes."""
    count, images = session.options.video_frames, session.compact["data"]["train"]["hr"]
    source = session.kept("video.mp4", (count, images), partial(_film, Path(images), count))
    weights, rounds = session.weights, range(session.options.rounds)
    keep_freed_memory()  # as the command does
    brief = session.kept("video.mp4", (2, images), partial(_film, Path(images), 2))
    _parts(weights, brief, session.folder())  # which does the imports
    ours, networks, encodings = zip(*(_parts(weights, source, session.folder()) for _ in rounds), strict=True)
    both = [network + encoding for network, encoding in zip(networks, encodings, strict=True)]
    session.row(
        f"Seconds to upscale {count} frames of {WIDTH}x{HEIGHT} x4, imports aside",
        spread(ours, 1),
        f"The network {spread(networks, 1)}, and FFmpeg's encoding {spread(encodings, 1)}",
        f"{ratio(ours, both):.2f} times as long",
    )

    def seconds_of(*program):
        return run([sys.executable, "-m", *program, weights, source, "out.mp4"], session.folder()).seconds

    pairs = [(seconds_of("raysr", "upscale"), seconds_of("benchmarks.speed.plain_video")) for _ in rounds]
    ours, theirs = zip(*pairs, strict=True)
    other, verdict = f"Plain script {spread(theirs, 1)}", f"{ratio(theirs, ours):.2f}x"
    session.row("The same as a whole process", spread(ours, 1), other, verdict)


def _film(images, count, file):
    """A pan with a zoom over a mosaic of the images. No frame repeats."""
    mosaic, files = Image.new("RGB", (1920, 960)), itertools.cycle(sorted(images.iterdir()))
    for corner in itertools.product(range(0, 1920, 320), range(0, 960, 320)):
        mosaic.paste(Image.open(next(files)).crop((0, 0, 320, 320)), corner)
    with av.open(str(file), "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "20"}, width=WIDTH, height=HEIGHT)
        for index in range(count):
            place = abs((index + 200) % 400 - 200)
            left, top, zoom = 2.3 * place, 0.7 * place, 1.2 + place / 400
            box = left, top, left + zoom * WIDTH, top + zoom * HEIGHT
            container.mux(stream.encode(av.VideoFrame.from_image(mosaic.resize((WIDTH, HEIGHT), box=box))))
        container.mux(stream.encode())


def _parts(weights, source, folder):
    began = time.perf_counter()
    raysr.upscale(weights, source, folder / "out.mp4")
    ours = time.perf_counter() - began
    network, frames = _network_alone(weights, source)
    return ours, network, _encoding_alone(frames, folder / "alone.mp4")


@torch.inference_mode()
def _network_alone(weights, source):
    """The seconds for whole frames in `channels_last`, and the outputs as the encoder takes them."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network, seconds, outputs = raysr.load_model(weights, device=device), 0, []
    with av.open(str(source)) as container:
        for frame in container.decode(video=0):
            image = torch.from_numpy(frame.to_ndarray(format="rgb24")).to(device)
            image = (image[None].permute(0, 3, 1, 2) / 255).contiguous(memory_format=torch.channels_last)
            began = time.perf_counter()
            output = network(image)
            output[0, 0, 0, 0].item()  # a GPU has then finished
            seconds += time.perf_counter() - began
            levels = output[0].clamp_(0, 1).mul_(255).round_().byte().permute(1, 2, 0).contiguous().cpu()
            outputs.append(av.VideoFrame.from_ndarray(levels.numpy()).reformat(format="yuv420p"))
    return seconds, outputs


def _encoding_alone(frames, file):
    """With the settings that raysr gives the encoder."""
    began = time.perf_counter()
    with av.open(str(file), "w") as container:
        size = {"width": frames[0].width, "height": frames[0].height}
        stream = container.add_stream("libx264", 25, ENCODER, **size)
        stream.thread_type, stream.max_b_frames = "AUTO", 0
        for frame in [*frames, None]:
            container.mux(stream.encode(frame))
    return time.perf_counter() - began
