"""Every offered generator at a tiny size, and files of them as raysr and other programs write them."""

import torch
from torch.nn import functional

from raysr.networks.catalog import GeneratorConfig
from raysr.records.card import ModelCard
from raysr.weights.files import encode_weights

_SWIN = {"embed_dim": 8, "depths": [2], "num_heads": [2], "drop_path_rate": 0}
_HAT = _SWIN | {"window_size": 8, "compress_ratio": 2, "squeeze_factor": 4, "num_feat": 4}
# The third block is the first whose windows are shifted.
_DAT = {"embed_dim": 32, "depth": [3], "num_heads": [2], "split_size": [4, 8], "drop_path_rate": 0}
PUBLISHED = {
    "swinir": _SWIN,
    "swinir_s": _SWIN | {"use_checkpoint": True},
    "swinir_l": _SWIN,
    "hat": _HAT,
    "hat_s": _HAT | {"use_checkpoint": True},
    "hat_l": _HAT,
    "dat": _DAT,
    "dat_s": _DAT | {"use_chk": True},
    "dat_light": _DAT,
    "rcan": {"n_feats": 4, "n_resgroups": 2, "n_resblocks": 3, "reduction": 2},
    "span": {"feature_channels": 4},
    "realplksr": {"dim": 8, "n_blocks": 1, "kernel_size": 5},
    "safmn": {"dim": 8, "n_blocks": 1},
    "safmn_l": {"dim": 8, "n_blocks": 2},
    "omnisr": {"num_feat": 8, "res_num": 1},
    "spandrel": {
        "architecture": "PLKSR.PLKSR",
        "arguments": {"dim": 8, "n_blocks": 1, "upscaling_factor": 2, "kernel_size": 5},
    },
}
# One name of each further family. A bare weights file of these loads as `type: spandrel`.
_GRL = {"embed_dim": 8, "depths": [2], "num_heads_window": [2], "num_heads_stripe": [2], "drop_path_rate": 0}
FURTHER = {
    "atd": {"embed_dim": 8, "depths": [2], "num_heads": [2], "num_tokens": 4, "reducted_dim": 2},
    "craft": {"embed_dim": 32, "depths": [1], "num_heads": [2]},
    "dctlsa": {"nf": 20},
    "ditn_real": {"dim": 8, "ITL_blocks": 1, "SAL_blocks": 1},
    "drct": _SWIN | {"depths": [6], "gc": 4, "use_checkpoint": True},
    "esrgan_lite": {"num_filters": 8, "num_blocks": 1, "use_pixel_unshuffle": False},
    "fdat_tiny": {"embed_dim": 24, "num_groups": 1, "depth_per_group": 1, "mid_dim": 8, "drop_path_rate": 0},
    "grl_t": _GRL,
    "moesr2": {"dim": 8, "n_blocks": 1, "n_block": 1},
    "mosr_t": {"dim": 8, "n_block": 1},
    "plksr_tiny": {"dim": 8, "n_blocks": 1, "kernel_size": 5},
    "realcugan": {"pro": True},
    "rgt_s": {"embed_dim": 32, "depth": [2], "num_heads": [2], "split_size": [4, 8], "drop_path_rate": 0},
    "seemore_t": {"embedding_dim": 8, "num_layers": 1},
    "swin2sr_s": _SWIN,
    "ultracompact": {"num_feat": 8, "num_conv": 2, "init": "basicsr"},
}
FAMILIES = ("swinir", "hat", "dat", "rcan", "span", "realplksr", "safmn", "omnisr")
SMALL = (
    PUBLISHED
    | FURTHER
    | {
        "compact": {"num_feat": 8, "num_conv": 2, "init": "basicsr"},
        "rrdbnet": {"num_feat": 8, "num_block": 1},
        "edsr": {"num_feat": 4, "num_block": 1},
        "msrresnet": {"num_feat": 4, "num_block": 1},
    }
)


def supplied(scale=2, channels=3):
    return {"scale": scale, "upscale": scale, "num_in_ch": channels, "num_out_ch": channels}


def small_network(name, scale=2, channels=3, **changes):
    """In eval mode, with the description that a run would save beside it."""
    torch.manual_seed(0)
    section = GeneratorConfig(type=name, **SMALL[name] | changes)
    network = section.create(**supplied(scale, channels)).eval().requires_grad_(False)
    for key, parameter in network.named_parameters():
        if key.endswith(("qkv.weight", "proj.weight")):  # they start so small that attention would not show
            parameter.normal_(std=0.3)
    described = section.describe(**supplied(scale, channels))
    return network, {"style": "sr", "network": described, "scale": scale, "channels": channels}


def save_small(file, name, scale=2, channels=3, facts=None, **changes):
    network, description = small_network(name, scale, channels, **changes)
    file.write_bytes(encode_weights(network.state_dict(), ModelCard(**description | {"facts": facts or {}})))
    return network


def smooth_image(height, width, channels=3, seed=0):
    random = torch.Generator().manual_seed(seed)
    coarse = torch.rand(1, channels, 5, 5, generator=random)
    smooth = functional.interpolate(coarse, (height, width), mode="bilinear")
    return smooth.lerp(torch.rand(smooth.shape, generator=random), 0.1)


class OddPairs:
    """LR images of 19 by 21 pixels, which no window or stride divides."""

    def __init__(self, count: int = 8):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        hr = smooth_image(38, 42, seed=index)
        return {"lr": functional.avg_pool2d(hr, 2)[0], "hr": hr[0]}
