"""Writes docs/reference/ from the config models. A test fails when those pages are out of date."""

import inspect
import json
import types
import typing
from pathlib import Path

from pydantic import BaseModel

from raysr.config.parts import Part, named_parameters
from raysr.data.degradation.steps import StepConfig
from raysr.styles.catalog import STYLES, find_style
from raysr.training.interface.style_config import StyleConfig
from raysr.training.optim.optimizers import OptimizerConfig

FOLDER = Path(__file__).parent / "reference"
WORDS = {int: "integer", float: "number", str: "text", bool: "true or false", typing.Any: "anything"}
# Required in the model, but filled in when a file is read.
FILLED_IN = {"name", "style", "output"}


def title(model):
    # A graph has steps too.
    return "Degradation step" if model is StepConfig else model.__name__.removesuffix("Config")


def prose(text):
    return " ".join((text or "").split()).replace("|", "\\|")


def summary(thing):
    return prose(inspect.cleandoc(thing.__dict__.get("__doc__") or thing.__doc__ or "").partition("\n\n")[0])


class Page:
    """The sections and catalogs that one model leads to, except those that `common` already has."""

    def __init__(self, heading, model, common=None, also=()):
        self.common = common
        self.models, self.catalogs = [model, *also], []
        self.lines = [f"# {heading}", "", "Written from the code by `make reference`. The rules are in"]
        self.lines += [
            "[Experiment files](../configuration.md), and `stages` has [its own page](../stages.md)."
        ]
        for each in self.models:  # grows as fields are described
            self.add_section(each, top=each is model)
        for catalog in self.catalogs:
            self.add_catalog(catalog)

    def link(self, item, name, kind):
        anchor = name.lower().replace(" ", "-")
        if self.common and item in getattr(self.common, kind):
            return f"[{name}](common.md#{anchor})"
        if item not in getattr(self, kind):
            getattr(self, kind).append(item)
        return f"[{name}](#{anchor})"

    def form(self, annotation):
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        if origin is typing.Annotated:
            return self.form(arguments[0])
        if origin is typing.Literal:
            return ", ".join(f"`{value}`" for value in arguments)
        if origin in (typing.Union, types.UnionType):
            return " or ".join(dict.fromkeys(self.form(each) for each in arguments if each is not type(None)))
        if origin is dict:
            return f"names to {self.form(arguments[1])}"
        if origin is not None:
            return f"list of {self.form(arguments[0])}"
        if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
            return self.link(annotation, title(annotation), "models")
        return WORDS.get(annotation, "anything")

    def add_section(self, model, top):
        self.lines += ["", f"## {'Top level' if top else title(model)}", ""]
        if model.__doc__ and not top:
            self.lines += [summary(model), ""]
        if issubclass(model, Part) and model.catalog.entries:
            listed = self.link(model.catalog, f"{model.catalog.kind.capitalize()} types", "catalogs")
            self.lines += [f"The arguments of the type go beside these keys: see {listed}.", ""]
        self.lines += ["| Key | Value | Default | Meaning |", "|---|---|---|---|"]
        for name, field in model.model_fields.items():
            if top and self.common and name in StyleConfig.model_fields:
                continue
            default = "" if top and name in FILLED_IN else "required" if field.is_required() else None
            cells = (self.form(field.annotation), default if default is not None else shown(field.default))
            self.lines.append(
                f"| `{field.alias or name}` | {' | '.join(cells)} | {prose(field.description)} |"
            )

    def add_catalog(self, catalog):
        self.lines += ["", f"## {catalog.kind.capitalize()} types", ""]
        self.lines += ["| Type | Arguments | Meaning |", "|---|---|---|"]
        for name in catalog.entries:
            factory = catalog.find(name)
            arguments = [
                f"`{key}`"
                if parameter.default is parameter.empty
                else f"`{key}: {literal(parameter.default)}`"
                for key, parameter in named_parameters(factory).items()
                if key not in catalog.supplied and key != "lr"
            ]
            self.lines.append(f"| `{name}` | {', '.join(arguments)} | {summary(factory)} |")

    def text(self):
        return "\n".join(self.lines) + "\n"


def literal(value):
    return json.dumps(value, default=lambda _: "...").replace('"', "")


def shown(default):
    plain = isinstance(default, str | int | float | tuple | list)
    return f"`{literal(default)}`" if plain else ""


def pages():
    common = Page("Keys of every style", StyleConfig, also=[OptimizerConfig])
    styles = {name: Page(f"Keys of `{name}`", find_style(name).Config, common) for name in STYLES}
    return {FOLDER / f"{name}.md": page.text() for name, page in {"common": common, **styles}.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path, text in pages().items():
        path.write_text(text)
