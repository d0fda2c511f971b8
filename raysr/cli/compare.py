"""`raysr compare`."""

import logging
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from raysr.cli.arguments import (
    Models,
    Overwrite,
    Trust,
    Weights,
    is_folder,
    label,
    load_models,
    split_models,
    with_flags,
)
from raysr.cli.eval import scoring_flags
from raysr.cli.printing import say
from raysr.errors import InputError

if TYPE_CHECKING:
    from raysr.storage.paths import StoredPath
    from raysr.training.interface.saved_model import EvalSet, SavedModel

log = logging.getLogger(__name__)


@with_flags(scoring_flags)
def compare(
    flags: dict[str, Any],
    models: Models,
    sets: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            "--images",
            metavar="DIR",
            help="Images, or for upscalers the folders `hr` and `lr`. Repeat it for more sets. "
            "Default: the first run's own.",
        ),
    ] = None,
    outs: Annotated[
        list[str] | None,
        typer.Option(
            "--out", "-o", metavar="OUT", help="A .md, .csv, .tex or .html file. Repeat it for more."
        ),
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(
            metavar="WxH", help="For upscalers: the input of the multiply-adds and time. Default: 256x256."
        ),
    ] = None,
    overwrite: Overwrite = False,
    weights: Weights = None,
    trust: Trust = None,
) -> None:
    """Score models on sets, as a table or a page of pictures. Of one run, compare its kept steps."""
    from raysr.models.compare import compare_models, find_sets
    from raysr.models.load import stored_path
    from raysr.records.outputs import check_outputs
    from raysr.storage.destinations import check_writable, writing
    from raysr.views.comparison.page import as_page
    from raysr.views.comparison.table import as_csv, as_latex, as_markdown, as_text

    formats = {".md": as_markdown, ".csv": as_csv, ".tex": as_latex, ".html": as_page}
    targets = [stored_path(out) for out in outs or ()]
    if overwrite and not targets:
        raise InputError("--overwrite is for the files of --out. Name one, or leave it out.")
    for target in targets:
        check_writable(target, suffixes=formats)
    sides = re.fullmatch(r"([1-9][0-9]{0,4})x([1-9][0-9]{0,4})", size or "")
    if size is not None and not sides:
        raise InputError(f"--size must be a width and a height, such as 320x180, not '{size}'")
    overrides: dict[str, Any] = {}
    found, loaded = find_sets(sets or ()), _load(split_models(models), trust, weights, overrides)
    check_outputs(targets, _inputs(loaded, found, [flags["gallery"], overrides]), overwrite=overwrite)
    with tempfile.TemporaryDirectory() as scratch:
        comparison = compare_models(
            loaded,
            found,
            flags,
            overrides,
            size=(int(sides[1]), int(sides[2])) if sides else None,
            pictures=Path(scratch) if any(target.suffix == ".html" for target in targets) else None,
        )
        print(as_text(comparison))
        for target in targets:
            with writing(target) as stream:
                stream.write(formats[target.suffix](comparison).encode(errors="backslashreplace"))
            say(f"wrote {target}")


def _inputs(
    models: Mapping[str, "SavedModel"], sets: Sequence["EvalSet"], more: Any
) -> Iterator["StoredPath"]:
    from raysr.models.input_files import input_files, locations_in

    yield from (model.file for model in models.values())
    own = [] if sets else [model.run_values.get("data") for model in models.values()]
    yield from input_files(locations_in([*([each.section, each.flags] for each in sets), own, more]))


def _load(
    models: list[list[str]], trust: list[str] | None, weights: str | None, overrides: dict[str, Any]
) -> dict[str, "SavedModel"]:
    """By their names in the table."""
    from raysr.models.load import stored_path
    from raysr.weights.reference import WeightsRef

    if len(models) == 1 and weights is None and is_folder(models[0][0]):
        steps = WeightsRef.find(stored_path(models[0][0])).held_steps()
        if len(kept := [held for held in steps if held.file.suffix == ".safetensors"]) > 1:
            return {f"step {held}": load_models(models, trust, str(held.step), overrides)[0] for held in kept}
        log.info("This run has weights files of one step only. `train.keep_every` keeps more.")
    named: dict[str, SavedModel] = {}
    for words, model in zip(models, load_models(models, trust, weights, overrides), strict=True):
        name = label(words, overrides)
        if is_folder(words[0]):
            name = f"{name.rstrip('/')} (step {model.card.step})"
        if name in named:
            raise InputError(f"{name} is given twice")
        named[name] = model
    return named
