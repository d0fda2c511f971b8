"""What `raysr upscale` does with a burst model: recorded frames, without a ground truth, to a picture."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from raysr.errors import InputError
from raysr.networks.tiling import Enlargement
from raysr.styles.burst.data.camera import Camera, exposing, to_srgb
from raysr.styles.burst.data.layouts import BurstSR, Layout, SyntheticBurst
from raysr.styles.burst.scorer import restore

log = logging.getLogger(__name__)


class _LooseBursts(SyntheticBurst):
    """Folders of SyntheticBurst's frames, wherever they lie."""

    def folder(self, name: str) -> Path:
        return self.root / name

    def truth_file(self, name: str) -> Path:
        return self.root.parent / "gt" / name / "im_rgb.png"


def find_bursts(root: Path) -> list[Path]:
    """The folder itself if it holds one burst, else every burst's folder below it."""
    if not root.is_dir():
        raise InputError(f"a burst model takes a folder of frames, which {root} is not")
    firsts = (*root.rglob("im_raw_*.png"), *root.rglob("samsung_[0-9]*"))
    folders = {first.parent for first in firsts}
    visible = [
        one for one in folders if not any(part.startswith(".") for part in one.relative_to(root).parts)
    ]
    if not visible:
        raise InputError(
            f"there is no burst in {root} or below it. A burst model takes a folder with im_raw_00.png, "
            "im_raw_01.png and so on, or with samsung_00/, samsung_01/ and so on."
        )
    return sorted(visible)


def enlarging_burst(
    folder: Path, network: nn.Module, description: dict[str, Any], device: torch.device
) -> Enlargement:
    """As 16-bit sRGB, from as many frames as the network was trained with."""
    layout = BurstSR(folder.parent) if any(folder.glob("samsung_*")) else _LooseBursts(folder.parent)
    count, trained = layout.frame_count(folder.name), description["frames"]
    if count < description["network"].get("frames", 1):
        raise InputError(f"{layout.frame_file(folder.name, count)} is missing")
    if count != trained:
        log.warning(
            f"The model was trained on {trained} frames, and gets {min(count, trained)} of a burst's {count}."
        )
    burst = layout.read_frames(folder.name, range(min(count, trained)))
    camera, scale = _camera(layout, folder.name, burst[0]), description["scale"]

    def render(rows: slice, columns: slice) -> Tensor:
        return to_srgb(restore(network, burst[None, ..., rows, columns].to(device), scale)[0].float(), camera)

    return Enlargement((burst.shape[-2], burst.shape[-1]), 2 * scale, 3, np.dtype(np.uint16), render)


def _camera(layout: Layout, name: str, frame: Tensor) -> Camera:
    if isinstance(layout, SyntheticBurst) and layout.truth_file(name).with_name("meta_info.pkl").is_file():
        return layout.camera(name)
    log.warning("The camera's colours are not known, so each picture is balanced to a grey average.")
    colours = frame[[0, 1, 3]]
    return exposing(colours, 1 / colours.mean(dim=(1, 2)).clamp(min=1e-6))
