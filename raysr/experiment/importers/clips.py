"""Translates the sets of video clips in `datasets`."""

from typing import Any, Literal

from raysr.config.fields import Count
from raysr.experiment.importers.options import REQUIRED, Options
from raysr.networks.clips import Padding

BASICSR_TRAINING_SETS = ("REDSDataset", "REDSRecurrentDataset", "Vimeo90KDataset", "Vimeo90KRecurrentDataset")
REDUX_SET = "pairedvideodataset"

_SCORED_SETS = ("VideoTestDataset", "VideoRecurrentTestDataset", "VideoTestVimeo90KDataset")
_HELD_OUT_OF_REDS = {"REDS4": [0, 11, 15, 20], "official": range(240, 270)}
_VIMEO_FRAMES = 7


def is_scored_on_clips(kind: str) -> bool:
    return kind in _SCORED_SETS or kind.lower() == REDUX_SET


def _folders(options: Options) -> dict[str, Any]:
    options.ignore("io_backend")  # a database is known by its folder
    return {
        "hr": options.copy("dataroot_gt", str | list[str], REQUIRED),
        "lr": options.copy("dataroot_lq", str | list[str], REQUIRED),
        "list": options.copy("meta_info_file", str),
    }


def training_clips(options: Options, kind: str) -> dict[str, Any]:
    """The keys of `data.train` that say which clips it draws, and how."""
    if kind.lower() == REDUX_SET:
        return _folders(options) | {"frames": options.copy("clip_size", Count, REQUIRED)}
    found = _folders(options) | {"reverse": options.get("random_reverse", bool, False) or None}
    if kind.startswith("REDS"):
        held_out = _HELD_OUT_OF_REDS[options.get("val_partition", Literal["REDS4", "official"])]
        intervals = options.get("interval_list", list[Count], [1])
        return found | {
            "frames": options.copy("num_frame", Count, REQUIRED),
            "intervals": options.copy("interval_list") if intervals != [1] else None,
            "exclude": options.located([f"{clip:03}" for clip in held_out], "val_partition"),
        }
    options.ignore("interval_list")  # only the sets of REDS read it
    if kind == "Vimeo90KRecurrentDataset":
        options.ignore("num_frame")
        return found | {"frames": _VIMEO_FRAMES, "mirror": options.get("flip_sequence", bool, False) or None}
    if options.get("num_frame", Count) < _VIMEO_FRAMES:
        options.note("num_frame", "windows are drawn from anywhere in a clip, where BasicSR takes its middle")
    return found | {"frames": options.copy("num_frame", Count)}


def scored_clips(root: Options, options: Options, kind: str) -> dict[str, Any]:
    """A set of `data.val`. A window is as long as the network's, whatever the set says."""
    options.ignore("num_frame", "cache_data")
    found = _folders(options) | {"clips": True}
    if kind.lower() == REDUX_SET:  # it scores only the frames that have a full window
        return found | {"skip_ends": options.located(options.get("clip_size", Count) // 2, "clip_size")}
    if kind == "VideoTestDataset":
        return found | {"padding": options.copy("padding", Padding, REQUIRED)}
    options.ignore("padding")
    validation = root.section("val", required=False)
    middle_only = validation.get("center_frame_only", bool, False) or kind == "VideoTestVimeo90KDataset"
    return found | {
        "middle_only": middle_only or None,
        "mirror": validation.get("flip_seq", bool, False) or None,
    }
