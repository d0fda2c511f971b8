"""Scoring an upscaler on LR/HR pairs."""

from collections.abc import Mapping, Sequence

from torch import Tensor
from torch.nn import functional

from raysr.data.images.codec import encode_png
from raysr.data.images.resize import resize_bicubic
from raysr.data.pairs.datasets import Pair, ValPairs
from raysr.metrics.cache import read_baseline, write_baseline
from raysr.metrics.catalog import Metric, Scorer
from raysr.metrics.fidelity import Protocol
from raysr.networks.tiling import Network
from raysr.styles.common import fingerprint
from raysr.styles.paired.data import DatasetPairs
from raysr.training.components import Components
from raysr.training.reports import Scores
from raysr.training.validator import ImageValidator

_PICTURED_SIDE = 192
_PICTURE_CONTEXT = 16


class PairValidator(ImageValidator[Pair]):
    """Compares the enlarged LR image with HR. The baseline is bicubic."""

    captions = ("LR", "bicubic", "output", "HR")

    def __init__(
        self,
        name: str,
        components: Components,
        pairs: ValPairs | DatasetPairs,
        scorers: Mapping[Metric, Scorer],
        protocol: Protocol,
        scale: int,
    ) -> None:
        super().__init__(name, components, pairs, scorers)
        self.pairs = pairs
        self.scale = scale
        self.protocol = protocol.as_facts()
        self.fingerprint = fingerprint("".join([*pairs.digests, *pairs.lr_digests]))

    def load(self, index: int) -> Pair:
        return self.pairs[index]

    def output(self, network: Network | None, sample: Pair) -> Tensor:
        if network is None:
            return resize_bicubic(sample.lr.to(self.components.device), self.scale)
        return self.run(network, sample.lr, self.scale)

    def encode(self, output: Tensor, sample: Pair) -> dict[str, bytes]:
        return {".png": encode_png(output.cpu())}

    def baseline(self) -> Scores:
        # A user's dataset or a backbone can change without a trace, so their scores are never cached.
        fixed = isinstance(self.pairs, ValPairs) and all(each.section == "scoring" for each in self.scorers)
        cached = fixed and self.components.world.is_chief
        key = repr((self.fingerprint, self.protocol, self.scale, [metric.name for metric in self.scorers]))
        scores = self.components.world.from_chief(read_baseline(key) if cached else None)
        if scores is None:
            scores = super().baseline()
            if cached:
                write_baseline(key, scores)
        return scores

    def panels(self, network: Network, sample: Pair) -> list[Tensor]:
        side = _PICTURED_SIDE // self.scale
        lr, hr = _middle([sample.lr, sample.hr], sample.lr.shape[-2:], side + 2 * _PICTURE_CONTEXT)
        panels = [
            functional.interpolate(lr[None], scale_factor=self.scale)[0],
            resize_bicubic(lr, self.scale),
            network(lr[None].to(self.components.device))[0].cpu(),
            hr,
        ]
        return _middle(panels, lr.shape[-2:], side)


def _middle(images: Sequence[Tensor], lr_size: Sequence[int], side: int) -> list[Tensor]:
    """The same central square, of `side` LR pixels, from images at any multiple of the LR size."""
    top, left = (max(0, (length - side) // 2) for length in lr_size)
    factors = (image.shape[-1] // lr_size[-1] for image in images)
    return [
        image[..., top * factor : (top + side) * factor, left * factor : (left + side) * factor]
        for image, factor in zip(images, factors, strict=True)
    ]
