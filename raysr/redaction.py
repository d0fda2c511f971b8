"""Keeps credentials out of what is shown or stored, and escape codes out of the terminal."""

import functools
import re
from collections.abc import Callable
from typing import Any

MASK = "***"
VARIABLE = re.compile(r"\$\{env:([A-Za-z_][A-Za-z0-9_]*)\}")
SHORTEST_SOUGHT = 6
"""A shorter secret is masked under its key, but not sought in other text, where it could be any word."""

# Up to the last `@`, since people paste secrets that hold `@`, `/` or `?` without escaping them.
_USER = r"[^\s/:@?]*:(?!\d+(?:/[^\s?]*)?\?)"  # and not a host, whose port a query follows
_USER_AND_PASSWORD = re.compile(rf"(?<=://)()((?:{_USER}\S*|[^\s/?]+))(?=@)")
# Where the text is the URI, the password can hold spaces too.
_LEADING_URI = re.compile(rf"^([\w+]+://)({_USER}.*)(?=@)")
_SECRET_OPTION = re.compile(
    r"([?&;][\w-]*(?:token|secret|password|passwd|pwd|key|sig|signature|credential)[\w-]*=)([^&;\s'\"]+)",
    re.IGNORECASE,
)
_ONLY_A_VARIABLE = re.compile(rf"(?:[\w.-]*:|{VARIABLE.pattern}:)?{VARIABLE.pattern}")
# Control characters but the tab and the newline, overrides of the text's direction, and undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

# These match a key's last words, in lower case and joined by `_`.
_PASSWORD_KEY = re.compile(
    r"(?:password|passwd|passphrase|passcode)s?$|(?:^|_)pwd$(?<!^pwd)"
    r"|(?:^|_)(?:db|database|smtp|mail|email|s?ftp|ssh|proxy|user|admin|login)_pass$"  # and not `low_pass`
)
_GROUP_KEY = re.compile(r"(?:^|_)(?:secrets|credentials?|auth|api_keys)$")
_SECRET_KEY = re.compile(
    r"(?:token|secret|authorization|webhook|webhook_url|connection_string)$|(?:^|_)(?:jwt|bearer|cookie)$"
    r"|(?:^|_)(?:api|access|secret|private|auth|account|app|client|service|subscription|licen[cs]e|signing"
    r"|encryption|ssh|sas|deploy|consumer|aws|s3|azure|gcp|google|gemini|github|kaggle|hf|huggingface|wandb"
    r"|comet|neptune|roboflow|slack|openai|anthropic)_?key(?:_id|_base)?$"
)
_AFTER_THE_NAME = re.compile(r"_?\d+$|_(?:value|str)$")  # as in `hf_token_2`
# A transformer's tokens are no secrets, whether the key says so (`pad_token`) or the value (`token: cls`).
_OF_A_MODEL = (
    "bos|eos|pad|padding|unk|sep|cls|class|mask|start|end|stop|blank|null|special|placeholder|initializer"
    "|image|patch|query|register|dist|distillation|global|pool|pooling|mean|avg|max|first|last|none|per"
)
_MODEL_TOKEN_KEY = re.compile(rf"(?:^|_)(?:{_OF_A_MODEL})_?token$")
_HOW_A_TOKEN_IS_MADE = (
    "learned|learnt|learnable|trainable|fixed|frozen|shared|random|normal|uniform|zeros?|ones|constant"
    "|average|sum|add|concat|prepend|append|ignore|project|linear|conv|mlp|attention|attn"
    "|pixel|window|channel|spatial|auto"
)
_MODEL_TOKEN = re.compile(rf"{_OF_A_MODEL}|{_HOW_A_TOKEN_IS_MADE}|<[^<>]{{1,16}}>|\[[A-Z]{{1,8}}\]")
_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+")

_hidden: dict[str, str] = {}
"""The secrets that this process has met, each with what messages show in its place."""


