"""Factories of spandrel's networks, with its argument names and the papers' sizes as defaults.

spandrel is imported only when one is built.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, get_args

from pydantic import Field
from torch import nn

from raysr.config.fields import Count, NonNegative, Number, Positive
from raysr.errors import InputError
from raysr.networks.generators.adapting import build_adapted
from raysr.networks.generators.rrdbnet import RRDBNet

Counts = Annotated[tuple[Count, ...], Field(min_length=1)]
Rate = Annotated[NonNegative, Field(lt=1)]

SIX_SIXES = (6,) * 6
# spandrel pads smaller images to this size for every network with window attention.
SMALLEST_SIDE = 16
_KINDS: dict[type, Any] = {bool: bool, int: Count, float: NonNegative, tuple: Counts}


def swinir(
    upscale: Count = 4,
    in_chans: Count = 3,
    embed_dim: Count = 180,
    depths: Counts = SIX_SIXES,
    num_heads: Counts = SIX_SIXES,
    window_size: Count = 8,
    img_size: Count = 64,
    mlp_ratio: Positive = 2.0,
    upsampler: Literal["pixelshuffle", "pixelshuffledirect", "nearest+conv", ""] = "pixelshuffle",
    resi_connection: Literal["1conv", "3conv"] = "1conv",
    img_range: Positive = 1.0,
    qkv_bias: bool = True,
    qk_scale: Positive | None = None,
    patch_norm: bool = True,
    drop_rate: Rate = 0.0,
    attn_drop_rate: Rate = 0.0,
    drop_path_rate: Rate = 0.1,
    use_checkpoint: bool = False,
) -> nn.Module:
    """SwinIR (Liang et al. 2021), in its size for classical super-resolution."""
    arguments = {**locals(), "use_checkpoint": False}
    _check_heads(embed_dim, depths, num_heads)
    _check_windows(img_size, [window_size])
    if upscale not in {"nearest+conv": (2, 4, 8), "": (1,)}.get(upsampler, (upscale,)):
        raise InputError(f"'{upsampler}' cannot enlarge {upscale} times. Use pixelshuffle.", key="upsampler")
    return _build_transformer("SwinIR.SwinIR", arguments, multiple_of=window_size, recompute=use_checkpoint)


def hat(
    upscale: Count = 4,
    in_chans: Count = 3,
    embed_dim: Count = 180,
    depths: Counts = SIX_SIXES,
    num_heads: Counts = SIX_SIXES,
    window_size: Count = 16,
    img_size: Count = 64,
    compress_ratio: Count | Positive = 3,
    squeeze_factor: Count | Positive = 30,
    conv_scale: NonNegative = 0.01,
    overlap_ratio: NonNegative = 0.5,
    mlp_ratio: Positive = 2.0,
    num_feat: Count = 64,
    upsampler: Literal["pixelshuffle"] = "pixelshuffle",
    resi_connection: Literal["1conv", "identity"] = "1conv",
    img_range: Positive = 1.0,
    qkv_bias: bool = True,
    qk_scale: Positive | None = None,
    patch_norm: bool = True,
    drop_rate: Rate = 0.0,
    attn_drop_rate: Rate = 0.0,
    drop_path_rate: Rate = 0.1,
    use_checkpoint: bool = False,
) -> nn.Module:
    """The hybrid attention transformer (Chen et al. 2023)."""
    arguments = {**locals(), "use_checkpoint": False}
    _check_heads(embed_dim, depths, num_heads)
    if img_size < window_size:
        raise InputError(f"must be at least the window's side, {window_size}", key="img_size")
    _check_narrowing(embed_dim, compress_ratio=compress_ratio, squeeze_factor=squeeze_factor)
    if int(window_size * overlap_ratio) % 2:
        raise InputError("must add an even number of pixels to `window_size`", key="overlap_ratio")
    return _build_transformer("HAT.HAT", arguments, multiple_of=window_size, recompute=use_checkpoint)


def dat(
    upscale: Count = 4,
    in_chans: Count = 3,
    embed_dim: Annotated[Count, Field(ge=32)] = 180,
    depth: Counts = SIX_SIXES,
    num_heads: Counts = SIX_SIXES,
    split_size: tuple[Count, Count] = (8, 32),
    img_size: Count = 64,
    expansion_factor: Positive = 4.0,
    upsampler: Literal["pixelshuffle", "pixelshuffledirect"] = "pixelshuffle",
    resi_connection: Literal["1conv", "3conv"] = "1conv",
    img_range: Positive = 1.0,
    qkv_bias: bool = True,
    qk_scale: Positive | None = None,
    drop_rate: Rate = 0.0,
    attn_drop_rate: Rate = 0.0,
    drop_path_rate: Rate = 0.1,
    use_chk: bool = False,
) -> nn.Module:
    """The dual aggregation transformer (Chen et al. 2023)."""
    arguments = {**locals(), "use_chk": False}
    _check_heads(embed_dim, depth, num_heads)
    _check_windows(img_size, split_size)
    if any(heads % 2 for heads in num_heads):
        raise InputError("must be even: half of the heads go to each shape of window", key="num_heads")
    return _build_transformer("DAT.DAT", arguments, recompute=use_chk)


def rcan(
    scale: Count = 4,
    n_colors: Count = 3,
    n_feats: Count = 64,
    n_resgroups: Count = 10,
    n_resblocks: Count = 20,
    reduction: Count = 16,
    kernel_size: Count = 3,
    act_mode: Literal["relu", "leaky_relu", "elu", "silu", "gelu", "none"] = "relu",
    norm: bool = True,
    rgb_range: Positive = 255,
    res_scale: Positive = 1,
    unshuffle_mod: bool = False,
) -> nn.Module:
    """The residual channel attention network (Zhang et al. 2018)."""
    arguments = dict(locals())
    _check_narrowing(n_feats, reduction=reduction)
    _check_odd(kernel_size)
    _check_mean(norm, n_colors)
    if res_scale != 1:
        raise InputError("spandrel's RCAN does not scale its residuals. Leave this at 1.", key="res_scale")
    network = build_adapted("RCAN.RCAN", arguments, scale=scale)
    for name in ("sub_mean", "add_mean"):  # constants, which spandrel leaves trainable
        network.get_submodule(name).requires_grad_(False)
    return network


def span(
    upscale: Count = 4,
    num_in_ch: Count = 3,
    num_out_ch: Count = 3,
    feature_channels: Count = 48,
    norm: bool = True,
    img_range: Positive = 255.0,
    rgb_mean: tuple[Number, Number, Number] = (0.4488, 0.4371, 0.4040),
) -> nn.Module:
    """The swift parameter-free attention network (Wan et al. 2024)."""
    arguments = dict(locals())
    _check_mean(norm, num_in_ch)
    network = build_adapted("SPAN.SPAN", arguments, scale=upscale)
    for name, parameter in network.named_parameters():
        parameter.requires_grad = ".eval_conv." not in name  # it is computed from the other layers
    return network


def realplksr(
    upscaling_factor: Count = 4,
    num_in_ch: Count = 3,
    dim: Count = 64,
    n_blocks: Count = 28,
    kernel_size: Count = 17,
    split_ratio: Annotated[Positive, Field(le=1)] = 0.25,
    use_ea: bool = True,
    norm_groups: Count = 4,
    layer_norm: bool = False,
    dysample: bool = False,
    dropout: Rate = 0.0,
) -> nn.Module:
    """Partial large kernels (Lee et al. 2024), in the variant for real-world images."""
    arguments = _rgb_only("realplksr", locals())
    _check_odd(kernel_size)
    if dim * split_ratio < 1:
        raise InputError(f"leaves none of the {dim} channels to the large kernel", key="split_ratio")
    return build_adapted("PLKSR.RealPLKSR", arguments, scale=upscaling_factor)


def safmn(
    upscaling_factor: Count = 4,
    num_in_ch: Count = 3,
    dim: Annotated[Count, Field(multiple_of=4)] = 36,
    n_blocks: Count = 8,
    ffn_scale: Positive = 2.0,
) -> nn.Module:
    """Spatially-adaptive feature modulation (Sun et al. 2023)."""
    return build_adapted("SAFMN.SAFMN", _rgb_only("safmn", locals()), scale=upscaling_factor, multiple_of=8)


def omnisr(
    up_scale: Count = 4,
    num_in_ch: Count = 3,
    num_out_ch: Count = 3,
    num_feat: Annotated[Count, Field(multiple_of=4)] = 64,
    res_num: Count = 5,
    block_num: Count = 1,
    window_size: Count = 8,
    pe: bool = True,
    bias: bool = True,
) -> nn.Module:
    """Omni-SR, with attention across both space and channels (Wang et al. 2023)."""
    return build_adapted("OmniSR.OmniSR", dict(locals()), scale=up_scale, minimum=SMALLEST_SIDE)


def esrgan(
    scale: Count = 4,
    num_in_ch: Count = 3,
    num_out_ch: Count = 3,
    num_filters: Count = 64,
    num_blocks: Count = 23,
    use_pixel_unshuffle: bool = True,
) -> nn.Module:
    """`rrdbnet` as traiNNer-redux has it. `use_pixel_unshuffle` folds the input at x1 and x2."""
    if scale == 4 or (use_pixel_unshuffle and scale <= 2):
        return RRDBNet(num_in_ch, num_out_ch, scale, num_filters, num_blocks)
    sizes = {"in_nc": num_in_ch, "out_nc": num_out_ch, "num_filters": num_filters, "num_blocks": num_blocks}
    return build_adapted("ESRGAN.ESRGAN", sizes | {"scale": scale}, scale=scale, minimum=2)


def realcugan(
    scale: Count = 4, num_in_ch: Count = 3, num_out_ch: Count = 3, pro: bool = False, fast: bool = False
) -> nn.Module:
    """Real-CUGAN's two U-Nets, for drawings. `pro` narrows the input's range, and `fast` is for x2."""
    if scale not in (2, 3, 4):
        raise InputError(f"realcugan enlarges 2, 3 or 4 times, not {scale}")
    arguments = {"in_channels": num_in_ch, "out_channels": num_out_ch}
    if not fast:
        return build_adapted(f"RealCUGAN.UpCunet{scale}x", arguments | {"pro": pro}, scale=scale, minimum=32)
    if pro or scale != 2:
        raise InputError("needs `scale: 2` and `pro: false`", key="fast")
    return build_adapted("RealCUGAN.UpCunet2x_fast", arguments, scale=2, minimum=40, multiple_of=4)


def family(
    architecture: str,
    summary: str,
    supplied: Sequence[str],
    *,
    minimum: int = 1,
    multiple_of: str | None = None,
    recompute: str | None = None,
    **defaults: Any,
) -> Callable[..., nn.Module]:
    """The factory of a network that needs no code of its own.

    `supplied` has spandrel's names for the scale and for the channels in and out, as far as it takes them.
    `multiple_of` and `recompute` name the arguments that give the padding and switch checkpointing on.
    An argument's type is that of its default. For a `Literal`, the default is the first choice.
    """
    names = dict(zip(("scale", "num_in_ch", "num_out_ch"), supplied, strict=False))
    defaults = {"scale": 4, "num_in_ch": 3} | ({"num_out_ch": 3} if "num_out_ch" in names else {}) | defaults
    defaults |= {recompute: False} if recompute else {}
    signature = inspect.Signature([_parameter(name, default) for name, default in defaults.items()])

    def build(**given: Any) -> nn.Module:
        bound = signature.bind(**given)
        bound.apply_defaults()
        values = dict(bound.arguments)
        if "num_in_ch" not in names:
            values = _rgb_only(architecture.partition(".")[2].lower(), values)
        if depths := values.get("depths") or values.get("depth"):
            for key in (key for key in values if key.startswith("num_heads")):
                _check_heads(values["embed_dim"], depths, values[key], key)
        return build_adapted(
            architecture,
            {names.get(key, key): value for key, value in values.items() if key != recompute},
            scale=values["scale"],
            minimum=minimum,
            multiple_of=values[multiple_of] if multiple_of else 1,
            recompute=bool(recompute and values[recompute]),
        )

    build.__signature__ = signature  # type: ignore[attr-defined]
    build.__doc__ = summary
    return build


def _parameter(name: str, default: Any) -> inspect.Parameter:
    choices = get_args(default)
    kind, default = (default, choices[0]) if choices else (_KINDS[type(default)], default)
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)


def spandrel_network(
    architecture: str,
    arguments: dict[str, Any],
    scale: Count = 4,
    minimum: Count = 1,
    multiple_of: Count = 1,
) -> nn.Module:
    """Any other network of spandrel's, as `auto` finds it. The last two keys say how images are padded."""
    return build_adapted(architecture, arguments, scale=scale, minimum=minimum, multiple_of=multiple_of)


