"""`raysr eval`."""

import json
from typing import Annotated, Any, Literal

import typer

from raysr.cli.arguments import Address, Models, Trust, Weights, label, load_models, split_models, with_flags
from raysr.cli.printing import say
from raysr.records.scores import baseline_name
from raysr.system.importing import import_torch


def scoring_flags(
    metrics: Annotated[
        list[str] | None,
        typer.Option(
            "--metric",
            metavar="SPEC",
            help="One more score: a type such as lpips, dists, ms_ssim or niqe, or a mapping such as "
            "'{type: lpips, net: vgg}'. A run's own are scored anyway.",
        ),
    ] = None,
    scale: Annotated[int | None, typer.Option(min=1, help="For bicubic; a model knows its own.")] = None,
    channel: Annotated[
        Literal["y", "rgb"] | None, typer.Option(help="Default: the model's own, else y.")
    ] = None,
    border: Annotated[
        int | None, typer.Option(min=0, help="Default: the model's own, else the scale.")
    ] = None,
    clips: Annotated[
        bool | None,
        typer.Option(
            "--clips", help="The sets are videos or folders of frames. For a model of clips they always are."
        ),
    ] = None,
    gallery: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="For an embedding model: what the images search. Default: each other."
        ),
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For an embedding model or an image generator: a split of --images, such as test, or all.",
        ),
    ] = None,
    classes: Annotated[
        str | None,
        typer.Option(
            metavar="FIRST-LAST", help="For an embedding model: only these classes, counted from 1."
        ),
    ] = None,
    depth: Annotated[
        int | None,
        typer.Option(min=1, help="For an embedding model: how far down the folders of the classes lie."),
    ] = None,
    samples: Annotated[
        int | None,
        typer.Option(
            min=1, help="For an image generator: how many images it makes. Default: as in training."
        ),
    ] = None,
    extractor: Annotated[
        str | None,
        typer.Option(
            metavar="SPEC",
            help="For an image generator: the network whose features are compared, such as "
            "'{type: inception, weights: FILE}'. Default: as in training.",
        ),
    ] = None,
) -> dict[str, Any]:
    """Each parameter is a flag of `eval` and `compare`."""
    return dict(locals())


@with_flags(scoring_flags)
def evaluate(
    flags: dict[str, Any],
    models: Models,
    hr: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="The ground truth; for a burst model, photographs or recorded bursts. "
            "Without --hr, --lr and --images, the first run's own validation sets.",
        ),
    ] = None,
    lr: Annotated[
        str | None, typer.Option(metavar="DIR", help="The inputs. Default: made by bicubic from --hr.")
    ] = None,
    images: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="For an embedding model, images with classes; for an image generator, real images.",
        ),
    ] = None,
    frames: Annotated[
        int | None, typer.Option(min=1, help="For a burst model. Default: as many as in training.")
    ] = None,
    weights: Weights = None,
    trust: Trust = None,
    address: Address = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score models as their runs do, and by any other metrics, with their baseline beside them."""
    import_torch("raysr.models.score")
    from raysr.launch.mapping import open_cluster
    from raysr.models.score import as_json_value, evaluate_models

    named = split_models(models)
    options = {"hr": hr, "lr": lr, "images": images, "frames": frames, **flags}
    overrides: dict[str, Any] = {}
    with open_cluster(address) as cluster:
        loaded = load_models(named, trust, weights, overrides, on_cpu=cluster is not None)
        tables = evaluate_models(loaded, options, overrides, cluster)
    if as_json:
        return print(json.dumps(as_json_value(tables), indent=1))
    for reports in tables:
        if "set" in reports[0]:
            say(f"\nThe {'test' if 'test' in reports[0] else 'validation'} set '{reports[0]['set']}'")
        if len(reports) > 1 or "per_image" not in reports[0]:
            _print_comparison([label(words, overrides) for words in named], reports)
        else:
            _print_images(reports[0])


def _print_images(report: dict[str, Any]) -> None:
    left_out = report.get("left_out", ())
    rows = [
        (f"{name} (left out)" if name in left_out else name, row) for name, row in report["per_image"].items()
    ]
    rows += [(f"mean of {report['images']}{' clips' if 'frames' in report else ''}", report)]
    rows += [(baseline_name(report), report["baseline"])] if "baseline" in report else []
    say(f"{report['model']}, x{report['scale']}")
    _print_protocol(report["protocol"], report)
    _print_rows(rows)


def _print_comparison(names: list[str], reports: list[dict[str, Any]]) -> None:
    """Models can differ in their protocols, such as a burst's frames, and so in their baselines."""
    first = reports[0]
    shared = {
        key: value
        for key, value in first["protocol"].items()
        if all(r["protocol"].get(key) == value for r in reports)
    }
    rows = []
    for name, report in zip(names, reports, strict=True):
        own = _listed({key: value for key, value in report["protocol"].items() if key not in shared})
        rows.append((f"{name} ({own})" if own else name, report))
    if all(report.get("baseline") for report in reports):  # or bicubic has a row already, or there is none
        same = all(report["baseline"] == first["baseline"] for report in reports)
        rows += (
            [(baseline_name(first), first["baseline"])]
            if same
            else [(f"baseline of {n}", r["baseline"]) for n, r in rows]
        )
    if "scale" in first:
        print(f"x{first['scale']}, mean of {first['images']} {'clips' if 'frames' in first else 'images'}")
    elif counts := {key: value for key, value in first.items() if type(value) is int}:
        say(_listed(counts))
    _print_protocol(shared, first)
    _print_rows(rows)


def _print_protocol(protocol: dict[str, Any], report: dict[str, Any]) -> None:
    if protocol:
        say(_listed(protocol))
    for name, settings in report.get("metrics", {}).items():
        if settings not in ({}, {"type": name}):
            say(f"{name}: {{{_listed(settings)}}}")


def _listed(protocol: dict[str, Any]) -> str:
    return ", ".join(f"{key}: {value}" for key, value in protocol.items())


def _print_rows(rows: list[tuple[str, dict[str, Any]]]) -> None:
    from raysr.views.marks import MARKS, legend
    from raysr.views.table import Table

    metrics = [key for key, value in rows[0][1].items() if isinstance(value, float)]
    if not metrics:
        return print("It has no ground truth. Add a score without reference: --metric niqe")
    cells = [
        [
            name + MARKS[scores.get("exposure")],
            *(f"{scores[metric]:z.4f}" if metric in scores else "-" for metric in metrics),
        ]
        for name, scores in rows
    ]
    note = legend(scores.get("exposure") for _, scores in rows)
    print(Table(["", *map(str.upper, metrics)], cells, note=note).as_text())