def printable(text: str) -> str:
    """The text with what a terminal would obey written out, as in `\\x1b`. Any name or value can hold it."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


@functools.lru_cache(maxsize=4096)
def _words(key: str) -> str:
    """`generator.apiKey` and `X-Api-Key` both end in `api_key`."""
    return _AFTER_THE_NAME.sub("", "_".join(_WORD.findall(key.rpartition(".")[2])).lower())


@functools.lru_cache(maxsize=4096)
def names_a_secret(key: str) -> bool:
    words = _words(key)
    named = any(pattern.search(words) for pattern in (_PASSWORD_KEY, _GROUP_KEY, _SECRET_KEY))
    return named and not _MODEL_TOKEN_KEY.search(words)


def is_secret(key: str, value: Any) -> bool:
    """Whether this is a secret written out. A switch, a count or a `${env:NAME}` is none."""
    if not names_a_secret(key):
        return False
    if not isinstance(value, str):
        is_too_long_for_a_count = type(value) is int and value >= 10**8
        is_password = type(value) in (int, float) and bool(_PASSWORD_KEY.search(_words(key)))
        return is_password or is_too_long_for_a_count
    is_models = _words(key).endswith("token") and _MODEL_TOKEN.fullmatch(value)
    return value not in ("", key) and not is_models and not VARIABLE.search(value)


def map_secrets(values: Any, change: Callable[[str, Any], Any], key: str = "") -> Any:
    """Nested mappings and lists, with `change(key, secret)` in place of each secret."""
    if isinstance(values, list | tuple):
        return [map_secrets(each, change, key) for each in values]
    if not isinstance(values, dict):
        return change(key.rpartition(".")[2], values) if is_secret(key, values) else values
    # All of `credentials: {...}` is secret. With a `type` it is a loss or the like, which has that name.
    is_group = names_a_secret(key) and _GROUP_KEY.search(_words(key)) and "type" not in values
    return {
        name: map_secrets(each, change, f"{name}_secret" if is_group else str(name))
        for name, each in values.items()
    }


def hide(secret: str, shown: str = MASK) -> None:
    """From here on `redact` takes this out of any text, such as an error of the user's own code."""
    if len(secret) >= SHORTEST_SOUGHT:
        _hidden[secret] = shown


def hide_secrets_in(values: Any) -> None:
    map_secrets(values, lambda key, secret: hide(str(secret)))


def redact(text: str) -> str:
    """A message without the credentials of URIs, and without the secrets that `hide` was given."""
    for secret in sorted(_hidden, key=len, reverse=True):
        text = text.replace(secret, _hidden[secret])
    return _redact_uris(text)


def _redact_uris(text: str) -> str:
    def masked(found: re.Match[str]) -> str:
        return found[0] if _ONLY_A_VARIABLE.fullmatch(found[2]) else found[1] + MASK

    for pattern in (_LEADING_URI, _USER_AND_PASSWORD, _SECRET_OPTION):
        text = pattern.sub(masked, text)
    return text


def redact_values(values: Any) -> Any:
    """Nested mappings and lists as they may be stored: secrets and the credentials of URIs are masked.

    The result depends on the values alone, so that two commands can compare what they store.
    """
    return _without_uri_credentials(map_secrets(values, lambda key, secret: MASK))


def without_secrets(values: Any) -> Any:
    """The values without the keys that hold a secret, which can be renewed or move into a variable."""
    if isinstance(values, list | tuple):
        return [without_secrets(each) for each in values]
    if not isinstance(values, dict):
        return redact_values(values)
    kept = {}
    for key, each in redact_values(values).items():
        is_withheld = isinstance(each, str) and (each == MASK or VARIABLE.search(each))
        if not (is_withheld and names_a_secret(str(key))):
            kept[key] = without_secrets(each)
    return kept


def _without_uri_credentials(values: Any) -> Any:
    if isinstance(values, dict):
        return {key: _without_uri_credentials(value) for key, value in values.items()}
    if isinstance(values, list):
        return [_without_uri_credentials(value) for value in values]
    return _redact_uris(values) if isinstance(values, str) else values
