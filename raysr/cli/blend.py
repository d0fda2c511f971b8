"""`raysr blend`."""

from typing import Annotated

import typer

from raysr.cli.arguments import ModelChanges, Overwrite, Trust, Weights, load_models
from raysr.cli.printing import say
from raysr.errors import InputError


def blend(
    first: Annotated[str, typer.Argument(metavar="A", help="A weights file or a run folder.")],
    second: Annotated[str, typer.Argument(metavar="B", help="Another, of the same architecture.")],
    out: Annotated[str, typer.Argument(metavar="OUT", help="A .safetensors, .pth or .onnx file.")],
    changes: ModelChanges = None,
    weight: Annotated[float, typer.Option(metavar="W", help="B's share: 0 gives A, and 1 gives B.")] = 0.5,
    overwrite: Overwrite = False,
    weights: Weights = None,
    trust: Trust = None,
) -> None:
    """Interpolate the weights of two models, such as a PSNR model and the GAN that started from it."""
    from raysr.models.export.blend import blend_models
    from raysr.models.export.formats import check_format, export_model
    from raysr.models.load import stored_path
    from raysr.records.outputs import check_outputs

    if not 0 <= weight <= 1:
        raise InputError(f"--weight is B's share, from 0 to 1, not {weight:g}")
    target = stored_path(out)
    check_format(target)
    a, b = load_models([[model, *(changes or ())] for model in (first, second)], trust, weights)
    check_outputs([target], [a.file, b.file], overwrite=overwrite)
    checks = export_model(blend_models(a, b, weight), target)
    say("\n  ".join([f"wrote {target}: {1 - weight:g} of {a.file} and {weight:g} of {b.file}", *checks]))
