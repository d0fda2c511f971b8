"""The templates of raysr's pages."""

import base64
import functools
from pathlib import Path

import jinja2

from raysr.views.wording import format_score, format_seconds, format_value


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


TEMPLATES = Path(__file__).with_name("templates")


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(score=format_score, value=format_value, seconds=format_seconds, uri=data_uri)
    return templates


def render(template: str, **values: object) -> str:
    return _templates().get_template(template).render(values)
