"""`raysr upscale`."""

from functools import partial
from typing import Annotated

import typer

from raysr.cli.arguments import Address, ModelChanges, Overwrite, Trust, Weights, load_models
from raysr.cli.printing import say
from raysr.redaction import printable
from raysr.system.allocator import share_freed_memory


def upscale(
    model: Annotated[
        str,
        typer.Argument(metavar="MODEL", help="A weights file, raysr's or not, a run folder, or `bicubic`."),
    ],
    source: Annotated[
        str,
        typer.Argument(
            metavar="IN", help="An image, a video, or a folder and its sub-folders. Or bursts' folders."
        ),
    ],
    out: Annotated[
        str,
        typer.Argument(
            metavar="OUT",
            help="A folder, or one file: .png, .tif, .jpg, .webp, .gif, .mp4, .mov, .mkv or .webm.",
        ),
    ],
    changes: ModelChanges = None,
    scale: Annotated[
        float | None, typer.Option(metavar="F", help="The final factor, such as 1.5. Default: the model's.")
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(metavar="WxH", help="The final size. With one side, as in x1080, the proportions stay."),
    ] = None,
    tile: Annotated[
        int | None,
        typer.Option(min=16, help="Input pixels from one tile to the next. Default: by the network."),
    ] = None,
    ensemble: Annotated[
        bool, typer.Option("--ensemble", help="Average over eight flips and turns, in eight times as long.")
    ] = False,
    codec: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For videos: an encoder of FFmpeg's. Default: libx264, or libvpx-vp9 in .webm.",
        ),
    ] = None,
    crf: Annotated[
        int | None, typer.Option(metavar="N", help="For videos: lower is better and larger. Default: 17.")
    ] = None,
    skip_existing: Annotated[
        bool,
        typer.Option("--skip-existing", help="Go on with a folder: leave out inputs that have an output."),
    ] = False,
    overwrite: Overwrite = False,
    weights: Weights = None,
    trust: Trust = None,
    address: Address = None,
) -> None:
    """Enlarge images, videos or bursts with a model."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    from raysr.data.video.formats import VideoEncoding
    from raysr.launch.mapping import open_cluster
    from raysr.models.load import stored_path
    from raysr.models.upscale.files import Cluster, check_encodings, run_tasks, skipping_error
    from raysr.models.upscale.plan import plan_tasks
    from raysr.models.upscale.sizing import FinalSize
    from raysr.models.upscale.upscaler import Upscaler

    share_freed_memory()
    final, origin, target = FinalSize.asked(scale, size), stored_path(source), stored_path(out)
    (loaded,) = load_models([[model, *(changes or ())]], trust, weights, on_cpu=address is not None)
    upscaler = Upscaler(loaded, final=final, tile=tile, ensemble=ensemble)
    tasks, done = plan_tasks(loaded, origin, target, overwrite=overwrite, skip_existing=skip_existing)
    encoding = VideoEncoding(codec, crf)
    check_encodings(encoding, tasks + done)
    if done:
        say(f"kept {len(done):,} output(s) that exist")
    if not tasks:
        return
    console = Console(stderr=True)
    # A frame of a video can take longer than rich's usual half a minute, which would leave no estimate.
    with (
        open_cluster(address) as mapper,
        Progress(
            console=console, transient=True, disable=not console.is_terminal, speed_estimate_period=600
        ) as progress,
    ):
        bar = progress.add_task("", total=len(tasks))

        def advance(name: str, done: float) -> None:
            label = escape(printable(f"{min(int(done) + 1, len(tasks))}/{len(tasks)} {name}"))
            progress.update(bar, completed=done, description=label)

        cluster = Cluster(mapper, origin, target) if mapper else None
        failures = run_tasks(upscaler, tasks, encoding, advance, partial(say, stderr=True), cluster)
    kind = "file" if any(task.is_clip for task in tasks) else "image"
    outcome = tasks[0].target if len(tasks) == 1 else f"{len(tasks) - len(failures):,} {kind}(s) to {target}"
    say(f"wrote {outcome}")
    if failures:
        raise skipping_error(failures, len(tasks), ", as listed above")
