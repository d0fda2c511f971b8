"""The table of published networks: each name, its family in spandrel, and its size."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from torch import nn

from raysr.networks.generators import families
from raysr.networks.generators.compact import Compact
from raysr.networks.generators.families import SIX_SIXES, SMALLEST_SIDE, family

Factory = Callable[..., nn.Module]

_Upsampler = Literal["pixelshuffle", "pixelshuffledirect", "nearest+conv"]
_TRANSFORMER: dict[str, Any] = {"img_size": 64, "mlp_ratio": 2.0, "img_range": 1.0, "qkv_bias": True}
_DROPOUT: dict[str, Any] = {"drop_rate": 0.0, "attn_drop_rate": 0.0, "drop_path_rate": 0.1}
_SMALL_SWIN = {"embed_dim": 60, "depths": (6,) * 4, "num_heads": (6,) * 4, "upsampler": "pixelshuffledirect"}
_LARGE_SWIN = {
    "embed_dim": 240,
    "depths": (6,) * 9,
    "num_heads": (8,) * 9,
    "upsampler": "nearest+conv",
    "resi_connection": "3conv",
}
_SMALL_GRL = {
    "depths": (4,) * 4,
    "num_heads_window": (2,) * 4,
    "num_heads_stripe": (2,) * 4,
    "local_connection": False,
}
_TINY_PLKSR = {"n_blocks": 12, "kernel_size": 13, "use_ea": False}

_atd = family(
    "ATD.ATD",
    "The adaptive token dictionary (Zhang et al. 2024).",
    ("upscale", "in_chans"),
    minimum=8,
    recompute="use_checkpoint",
    embed_dim=210,
    depths=SIX_SIXES,
    num_heads=SIX_SIXES,
    window_size=16,
    category_size=256,
    num_tokens=128,
    reducted_dim=20,
    convffn_kernel_size=5,
    upsampler=_Upsampler,
    resi_connection=Literal["1conv", "3conv"],
    norm=True,
    **_TRANSFORMER,
)
_craft = family(
    "CRAFT.CRAFT",
    "The cross-refinement adaptive feature modulation transformer (Li et al. 2023).",
    ("upscale", "in_chans"),
    minimum=SMALLEST_SIDE,
    multiple_of="window_size",
    embed_dim=48,
    depths=(2,) * 4,
    num_heads=(6,) * 4,
    window_size=16,
    split_size_0=4,
    split_size_1=16,
    mlp_ratio=2.0,
    img_range=1.0,
    qkv_bias=True,
    resi_connection=Literal["1conv", "identity"],
)
_dctlsa = family(
    "DCTLSA.DCTLSA",
    "A densely connected transformer with linear self-attention (Zeng et al. 2023).",
    ("upscale", "in_nc", "out_nc"),
    minimum=SMALLEST_SIDE,
    nf=55,
    num_head=5,
)
_ditn = family(
    "DITN.DITN",
    "The deployment-friendly inner-patch transformer (Liu et al. 2023).",
    ("upscale", "inp_channels"),
    multiple_of="patch_size",
    dim=60,
    ITL_blocks=4,
    SAL_blocks=4,
    UFONE_blocks=1,
    ffn_expansion_factor=2.0,
    bias=False,
    LayerNorm_type=Literal["WithBias", "BiasFree"],
    patch_size=8,
)
_drct = family(
    "DRCT.DRCT",
    "The dense-residual-connected transformer (Hsu et al. 2024).",
    ("upscale", "in_chans"),
    multiple_of="window_size",
    recompute="use_checkpoint",
    embed_dim=180,
    depths=SIX_SIXES,
    num_heads=SIX_SIXES,
    window_size=16,
    gc=32,
    upsampler=Literal["pixelshuffle"],
    resi_connection=Literal["1conv", "identity"],
    **_TRANSFORMER,
    **_DROPOUT,
)
_fdat = family(
    "FDAT.FDAT",
    "FDAT, a faster relative of `dat`.",
    ("scale", "num_in_ch", "num_out_ch"),
    embed_dim=120,
    num_groups=4,
    depth_per_group=3,
    num_heads=4,
    window_size=8,
    ffn_expansion_ratio=2.0,
    aim_reduction_ratio=8,
    drop_path_rate=0.1,
    mid_dim=64,
    upsampler_type=Literal["transpose+conv", _Upsampler, "dysample", "lda", "pa_up"],
    unshuffle_mod=False,
)
_grl = family(
    "GRL.GRL",
    "GRL-B: attention at global, regional and local range (Li et al. 2023).",
    ("upscale", "in_channels", "out_channels"),
    embed_dim=180,
    depths=(4, 4, 8, 8, 8, 4, 4),
    num_heads_window=(3,) * 7,
    num_heads_stripe=(3,) * 7,
    window_size=32,
    stripe_size=(64, 64),
    stripe_shift=True,
    anchor_window_down_factor=4,
    local_connection=True,
    upsampler=_Upsampler,
    conv_type=Literal["1conv", "3conv", "1conv1x1", "linear"],
    **_TRANSFORMER,
    **_DROPOUT,
)
_moesr = family(
    "MoESR.MoESR",
    "MoESR, a larger relative of `mosr`.",
    ("scale", "in_ch", "out_ch"),
    minimum=2,
    dim=64,
    n_blocks=9,
    n_block=4,
    expansion_factor=2.65625,
    expansion_msg=1.5,
    upsampler=Literal["pixelshuffledirect", "pixelshuffle", "nearest+conv", "dysample"],
    upsample_dim=64,
)
_mosr = family(
    "MoSR.MoSR",
    "MoSR, a stack of gated convolutions.",
    ("upscale", "in_ch", "out_ch"),
    dim=64,
    n_block=24,
    kernel_size=7,
    expansion_ratio=1.5,
    conv_ratio=1.0,
    drop_path=0.0,
    upsampler=Literal["gps", "ps", "dys"],
)
_plksr = family(
    "PLKSR.PLKSR",
    "Partial large kernels (Lee et al. 2024).",
    ("upscaling_factor",),
    dim=64,
    n_blocks=28,
    kernel_size=17,
    split_ratio=0.25,
    ccm_type=Literal["DCCM", "CCM", "ICCM"],
    lk_type=Literal["PLK", "SparsePLK", "RectSparsePLK"],
    use_max_kernel=False,
    sparse_kernels=(5, 5, 5, 5),
    sparse_dilations=(1, 2, 3, 4),
    with_idt=False,
    use_ea=True,
)
_rgt = family(
    "RGT.RGT",
    "The recursive generalization transformer (Chen et al. 2024).",
    ("upscale", "in_chans"),
    minimum=SMALLEST_SIDE,
    recompute="use_chk",
    embed_dim=180,
    depth=(6,) * 8,
    num_heads=(6,) * 8,
    split_size=(8, 32),
    c_ratio=0.5,
    resi_connection=Literal["1conv", "3conv"],
    **_TRANSFORMER,
    **_DROPOUT,
)
_seemore = family(
    "SeemoRe.SeemoRe",
    "SeemoRe-T, a mixture of low-rank experts (Zamfir et al. 2024).",
    ("scale", "in_chans"),
    minimum=SMALLEST_SIDE,
    embedding_dim=36,
    num_layers=6,
    num_experts=3,
    topk=1,
    global_kernel_size=11,
    recursive=2,
    lr_space=Literal["exp", "linear", "double"],
    use_shuffle=True,
    img_range=1.0,
)
_swin2sr = family(
    "Swin2SR.Swin2SR",
    "Swin2SR (Conde et al. 2022), in its size for classical super-resolution.",
    ("upscale", "in_chans"),
    minimum=SMALLEST_SIDE,
    recompute="use_checkpoint",
    embed_dim=180,
    depths=SIX_SIXES,
    num_heads=SIX_SIXES,
    window_size=8,
    upsampler=_Upsampler,
    resi_connection=Literal["1conv", "3conv"],
    **_TRANSFORMER,
    **_DROPOUT,
)


def _size(factory: Factory, summary: str, **sizes: Any) -> Factory:
    variant = partial(factory, **sizes)
    variant.__doc__ = summary
    return variant


def _groups(count: int, depths: str = "depths") -> dict[str, tuple[int, ...]]:
    """So many groups of six blocks with six heads."""
    return {depths: (6,) * count, "num_heads": (6,) * count}


PUBLISHED: dict[str, Factory] = {
    "swinir": families.swinir,
    "swinir_s": _size(families.swinir, "SwinIR for lightweight super-resolution.", **_SMALL_SWIN),
    "swinir_m": _size(families.swinir, "`swinir` as trained on 48 pixels a side.", img_size=48),
    "swinir_l": _size(families.swinir, "The large SwinIR, for real-world images.", **_LARGE_SWIN),
    "swin2sr_s": _size(_swin2sr, "Swin2SR for lightweight super-resolution.", **_SMALL_SWIN),
    "swin2sr_m": _swin2sr,
    "swin2sr_l": _size(_swin2sr, "Swin2SR in the size of `swinir_l`.", **_LARGE_SWIN),
    "hat": families.hat,
    "hat_s": _size(families.hat, "HAT-S.", embed_dim=144, compress_ratio=24, squeeze_factor=24),
    "hat_m": _size(families.hat, "Another name for `hat`."),
    "hat_l": _size(families.hat, "HAT-L.", **_groups(12)),
    "dat": families.dat,
    "dat_2": _size(families.dat, "DAT-2.", expansion_factor=2.0),
    "dat_s": _size(families.dat, "DAT-S.", split_size=(8, 16), expansion_factor=2.0),
    "dat_light": _size(
        families.dat,
        "DAT-light.",
        embed_dim=60,
        depth=(18,),
        num_heads=(6,),
        expansion_factor=2.0,
        upsampler="pixelshuffledirect",
        resi_connection="3conv",
    ),
    "fdat_tiny": _size(
        _fdat,
        "The smallest FDAT.",
        embed_dim=96,
        num_groups=2,
        depth_per_group=2,
        num_heads=3,
        ffn_expansion_ratio=1.5,
    ),
    "fdat_light": _size(_fdat, "A light FDAT.", embed_dim=108, num_groups=3, depth_per_group=2),
    "fdat_medium": _fdat,
    "fdat_large": _size(_fdat, "A large FDAT.", embed_dim=180, depth_per_group=4, num_heads=6),
    "fdat_xl": _size(_fdat, "The largest FDAT.", embed_dim=180, num_groups=6, depth_per_group=6, num_heads=6),
    "atd": _atd,
    "craft": _craft,
    "dctlsa": _dctlsa,
    "ditn_real": _ditn,
    "drct": _drct,
    "drct_l": _size(_drct, "DRCT-L.", **_groups(12)),
    "drct_xl": _size(_drct, "DRCT-XL.", **_groups(14)),
    "grl_t": _size(_grl, "GRL-T.", embed_dim=64, upsampler="pixelshuffledirect", **_SMALL_GRL),
    "grl_s": _size(_grl, "GRL-S.", embed_dim=128, **_SMALL_GRL),
    "grl_b": _grl,
    "rgt": _rgt,
    "rgt_s": _size(_rgt, "RGT-S.", **_groups(6, "depth")),
    "omnisr": families.omnisr,
    "rcan": families.rcan,
    "rcan_unshuffle": _size(
        families.rcan, "RCAN that folds its input at x1 and x2.", norm=False, unshuffle_mod=True
    ),
    "esrgan": families.esrgan,
    "esrgan_lite": _size(families.esrgan, "A narrower, shallower `esrgan`.", num_filters=32, num_blocks=12),
    "ultracompact": _size(Compact, "`compact` at half the depth.", num_conv=8),
    "superultracompact": _size(Compact, "A narrow `ultracompact`.", num_feat=24, num_conv=8),
    "span": families.span,
    "span_s": _size(families.span, "`span` without the mean shift.", norm=False),
    "plksr": _plksr,
    "plksr_tiny": _size(_plksr, "PLKSR-tiny.", **_TINY_PLKSR),
    "realplksr": families.realplksr,
    "realplksr_tiny": _size(
        families.realplksr,
        "`realplksr` in PLKSR-tiny's size, with layer norm.",
        layer_norm=True,
        **_TINY_PLKSR,
    ),
    "mosr": _mosr,
    "mosr_t": _size(_mosr, "A tiny MoSR.", dim=48, n_block=5),
    "moesr2": _moesr,
    "realcugan": families.realcugan,
    "safmn": families.safmn,
    "safmn_l": _size(families.safmn, "SAFMN-L.", dim=128, n_blocks=16),
    "seemore_t": _seemore,
    "spandrel": families.spandrel_network,
}
