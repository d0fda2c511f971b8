"""`raysr export`."""

from typing import Annotated

import typer

from raysr.cli.arguments import ModelArgument, Trust


def export(
    model: ModelArgument,
    out: Annotated[str, typer.Argument(metavar="OUT", help="A .safetensors, .pth or .onnx file.")],
    changes: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...",
            help="What the weights do not show, such as res_scale=0.1 or weights_key=params.",
            show_default=False,
        ),
    ] = None,
    trust: Trust = None,
) -> None:
    """Write an upscaler for other programs, and check the file against the model."""
    from raysr.config.composition import parse_overrides
    from raysr.inference.export import check_format, export_model
    from raysr.inference.load import load_model, stored_path

    target = stored_path(out)
    check_format(target)
    loaded = load_model(model, trust or (), {key: value for key, value, _ in parse_overrides(changes or ())})
    checks = export_model(loaded, target)
    print(f"wrote {target}", *checks, sep="\n  ")
