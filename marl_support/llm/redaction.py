"""Remove credentials from settings and URLs before they are stored, logged or shown."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

REDACTED = "REDACTED"
MIN_SECRET_LENGTH = 6
"""A shorter value is not searched for in free text, where it would match ordinary words."""

_URL = re.compile(
    r"(?P<scheme>\w+://)?(?P<userinfo>.*@)?(?P<host>[^/?#]*)(?P<path>[^?#]*)(?P<query>.*)", re.DOTALL
)
_PUBLIC_PATH_SEGMENT = re.compile(
    r"|v\d{1,2}((alpha|beta)\d?)?|ai|anthropic|api|chat|compat|compatible-mode|completions|deployments"
    r"|endpoints|engines|gateway|inference|litellm|llama|llm|models|ollama|openai|openapi|paas|proxy"
    r"|serving-endpoints|vllm"
)
_SECRET_SETTING = re.compile(
    r"token|(.*[_-])?(api[_-]?key|password|authorization|(access|api|auth|bearer|client|hf)[_-](token|secret))",
    re.IGNORECASE,
)
_SECRET_MAPPINGS = ("extra_headers", "extra_query")
_CONVENTIONAL_VARIABLE = re.compile(r"[A-Z][A-Z0-9]{0,14}(_[A-Z0-9]{1,15})*")


def is_variable_name(text: str) -> bool:
    """Whether `text` names an environment variable, as opposed to being a pasted key."""
    return bool(_CONVENTIONAL_VARIABLE.fullmatch(text)) or (text.isidentifier() and text in os.environ)


def list_private_segments(path: str) -> list[str]:
    """The segments of a URL path that may be a key: all but those that API servers commonly use."""
    return [segment for segment in path.split("/") if not _PUBLIC_PATH_SEGMENT.fullmatch(segment)]


def redact_url(url: str, *, keep_path: bool = False) -> str:
    """`url` without its user information, query and private path segments. Malformed URLs are accepted."""
    parts = _URL.fullmatch(url)
    assert parts is not None
    private = [] if keep_path else list_private_segments(parts["path"])
    path = "/".join(REDACTED if segment in private else segment for segment in parts["path"].split("/"))
    userinfo = f"{REDACTED}@" if parts["userinfo"] else ""
    query = f"?{REDACTED}" if parts["query"] else ""
    return f"{parts['scheme'] or ''}{userinfo}{parts['host']}{path}{query}"


def redact_secrets(config: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of nested or flattened settings that is safe to store or upload. It is idempotent."""
    return {key: _redact_value(str(key).split("."), value) for key, value in config.items()}


def _redact_value(key_path: list[str], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _redact_value([*key_path, *str(key).split(".")], item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_redact_value(key_path, item) for item in value]
    name = key_path[-1]
    if value is not None and any(key in _SECRET_MAPPINGS for key in key_path):
        return REDACTED
    if not isinstance(value, str):
        return value
    if _SECRET_SETTING.fullmatch(name) or (name == "api_key_env" and not is_variable_name(value)):
        return REDACTED
    if name == "url" or name.endswith("_url"):
        return redact_url(value)
    return redact_url(value, keep_path=True) if re.fullmatch(r"https?://\S+", value) else value


def redact_text(text: str, secrets: Iterable[str]) -> str:
    """`text` without any occurrence of `secrets`."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= MIN_SECRET_LENGTH:
            text = text.replace(secret, REDACTED)
    return text
