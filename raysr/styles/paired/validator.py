"""Scoring an upscaler on LR/HR pairs."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raysr.data.images.codec import encode_png
from raysr.data.images.resize import resize_bicubic
from raysr.data.imageset import ImageSet
from raysr.data.levels import WHITE, as_float
from raysr.data.pairs.interface import Input, Pair, ValidationKind, ValidationSet
from raysr.data.seeding import random_state_restored, seeded
from raysr.errors import InputError, some_of, under_key
from raysr.metrics.catalog import IMAGE_METRICS, Metric, Scorer
from raysr.metrics.fidelity import Protocol, psnr, psnr_and_ssim
from raysr.networks.tiling import Network
from raysr.styles.paired.data import FurtherInput
from raysr.system.heartbeat import beat
from raysr.training.interface.components import Components
from raysr.training.interface.validator import ImageValidator

log = logging.getLogger(__name__)

_PICTURED_SIDE = 192
_PICTURE_CONTEXT = 16
# The output pixels of a batch. A CPU gains only while a layer's features fit its cache.
_BATCH_PIXELS = {"cpu": 2**17, "cuda": 2**22}
_SMALLEST_BATCH = 6  # each costs two further images, for its probe
_SAME_OUTPUT = 1e-5


class PairValidator(ImageValidator[Pair | Input]):
    """Scores the enlarged LR image, against HR where the set has it. The baseline is bicubic."""

    captions = ("LR", "bicubic", "output", "HR")

    def __init__(
        self,
        name: str,
        components: Components,
        pairs: ValidationSet,
        scorers: Mapping[Metric, Scorer],
        protocol: Protocol,
        scale: int,
        further: Sequence[FurtherInput] = (),
    ) -> None:
        self.further = further
        """What the network is called with after the LR image."""
        self.has_reference = pairs.has_reference
        super().__init__(name, components, pairs, scorers if self.has_reference else {})
        self.pairs = pairs
        self.scale = scale
        self._rules, self.protocol = protocol, protocol.as_facts()
        self.metric_protocol = protocol.model_dump(exclude_none=True)
        self.opened, self.fingerprint = pairs, pairs.fingerprint

    @cached_property
    def left_out(self) -> list[str]:
        """The flat images, which bicubic gets exactly right. Their PSNR would outweigh all the others'."""
        pairs = self.pairs
        if not pairs.has_reference:
            return []
        with (
            seeded(torch.device("cpu"), "flat images"),
            under_key(self.key),
        ):  # a user's dataset may be random
            candidates = (pairs[i] for i in range(len(pairs)) if _has_flat_middle(pairs.hr_pixels(i)))
            flat = [
                pair.name
                for pair in candidates
                if psnr(self.output(None, pair), pair.further["hr"], self._rules) == math.inf
            ]
        if not 0 < len(flat) < len(self.pairs):
            return []
        files = [pairs.file_names.get(name, name) for name in flat]
        log.warning(
            f"Bicubic reproduces {len(flat):,} flat image(s){self.place} exactly: {some_of(files)}. "
            "Their PSNR is infinite, so they are left out of every mean."
        )
        return flat

    @cached_property
    def output_sizes(self) -> list[tuple[int, int]]:
        images = next(iter(self.pairs.file_sets), None)
        if self.pairs.runs_user_code or not isinstance(images, ImageSet):
            return []
        factor = 1 if self.has_reference else self.scale
        return [(height * factor, width * factor) for height, width in images.sizes.tolist()]

    def fits_a_batch(self, size: tuple[int, int]) -> int:
        pixels = 0 if self.further else _BATCH_PIXELS.get(self.components.device.type, 0)
        count = pixels // math.prod(size)
        return count if count >= _SMALLEST_BATCH else 1

    @property
    def baseline_key(self) -> str | None:
        # A user's code or pyiqa can change without a trace, so their scores are never cached.
        if self.pairs.runs_user_code or not all(each.is_reproducible for each in self.added):
            return None
        metrics = [each.name for each in self.scorers], [each.facts()["fingerprint"] for each in self.added]
        return repr((self.fingerprint, list(self.pairs.file_names), self.protocol, self.scale, metrics))

    def load(self, index: int) -> Pair | Input:
        return self.pairs[index]

    def output(self, network: Network | None, sample: Pair | Input) -> Tensor:
        if network is None:
            return self.interpolate(partial(resize_bicubic, factor=self.scale), sample.lr, self.scale)
        if self.further:  # whole, since nothing says how the other inputs would be cut into tiles
            inputs = [sample.lr, *(self._further_input(each, sample) for each in self.further)]
            called: Callable[..., Tensor] = network
            return called(*(tensor[None].to(self.components.device) for tensor in inputs))[0]
        return self.run(network, sample.lr, self.scale)

    def outputs(self, network: Network, samples: Sequence[Pair | Input]) -> Iterable[Tensor]:
        """From one pass, if a probe gets there what it gets alone. A network may mix a batch.

        The probe comes last and is a blend, so neither the first place nor an extreme of the batch is its.
        """
        is_batch = len(samples) >= _SMALLEST_BATCH and len({sample.lr.shape for sample in samples}) == 1
        if is_batch and self._tile is None:
            probe = torch.stack([sample.lr for sample in samples]).mean(0).lerp(samples[0].lr, 0.5)
            batch = torch.stack([*(sample.lr for sample in samples), probe]).to(self.components.device)
            with (
                random_state_restored(batch.device),  # a network that draws noise keeps its draws
                suppress(Exception),  # it has no memory or no code for batches. Single images tell any fault
            ):
                alone = self.run(network, probe, self.scale).clone()
                together = network(batch).float()
                is_whole = together.shape == (len(batch), *alone.shape)
                if is_whole and torch.allclose(together[-1], alone, rtol=0, atol=_SAME_OUTPUT):
                    return together[:-1].unbind()
        return super().outputs(network, samples)

    def _further_input(self, wanted: FurtherInput, sample: Pair | Input) -> Tensor:
        held = sample.further
        if wanted.source not in held:
            advice = (
                "Give it `hr`." if wanted.source == "hr" else "Use a dataset (`type`) whose items have it."
            )
            raise InputError(
                f"the model reads '{wanted.name}', which this set lacks. {advice}", self.key or None
            )
        given = held[wanted.name if wanted.name in held else wanted.source]
        return as_float(given) if given.dtype in WHITE and wanted.dtype == "float32" else given

    def encode(self, output: Tensor, sample: Pair | Input) -> dict[str, bytes]:
        return {".png": encode_png(output.cpu())}

    def panels(self, network: Network, sample: Pair | Input) -> list[Tensor]:
        side = _PICTURED_SIDE // self.scale
        whole = [sample.lr, sample.hr] if isinstance(sample, Pair) else [sample.lr]
        crop = partial(_middle, lr_size=sample.lr.shape[-2:], side=side + 2 * _PICTURE_CONTEXT)
        lr, *hr = crop(whole)
        if self.further:
            (output,) = crop([self.output(network, sample)])
        else:
            output = network(lr[None].to(self.components.device))[0]
        panels = [
            functional.interpolate(lr[None], scale_factor=self.scale)[0],
            resize_bicubic(lr, self.scale),
            output.cpu(),
            *hr,
        ]
        return _middle(panels, lr.shape[-2:], side)


