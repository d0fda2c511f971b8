"""`raysr preview`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from raysr.cli.arguments import Archs, File, Overrides, Overwrite
from raysr.cli.printing import say

if TYPE_CHECKING:
    from raysr.experiment.load import Experiment
    from raysr.storage.paths import StoredPath


def preview(
    file: File,
    overrides: Overrides = None,
    out: Annotated[str, typer.Option("--out", "-o", metavar="PNG", help="The sheet.")] = "preview.png",
    count: Annotated[int, typer.Option(min=1, max=256, help="How many samples.")] = 16,
    stage: Annotated[str | None, typer.Option(help="Of a file with `stages`. Default: the first.")] = None,
    overwrite: Overwrite = False,
    archs: Archs = None,
) -> None:
    """Write a sheet of the first training samples, as the network will see them, and name their files."""
    from raysr.data.images.codec import encode_png
    from raysr.experiment.load import load
    from raysr.launch.opening.defaults import as_begun
    from raysr.launch.preview import choose_stage, preview_samples
    from raysr.models.load import stored_path
    from raysr.records.outputs import check_outputs, check_writable

    destination = stored_path(out)
    check_writable(destination, suffixes=[".png"])
    loaded = load(file, overrides or (), archs=archs)
    if loaded.run_folder.local is not None:  # a bucket may be open only to the cluster
        loaded = as_begun(loaded)
    experiment = choose_stage(loaded, stage)
    check_outputs([destination], _inputs(file, loaded), overwrite=overwrite)
    sheet, files = preview_samples(experiment, count)
    destination.write(encode_png(sheet))
    for number, name in enumerate(files, 1):
        say(f"{number:{len(str(count))}}  {name}")
    say(f"wrote {count} sample{'s' if count > 1 else ''} to {destination}")


def _inputs(file: Path, experiment: "Experiment") -> Iterator["StoredPath"]:
    """The file, those that it extends, and what any of its stages names."""
    from raysr.config.composition import read_file
    from raysr.models.input_files import input_files, locations_in
    from raysr.models.load import stored_path

    if file.is_file():  # a pipe can be read only once
        yield from map(stored_path, read_file(file.absolute(), experiment.folder, repeats=[]).files)
    for stage in experiment.each_stage:
        values = stage.config.model_dump(mode="json", exclude={"name", "output", "tracking", "callbacks"})
        yield from input_files(locations_in(values))
