"""A saved `burst` model: scoring it, and turning recorded frames into a picture."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from raysr.config.fields import Count, Natural, Section, resolve_location
from raysr.config.reader import Document
from raysr.config.validation import validate
from raysr.errors import InputError
from raysr.networks.tiling import PROBE_SIDE, Enlargement, Render
from raysr.styles.burst.config import BurstGeneratorConfig, ValSet
from raysr.styles.burst.data.camera import Camera, auto_exposure, to_srgb
from raysr.styles.burst.data.layouts import BurstLayout, BurstSR, SyntheticBurst, find_layout
from raysr.styles.burst.data.raw_files import RawBurst, raw_files_in
from raysr.styles.burst.data.synthesis import Synthesis, SynthesisConfig
from raysr.styles.burst.validator import BurstValidatorFactory, restore
from raysr.training.interface.components import Components
from raysr.training.interface.saved_model import EvalSet, FolderUpscaler, Overrides, TensorSignature
from raysr.training.interface.validator import Validator

log = logging.getLogger(__name__)

_BORDER = "scoring.boundary_ignore"


class _LooseBursts(SyntheticBurst):
    """Folders of SyntheticBurst's frames, wherever they lie."""

    def folder(self, name: str) -> Path:
        return self.root / name

    def truth_file(self, name: str) -> Path:
        return self.root.parent / "gt" / name / "im_rgb.png"


class BurstValues(BaseModel):
    """What the card of a `burst` model holds."""

    network: dict[str, Any]
    scale: int
    frames: int
    synthesis: SynthesisConfig = SynthesisConfig()


class _ScoringKeys(Section):
    set: ValSet
    frames: Count
    boundary_ignore: Natural


