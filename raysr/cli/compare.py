"""`raysr compare`."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from raysr.cli.arguments import (
    Models,
    Overwrite,
    Trust,
    Weights,
    split_models,
    with_flags,
)
from raysr.cli.eval import scoring_flags
from raysr.cli.printing import say
from raysr.errors import InputError
from raysr.system.importing import import_torch

if TYPE_CHECKING:
    from raysr.storage.paths import StoredPath
    from raysr.training.interface.saved_model import EvalSet, SavedModel

_FIGURES = (".png", ".pdf")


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
            "Default: the first run's own, with step 0 and bicubic.",
        ),
    ] = None,
    outs: Annotated[
        list[str] | None,
        typer.Option(
            "--out",
            "-o",
            metavar="OUT",
            help="A table (.md, .csv, .tex), a page (.html) or a figure (.png, .pdf). Repeat it for more.",
        ),
    ] = None,
    labels: Annotated[
        list[str] | None,
        typer.Option(
            "--label",
            metavar="NAME",
            help="A name for each row in turn. Models with one label and scale are the seeds of one row.",
        ),
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option(
            metavar="ROW",
            help="The name or number of the row that the others are tested against. "
            "Default: the first, if there are rows of seeds.",
        ),
    ] = None,
    crops: Annotated[
        list[str] | None,
        typer.Option(
            "--crop",
            metavar="IMAGE[:LEFT,TOP,WIDTH[,HEIGHT]]",
            help="A crop for the figure. Repeat it for more. Default: where the models differ most.",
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
    """Score models on sets, as a table, a page or a figure. A seeded sweep gives a row for each setting."""
    import_torch("raysr.models.compare")
    from raysr.cli.compared_rows import load_rows, with_baselines
    from raysr.models.compare import compare_models
    from raysr.models.compared_sets import find_sets
    from raysr.models.load import stored_path
    from raysr.records.outputs import check_outputs
    from raysr.storage.destinations import check_writable, writing
    from raysr.views.comparison.crops import AskedCrop, check_crops
    from raysr.views.comparison.page import as_page
    from raysr.views.comparison.table import as_csv, as_latex, as_markdown, as_text

    formats = {".md": as_markdown, ".csv": as_csv, ".tex": as_latex, ".html": as_page}
    targets = [stored_path(out) for out in outs or ()]
    if overwrite and not targets:
        raise InputError("--overwrite is for the files of --out. Name one, or leave it out.")
    for target in targets:
        check_writable(target, suffixes=[*formats, *_FIGURES])
    suffixes, asked = {target.suffix for target in targets}, [AskedCrop.parse(each) for each in crops or ()]
    if asked and suffixes.isdisjoint(_FIGURES):
        raise InputError("--crop is for a figure. Add -o figure.png or -o figure.pdf, or leave it out.")
    sides = re.fullmatch(r"([1-9][0-9]{0,4})x([1-9][0-9]{0,4})", size or "")
    if size is not None and not sides:
        raise InputError(f"--size must be a width and a height, such as 320x180, not '{size}'")
    overrides: dict[str, Any] = {}
    found, rows = (
        find_sets(sets or ()),
        load_rows(split_models(models), labels or (), trust, weights, overrides),
    )
    loaded = [model for row in rows for model in row.models]
    check_outputs(targets, _inputs(loaded, found, [flags["gallery"], overrides]), overwrite=overwrite)
    rows = rows if found else with_baselines(rows)
    with tempfile.TemporaryDirectory() as scratch:
        comparison = compare_models(
            rows,
            found,
            flags,
            overrides,
            size=(int(sides[1]), int(sides[2])) if sides else None,
            pictures=Path(scratch) if suffixes & {".html", *_FIGURES} else None,
            reference=reference,
            check=partial(check_crops, asked),
        )
        print(as_text(comparison))
        # Only now does it show whether a style makes pictures, and its tables must not be lost for that.
        for target in sorted(targets, key=lambda each: each.suffix in _FIGURES):
            if target.suffix in _FIGURES:
                from raysr.views.comparison.figure import as_figure  # imports matplotlib

                content = as_figure(comparison, asked, target.suffix[1:])
            else:
                content = formats[target.suffix](comparison).encode(errors="backslashreplace")
            with writing(target) as stream:
                stream.write(content)
            say(f"wrote {target}")


def _inputs(models: Sequence["SavedModel"], sets: Sequence["EvalSet"], more: Any) -> Iterator["StoredPath"]:
    from raysr.models.input_files import input_files, locations_in

    yield from (model.file for model in models)
    own = [] if sets else [model.run_values.get("data") for model in models]
    yield from input_files(locations_in([*([each.section, each.flags] for each in sets), own, more]))
