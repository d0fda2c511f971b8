"""YAML and Python text as it was written, but for its secrets."""

import ast
import json
import re
from collections.abc import Collection, Iterator
from typing import Any

import yaml

from raysr.config.reader import KeyPath, read_yaml, value_at
from raysr.errors import InputError
from raysr.redaction import MASK, SHORTEST_SOUGHT, is_secret, map_secrets, redact_values

_COMMENT = re.compile(r"(?:^|(?<=\s))#.*", re.MULTILINE)
_SETTING = re.compile(r"""([\w.-]+)(["']?\]?\s*[:=]\s*["']?)([^\s"',;{}()]+)""")
_PLACEHOLDER = re.compile(r"[{}]|%s")


def secrets_in(values: Any) -> set[str]:
    found: set[str] = set()
    map_secrets(values, lambda key, secret: found.add(str(secret)))
    return found


def masked_yaml(text: str) -> str:
    """Comments and layout stay, unless a secret is written so that it cannot be replaced where it stands."""
    values = read_yaml(text, "", repeats=[]).values
    stored = redact_values(values)
    places = {
        (node.start_mark.index, node.end_mark.index): json.dumps(value_at(stored, path))
        for path, node in _scalars(yaml.compose(text, yaml.SafeLoader), ())
        if value_at(stored, path) != value_at(values, path)
    }
    for (start, end), shown in sorted(places.items(), reverse=True):
        text = text[:start] + shown + "\n" * text[start:end].endswith("\n") + text[end:]
    text = _COMMENT.sub(lambda comment: _masked_comment(comment[0], secrets_in(values)), text)
    try:
        if read_yaml(text, "", repeats=[]).values == stored:
            return text
    except InputError:  # a secret had an anchor
        pass
    return yaml.safe_dump(stored, sort_keys=False, allow_unicode=True)


def _scalars(node: yaml.Node | None, path: KeyPath) -> Iterator[tuple[KeyPath, yaml.Node]]:
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield from _scalars(value, (*path, str(key.value)))
    elif isinstance(node, yaml.SequenceNode):
        for index, value in enumerate(node.value):
            yield from _scalars(value, (*path, str(index)))
    elif node is not None:
        yield path, node


def _masked_comment(comment: str, secrets: Collection[str]) -> str:
    """A setting that was commented out is as secret as it was."""

    def masked(found: re.Match[str]) -> str:
        is_word = len(found[3]) < SHORTEST_SOUGHT  # as in "token: a patch of the image"
        return found[1] + found[2] + MASK if is_secret(found[1], found[3]) and not is_word else found[0]

    words = (redact_values(word) if "://" in word else word for word in comment.split(" "))
    return _replaced(_SETTING.sub(masked, " ".join(words)), dict.fromkeys(secrets, MASK))


def masked_python(source: bytes, secrets: Collection[str] = ()) -> bytes:
    """Masks the `secrets`, each text that is given to a secret's name, and the credentials of URIs."""
    tree, shown = ast.parse(source), dict.fromkeys(secrets, MASK)
    for node in ast.walk(tree):
        for name, value in _named_values(node):
            if (text := _text_of(value)) and is_secret(name, text) and not _names_a_variable(text):
                shown[text] = MASK
        if (text := _text_of(node)) and "://" in text:
            addresses = (word for word in text.split() if "://" in word and not _PLACEHOLDER.search(word))
            shown |= {address: redact_values(address) for address in addresses}
    # Undecodable bytes pass through, so a file in another encoding stays as it is.
    text = _replaced(source.decode(errors="surrogateescape"), shown, _identifiers(tree))
    return _COMMENT.sub(lambda comment: _masked_comment(comment[0], ()), text).encode(
        errors="surrogateescape"
    )


def _identifiers(tree: ast.AST) -> set[str]:
    fields = (
        value
        for node in ast.walk(tree)
        if not isinstance(node, ast.Constant)
        for _, value in ast.iter_fields(node)
    )
    return {name for value in fields if isinstance(value, str) for name in value.split(".")}


def _names_a_variable(text: str) -> bool:
    """As in `token_key = "HF_TOKEN"`."""
    return re.fullmatch(r"[A-Z]+(_[A-Z]+)+", text) is not None


def _text_of(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _named_values(node: ast.AST) -> Iterator[tuple[str, ast.AST | None]]:
    match node:
        case ast.Assign():
            yield from ((_name_of(target), node.value) for target in node.targets)
        case ast.AnnAssign():
            yield _name_of(node.target), node.value
        case ast.keyword(arg=str(name)):
            yield name, node.value
        case ast.Dict():
            yield from zip(map(_name_of, node.keys), node.values, strict=True)
        case ast.arguments():
            names = reversed([each.arg for each in (*node.posonlyargs, *node.args)])
            yield from zip(names, reversed(node.defaults), strict=False)
            yield from zip((each.arg for each in node.kwonlyargs), node.kw_defaults, strict=True)
        case ast.Call(args=[key, default]) if _name_of(node.func) in ("get", "getenv", "setdefault"):
            yield _text_of(key) or "", default


def _name_of(node: ast.AST | None) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(attr=name):
            return name
        case ast.Subscript():
            return _text_of(node.slice) or ""
    return _text_of(node) or ""


def _replaced(text: str, shown: dict[str, str], identifiers: Collection[str] = ()) -> str:
    """A short secret could be any word, and so is sought only between quotes. So is an identifier."""
    for secret in sorted(shown, key=len, reverse=True):
        if len(secret) >= SHORTEST_SOUGHT and secret not in identifiers:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", lambda _, new=shown[secret]: new, text)  # type: ignore[misc]
        else:
            for quote in "\"'":
                text = text.replace(quote + secret + quote, quote + shown[secret] + quote)
    return text