class BurstModel(FolderUpscaler):
    """Maps packed frames `[B, N, 4, h, w]` to linear RGB. It can upscale and be scored."""

    flags: ClassVar[Mapping[str, str | None]] = {
        **dict.fromkeys(("hr", "lr", "channel")),
        **{"scale": "scale", "border": _BORDER, "frames": "data.frames"},
    }

    @cached_property
    def saved(self) -> BurstValues:
        return self.values_as(BurstValues)

    @property
    def scale(self) -> int:
        return self.saved.scale

    def build(self) -> nn.Module:
        network: nn.Module = BurstGeneratorConfig.model_validate(self.saved.network).build()
        return network

    def signature(self) -> tuple[list[TensorSignature], TensorSignature]:
        return [TensorSignature("burst", (-1, -1, 4, -1, -1))], TensorSignature("image", (-1, 3, -1, -1))

    def example_inputs(self, count: int) -> list[Tensor]:
        return [torch.rand(count, self.saved.frames, 4, PROBE_SIDE, PROBE_SIDE)]

    def scored_with(self) -> dict[str, Any]:
        return {_BORDER: self.protocol["boundary_ignore"]}

    @classmethod
    def validators(
        cls, models: Sequence["BurstModel"], given: EvalSet, overrides: Overrides
    ) -> list[Validator]:
        keys = cls.shared_keys(models, overrides, must_agree=[_BORDER])
        if "lr" in given.flags:
            raise InputError(
                "a burst model takes no --lr. Give --hr a folder of photographs to make bursts from, "
                "or one of recorded bursts with their ground truth."
            )
        if given.flags.get("channel", "rgb") != "rgb":
            raise InputError("a burst model is scored on linear RGB, which has no Y. Leave out --channel.")
        if (section := given.section) is None:
            folder = resolve_location(given.flags["hr"])
            section = {"bursts" if find_layout(folder) else "hr": folder}
        return [model._validator(section, keys) for model in models]

    def _validator(self, section: Mapping[str, Any], shared: Overrides) -> Validator:
        """Bursts are made as in its own training, unless the frames are overridden."""
        trained = self.saved.frames
        values = {
            "set": section,
            "frames": shared.get("data.frames", trained),
            "boundary_ignore": shared[_BORDER],
        }
        keys = validate(_ScoringKeys, Document(values, {(): "the overrides"}))
        if self.saved.network.get("frames", keys.frames) != keys.frames:
            raise InputError(f"this network was built for {trained} frames. Leave out --frames.")
        synthesis = Synthesis(self.saved.synthesis, keys.frames, self.scale)
        factory = BurstValidatorFactory(synthesis, keys.boundary_ignore)
        try:
            validator = factory.create("", Components.for_scoring(self.device), factory.open(keys.set, ""))
        except InputError as error:
            raise InputError(error.message) from None  # its key is one of an experiment file's
        validator.protocol["frames"] = keys.frames
        return validator

    def find_inputs(self, root: Path) -> dict[Path, list[Path]]:
        if not root.is_dir():
            raise InputError(f"a burst model takes a folder of frames, which {root} is not")
        firsts = (*root.rglob("im_raw_*.png"), *root.rglob("samsung_[0-9]*"))
        found = {folder: list(folder.rglob("im_r*.png")) for folder in {first.parent for first in firsts}}
        found |= {folder: files for folder in root.glob("**/") if (files := raw_files_in(folder))}
        visible = [
            one for one in found if not any(part.startswith(".") for part in one.relative_to(root).parts)
        ]
        if not visible:
            raise InputError(
                f"there is no burst in {root} or below it. A burst model takes a folder of a camera's RAW "
                "files, or one with im_raw_00.png, im_raw_01.png and so on, or with samsung_00/, samsung_01/ "
                "and so on."
            )
        return {folder: found[folder] for folder in sorted(visible)}

    def enlargement(self, folder: Path) -> Enlargement:
        """As 16-bit sRGB, from as many frames as the network was trained with."""
        if files := raw_files_in(folder):
            raw = RawBurst(files[: self._frames_used(len(files))])
            return self._picture(raw.size, raw.part, _raw_camera(raw), raw.flips)
        layout = BurstSR(folder.parent) if any(folder.glob("samsung_*")) else _LooseBursts(folder.parent)
        count = layout.frame_count(folder.name)
        if count < self.saved.network.get("frames", 1):
            raise InputError(f"{layout.frame_file(folder.name, count)} is missing")
        burst = layout.read_frames(folder.name, range(self._frames_used(count)))
        size, camera = (burst.shape[-2], burst.shape[-1]), _camera(layout, folder.name, burst[0])
        return self._picture(size, lambda rows, columns: burst[..., rows, columns], camera)

    def _frames_used(self, count: int) -> int:
        trained = self.saved.frames
        if count < self.saved.network.get("frames", 1):
            raise InputError(f"this network was built for {trained} frames, and the burst has {count}")
        used: int = min(count, trained)
        if count != trained:
            log.warning(f"The model was trained on {trained} frames, and gets {used} of a burst's {count}.")
        return used

    def _picture(
        self, size: tuple[int, int], part: Render, camera: Camera, flips: Sequence[int] = ()
    ) -> Enlargement:
        """`part` gives packed frames, mirrored along the axes `flips`."""
        scale = self.scale

        def render(rows: slice, columns: slice) -> Tensor:
            linear = restore(self.module, part(rows, columns)[None].to(self.device), scale)[0].float()
            for axis in flips:
                # Sample i lands on pixel `scale` * i, which is the other end of its cell once it is mirrored.
                places = torch.arange(linear.shape[axis] - 1, -1, -1, device=self.device) - (scale - 1)
                linear = linear.index_select(axis, places.clamp(min=0))
            return to_srgb(linear, camera)

        return Enlargement(size, 2 * scale, 3, np.dtype(np.uint16), render)


def _raw_camera(raw: RawBurst) -> Camera:
    if raw.rgb2cam is None:
        log.warning("The camera's colour matrix is not known, so the colours will be pale.")
    gains = raw.white_balance
    if gains is None:
        log.warning("The files hold no white balance, so each picture is balanced to a grey average.")
        means = raw.thumbnails[0, [0, 1, 3]].mean(dim=(1, 2)).clamp(min=1e-6)
        gains = means[1] / means
    # With a gain below 1, what saturated the sensor would not be white.
    return Camera(torch.eye(3) if raw.rgb2cam is None else raw.rgb2cam, gains / gains.min())


def _camera(layout: BurstLayout, name: str, frame: Tensor) -> Camera:
    if isinstance(layout, SyntheticBurst) and layout.truth_file(name).with_name("meta_info.pkl").is_file():
        return layout.camera(name)
    log.warning("The camera's colours are not known, so each picture is balanced to a grey average.")
    colours = frame[[0, 1, 3]]
    return auto_exposure(colours, 1 / colours.mean(dim=(1, 2)).clamp(min=1e-6))