def _build_transformer(architecture: str, arguments: dict[str, Any], **options: Any) -> nn.Module:
    scale = arguments["upscale"]
    return build_adapted(architecture, arguments, scale=scale, minimum=SMALLEST_SIDE, **options)


def _rgb_only(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    if arguments["num_in_ch"] != 3:
        raise InputError(f"{name} takes only RGB. Use `data.channels: 3`, or another network.")
    return {key: value for key, value in arguments.items() if key != "num_in_ch"}


def _check_heads(dim: int, depths: Sequence[int], num_heads: Sequence[int], key: str = "num_heads") -> None:
    if len(num_heads) != len(depths):
        raise InputError(f"needs one count for each of the {len(depths)} groups of blocks", key=key)
    if any(dim % heads for heads in num_heads):
        raise InputError(f"each count must divide `embed_dim`, {dim}", key=key)


def _check_windows(img_size: int, sides: Sequence[int]) -> None:
    if any(img_size % side for side in sides):
        raise InputError(f"must be a multiple of the window's side, {max(sides)}", key="img_size")


def _check_narrowing(channels: int, **divisors: float) -> None:
    for key, divisor in divisors.items():
        if divisor > channels:
            raise InputError(f"would leave none of the {channels} channels. Lower it.", key=key)


def _check_odd(kernel_size: int) -> None:
    if kernel_size % 2 == 0:
        raise InputError("must be odd", key="kernel_size")


def _check_mean(norm: bool, channels: int) -> None:
    if norm and channels != 3:
        raise InputError(f"subtracts an RGB mean. Set it to false for {channels} channel(s).", key="norm")
