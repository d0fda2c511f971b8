"""Running an upscaler in half precision on a GPU, where that hardly changes an 8-bit picture."""

import torch
from torch import Tensor

from raysr.data.seeding import seeded
from raysr.models.reference import photo_like
from raysr.networks.resemblance import probe_image
from raysr.networks.tiling import Network

_PROBE_SIDE = 64
_TOLERANCE = 0.5 / 255  # half of the one level that is promised, since a probe is only a sample


class HalfPrecision:
    """The network under fp16 autocast. Once that overflows, it stays in fp32."""

    def __init__(self, network: Network) -> None:
        self._network, self._overflowed = network, False

    def __call__(self, images: Tensor) -> Tensor:
        if not self._overflowed:
            with torch.autocast(images.device.type, torch.float16):
                output = self._network(images.clone()).float()  # a network may change its input
            if output.sum().isfinite():
                return output
            self._overflowed = True
        return self._network(images)


@torch.no_grad()
def half_if_close(network: Network, channels: int, device: torch.device) -> Network:
    """The network in half precision if it passes the probe, and else as it is.

    The probe is fixed, so that every worker of a cluster chooses alike. It has flat areas, grain, and the
    black and white edges of print.
    """
    discs = probe_image(channels, _PROBE_SIDE)
    grain = photo_like(channels, (1, _PROBE_SIDE, _PROBE_SIDE))
    probe = torch.cat((discs, grain, (discs > 0.5).float())).to(device)
    half = HalfPrecision(network)

    def shown(function: Network) -> Tensor:
        with seeded(device, "half precision"):  # for a network that draws noise
            return function(probe.clone()).float().clamp(0, 1)

    try:
        difference = (shown(half) - shown(network)).abs().max()
    except RuntimeError:  # an operation lacks fp16. Any other fault shows again in fp32
        return network
    return half if difference <= _TOLERANCE else network
