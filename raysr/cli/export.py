"""`raysr export`."""

from typing import Annotated, Literal

import typer

from raysr.cli.arguments import ModelArgument, ModelChanges, Overwrite, Trust, Weights, parse_changes
from raysr.cli.printing import say
from raysr.errors import InputError


def export(
    model: ModelArgument,
    out: Annotated[
        str, typer.Argument(metavar="OUT", help="A .safetensors, .pth or .onnx file, or a .zip bundle.")
    ],
    changes: ModelChanges = None,
    precision: Annotated[
        Literal["fp32", "fp16"], typer.Option(help="For .onnx: of the weights, the input and the output.")
    ] = "fp32",
    size: Annotated[
        str | None,
        typer.Option(metavar="WxH", help="For .onnx: an upscaler's one size of input. Default: any."),
    ] = None,
    opset: Annotated[
        int | None,
        typer.Option(metavar="N", help="For .onnx. Default: 17, unless the network needs a later one."),
    ] = None,
    overwrite: Overwrite = False,
    weights: Weights = None,
    trust: Trust = None,
) -> None:
    """Write a model for other programs, and check the file against the model. A .zip bundles a run."""
    from raysr.launch.bundle import export_bundle
    from raysr.models.export.formats import BUNDLE_SUFFIX, check_format, export_model
    from raysr.models.export.onnx_export import OnnxOptions
    from raysr.models.load import load_model, stored_path
    from raysr.records.outputs import check_outputs

    target, options = stored_path(out), OnnxOptions.asked(precision, size, opset)
    check_format(target, options)
    if target.suffix == BUNDLE_SUFFIX:
        if changes:
            raise InputError(f"a bundle holds the run as it was trained. Leave out {', '.join(changes)}.")
        checks = export_bundle(stored_path(model), target, trust or (), weights, overwrite=overwrite)
    else:
        loaded = load_model(model, trust or (), parse_changes(changes), weights=weights)
        check_outputs([target], [loaded.file], overwrite=overwrite)
        checks = export_model(loaded, target, options)
    say("\n  ".join([f"wrote {target}", *checks]))
