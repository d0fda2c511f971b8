"""Opens the images of a training set, which may be shards."""

from collections.abc import Sequence

from raysr.data.pairs.config import TrainPairsConfig, each_location
from raysr.data.pairs.opening import open_hr, open_pairs
from raysr.data.sets import Images
from raysr.data.shards.images import ShardedImages
from raysr.data.shards.opening import are_shards, refuse_folder_keys
from raysr.errors import InputError


def open_training_pairs(
    config: TrainPairsConfig, *, scale: int, channels: int, batch_size: int, held_out: Sequence[str]
) -> tuple[Images, Images, str]:
    """As `open_pairs`. Shards that hold pairs give their own LR images, unless `find_lr` is off."""
    if not are_shards(each_location(config.hr)):
        return open_pairs(config, scale=scale, channels=channels, min_size=config.patch, held_out=held_out)
    refuse_other_lr(config.hr, config.lr)
    images = _open_shards(config, channels=channels, batch_size=batch_size, side=config.patch)
    given = config.lr is not None or (config.find_lr and any(each.index.scale for each in images.folders))
    if given:
        check_scale(images, scale)
    large, small = _checked(images, config, config.patch).paired(scale, given=given)
    return large, small, "given" if given else "bicubic"


def open_training_images(
    config: TrainPairsConfig,
    *,
    scale: int,
    channels: int,
    batch_size: int,
    min_size: int,
    held_out: Sequence[str],
    side: str = "hr",
) -> Images:
    """One `side` of a set, without partners. Of shards that hold pairs, it is that side of them."""
    enlarged = scale if side == "lr" else 1
    alone = config.model_copy(
        update={"hr": getattr(config, side), "lr": None, "find_lr": config.find_lr and side == "hr"}
    )
    if not are_shards(each_location(alone.hr)):
        return open_hr(
            alone, scale=scale, channels=channels, min_size=min_size, enlarged=enlarged, held_out=held_out
        )
    images = _open_shards(alone, channels=channels, batch_size=batch_size, side=config.patch // enlarged)
    if side == "hr" or not any(each.index.scale for each in images.folders):
        return _checked(images, config, min_size)
    check_scale(images, scale)
    return _checked(images, config, min_size * scale).partners(config.patch)


def refuse_other_lr(hr: str | tuple[str, ...] | None, lr: str | tuple[str, ...] | None) -> None:
    if lr is not None and each_location(lr) != each_location(hr):
        raise InputError(
            "`hr` is shards, and the LR images of those lie inside them. Leave this out, and write the "
            "shards from both folders with `raysr data prepare --shards`.",
            key="lr",
        )


def _open_shards(config: TrainPairsConfig, *, channels: int, batch_size: int, side: int) -> ShardedImages:
    refuse_folder_keys(lr_names=config.lr_names, list=config.list, extensions=config.extensions)
    return ShardedImages(each_location(config.hr), channels=channels, batch_size=batch_size, patch=side)


def _checked(images: ShardedImages, config: TrainPairsConfig, min_size: int) -> ShardedImages:
    return checked_for_patch(images, config.patch, min_size, skip_bad=config.skip_bad)


def checked_for_patch(images: ShardedImages, patch: int, min_size: int, *, skip_bad: bool) -> ShardedImages:
    advice = f"Each image must hold the training crop, and `patch` is {patch}. Lower it"
    tiled = any(shard.tiles for shard in images.shards)
    advice += ", or write the shards with a larger `--tile`." if tiled else "."
    return images.checked(min_size, advice, skip_bad=skip_bad)


def check_scale(images: ShardedImages, scale: int) -> None:
    for folder in images.folders:
        if folder.index.scale != scale:
            held = f"pairs at scale {folder.index.scale}" if folder.index.scale else "no LR images"
            raise InputError(
                f"{folder.path} holds {held}, and this run needs pairs at scale {scale}. To have bicubic "
                "make the LR images, leave out `lr` and set `find_lr: false`."
            )
