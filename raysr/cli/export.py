"""`raysr export`."""

from typing import Annotated

import typer

from raysr.cli.arguments import ModelArgument, ModelChanges, Trust, Weights, parse_changes


def export(
    model: ModelArgument,
    out: Annotated[str, typer.Argument(metavar="OUT", help="A .safetensors, .pth or .onnx file.")],
    changes: ModelChanges = None,
    weights: Weights = None,
    trust: Trust = None,
) -> None:
    """Write an upscaler for other programs, and check the file against the model."""
    from raysr.inference.export import check_format, export_model
    from raysr.inference.load import load_model, stored_path

    target = stored_path(out)
    check_format(target)
    loaded = load_model(model, trust or (), parse_changes(changes), weights=weights)
    checks = export_model(loaded, target)
    print(f"wrote {target}", *checks, sep="\n  ")