@dataclass
class PairValidatorFactory:
    protocol: Protocol
    """With its border for the scale."""
    scale: int
    channels: int
    further: Sequence[FurtherInput] = ()

    def open(self, section: ValidationKind, key: str, *, any_size: bool = False) -> ValidationSet:
        min_size = 1 if any_size else self.protocol.smallest_side
        with under_key(key):
            return section.open(scale=self.scale, channels=self.channels, min_size=min_size)

    def create(self, name: str, components: Components, pairs: ValidationSet) -> PairValidator:
        scorers = dict.fromkeys(IMAGE_METRICS, partial(psnr_and_ssim, protocol=self.protocol))
        return PairValidator(name, components, pairs, scorers, self.protocol, self.scale, self.further)


def _has_flat_middle(pixels: np.ndarray) -> bool:
    """A test that reads a few pixels, and spares nearly every image the full one."""
    beat()
    row, column = (side // 2 for side in pixels.shape[:2])
    return bool((pixels[row - 4 : row + 4, column - 4 : column + 4] == pixels[row, column]).all())


def _middle(images: Sequence[Tensor], lr_size: Sequence[int], side: int) -> list[Tensor]:
    """The same central square, of `side` LR pixels, from images at any multiple of the LR size."""
    top, left = (max(0, (length - side) // 2) for length in lr_size)
    factors = (image.shape[-1] // lr_size[-1] for image in images)
    return [
        image[..., top * factor : (top + side) * factor, left * factor : (left + side) * factor]
        for image, factor in zip(images, factors, strict=True)
    ]
