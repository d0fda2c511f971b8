"""`raysr data prepare`."""

import logging
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from raysr.cli.arguments import Address
from raysr.cli.printing import say
from raysr.data.prepare.rules import POOR, Thresholds, choose_thresholds
from raysr.errors import InputError
from raysr.storage.paths import StoredPath, near
from raysr.system.signals import exiting_on_interrupt

if TYPE_CHECKING:
    from raysr.data.prepare.splitting import Split
    from raysr.data.prepare.writing import Sharding
    from raysr.views.preparation.summary import Prepared

log = logging.getLogger(__name__)

_SHARD_SIZE, _SMALLEST_SHARD, _SMALLEST_TILE = "256MB", 10_000, 64


def _threshold(name: str, about: str, least: float = 0, most: float | None = None) -> Any:
    default = getattr(Thresholds, name)
    return typer.Option(metavar="N", help=f"{about} Default: {default:g}.", min=least, max=most)


def prepare(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE... OUT", help="Folders, images, archives and videos, and last the output folder."
        ),
    ],
    val: Annotated[str, typer.Option(metavar="SHARE", help="For validation, such as 0.05 or 5%.")] = "0",
    test: Annotated[str, typer.Option(metavar="SHARE", help="For the test set.")] = "0",
    split_by: Annotated[
        Literal["image", "class"], typer.Option(help="With `class`, a class's folder goes whole to one set.")
    ] = "image",
    lr: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE", help="The LR partners of the sources' images.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="RULE,...",
            help=f"Turn rules off: {', '.join(POOR)}, or `poor` for those five; duplicate; or `all`.",
        ),
    ] = None,
    min_side: Annotated[int | None, _threshold("min_side", "A shorter side is tiny.")] = None,
    min_contrast: Annotated[float | None, _threshold("min_contrast", "Less is flat.")] = None,
    min_sharpness: Annotated[float | None, _threshold("min_sharpness", "Less is blurred.")] = None,
    min_resolution: Annotated[float | None, _threshold("min_resolution", "Less is enlarged.")] = None,
    max_blockiness: Annotated[float | None, _threshold("max_blockiness", "More is compressed.")] = None,
    min_bits: Annotated[
        float | None, _threshold("min_bits", "A WebP, AVIF or HEIC file with fewer is compressed.")
    ] = None,
    max_similarity: Annotated[
        float | None, _threshold("max_similarity", "Images this similar are duplicates.", least=0.7, most=1)
    ] = None,
    frames: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=2, help="Keep clips of so many frames, from videos and folders of frames."
        ),
    ] = None,
    frame_seconds: Annotated[
        float,
        typer.Option(metavar="N", min=0, help="A video gives at most about one frame or clip for so long."),
    ] = 1,
    shards: Annotated[bool, typer.Option("--shards", help="Write the training set as tar shards.")] = False,
    shard_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help=f"Of the files in a shard. Default: {_SHARD_SIZE}.")
    ] = None,
    tile: Annotated[
        int | None,
        typer.Option(
            metavar="SIDE",
            min=0,
            help="Shards cut large images into such tiles. 0 cuts none, the default for class folders.",
        ),
    ] = None,
    address: Address = None,
    overwrite: Annotated[
        bool,
        typer.Option(
            "--overwrite", help="Write among other files, split anew, or drop images whose source is gone."
        ),
    ] = False,
) -> None:
    """Clean a pile of images and videos, and split it into sets. Run it again to continue or add."""
    from raysr.config.fields import resolve_location
    from raysr.launch.mapping import open_mapper
    from raysr.launch.prepare import Request
    from raysr.launch.prepare import prepare as carry_out

    if len(paths) < 2:
        raise InputError(
            "name the sources and then the output folder, as in: raysr data prepare photos clean"
        )
    *sources, out = (StoredPath(resolve_location(each)) for each in paths)
    partners = [StoredPath(resolve_location(each)) for each in lr or ()]
    given = {
        "min_side": min_side,
        "min_contrast": min_contrast,
        "min_sharpness": min_sharpness,
        "min_resolution": min_resolution,
        "max_blockiness": max_blockiness,
        "min_bits": min_bits,
        "max_similarity": max_similarity,
    }
    thresholds, split = choose_thresholds(given, keep or ()), _split(val, test, split_by == "class")
    sharding = _sharding(shards, shard_size, tile)
    request = Request(sources, out, partners, thresholds, split, sharding, frame_seconds, overwrite, frames)
    with exiting_on_interrupt(), open_mapper(address) as mapper:
        prepared = carry_out(request, mapper)
    _close(prepared)


def _split(val: str, test: str, by_class: bool) -> "Split":
    from raysr.data.prepare.splitting import Split

    split = Split(_share("--val", val), _share("--test", test), by_class)
    if split.val + split.test >= 1:
        raise InputError("--val and --test together leave nothing to train on. Lower them.")
    if by_class and not (split.val or split.test):
        raise InputError("--split-by class has nothing to split off. Add --val or --test.")
    return split


def _share(flag: str, text: str) -> float:
    try:
        share = round(float(text.removesuffix("%")) / (100 if text.endswith("%") else 1), 12)
    except ValueError:
        share = -1
    if not 0 <= share < 1:
        raise InputError(f"{flag} takes a share below 1, such as 0.05 or 5%, not '{text}'")
    return share


def _sharding(wanted: bool, size: str | None, tile: int | None) -> "Sharding | None":
    from pydantic import ByteSize, TypeAdapter, ValidationError

    from raysr.data.prepare.writing import Sharding

    if not wanted:
        if size is not None or tile is not None:
            raise InputError("--shard-size and --tile are for shards. Add --shards, or leave them out.")
        return None
    try:
        count = int(TypeAdapter(ByteSize).validate_python(size or _SHARD_SIZE))
    except ValidationError:
        count = 0
    if count < _SMALLEST_SHARD:
        raise InputError(f"--shard-size takes a size of at least 10kB, such as {_SHARD_SIZE}, not '{size}'")
    if tile and tile < _SMALLEST_TILE:
        raise InputError(f"--tile is 0, or a side of at least {_SMALLEST_TILE} pixels, not {tile}")
    return Sharding(count, tile)


def _close(prepared: "Prepared") -> None:
    from raysr.launch.prepare import REPORT, TABLE

    out, sizes = prepared.out, prepared.sizes
    say(f"{prepared.headline}. Measured {prepared.read:,} new.")
    if prepared.left_out:
        say(f"Left out {', '.join(f'{count:,} {fate}' for fate, count in prepared.left_out.items())}.")
    say(f"See {near(out / REPORT)} and {near(out / TABLE)}.")
    if "train" not in sizes:
        advice = "Check the sources."
        if prepared.kept:
            advice = "Lower --val and --test, or add sources."
        elif prepared.left_out.keys() & set(POOR):
            advice = "Loosen the thresholds. If the images are not for an upscaler, add --keep poor."
        raise InputError(f"no image is left to train on. {advice}")
    for name in ("val", "test"):
        if getattr(prepared.split, name) and name not in sizes:
            log.warning(f"No image fell to `{name}`. Raise --{name}, with --overwrite.")
    say("In an experiment file:\n")
    for line in prepared.usage.splitlines():
        say(line)
