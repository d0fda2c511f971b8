"""Writes a translated experiment as YAML that people can read and edit."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import yaml

from raysr.redaction import MASK, printable, redact, redact_values

_WIDTH = 110
_SHORT_MAPPING = 80


def _has_mapping(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_has_mapping, value)))


class _Dumper(yaml.SafeDumper):
    """Writes short mappings on one line, but never the outermost."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_mapping(self, tag: str, mapping: Any, flow_style: bool | None = None) -> yaml.MappingNode:
        flat = not any(map(_has_mapping, mapping.values()))
        return super().represent_mapping(tag, mapping, flat and len(str(mapping)) <= _SHORT_MAPPING)

    def serialize(self, node: Any) -> None:
        node.flow_style = False
        super().serialize(node)


# raysr reads `1e5` as a number, so such a text needs quotes.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+\d._]+[eE][-+]?\d+$"), None)


def experiment_text(values: dict[str, Any], source: str, notes: Sequence[str]) -> str:
    values = redact_values(values)
    if MASK in str(values):
        notes = [*notes, f'Secrets are masked as {MASK}. Write "${{env:NAME}}" there, and set that variable.']
    comments = [f"# Converted from {printable(' '.join(source.split()))} by `raysr convert`."]
    for note in notes:
        comments += textwrap.wrap(
            printable(redact(note)),
            _WIDTH,
            initial_indent="# - ",
            subsequent_indent="#   ",
            break_on_hyphens=False,
        )
    plain = {key: value for key, value in values.items() if not isinstance(value, dict)}
    blocks = [plain, *({key: value} for key, value in values.items() if key not in plain)]
    texts = (
        yaml.dump(
            one, Dumper=_Dumper, default_flow_style=None, sort_keys=False, width=_WIDTH, allow_unicode=True
        )
        for one in blocks
    )
    return "\n".join([*comments, *texts])
