"""An endpoint's `base_url`, `model`, request parameters, `timeout` and retry settings."""

import ipaddress
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, ValidationError, field_validator

from marl_support.errors import UserError
from marl_support.llm.redaction import REDACTED, is_variable_name, list_private_segments, redact_url

_RESERVED_BODY_FIELDS = frozenset({"model", "messages", "stream", "n"})


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def read_api_key(variable: str) -> str | None:
    """The key in the environment variable `variable`, or None if that is unset or blank."""
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UserError(f"{variable} contains an invisible or non-ASCII character. Set it again.")
    return key or None


def _reject_redacted(value: str) -> str:
    if REDACTED in value:
        raise ValueError("a stored config does not keep this value, so give it again")
    return value


def _validate_url(url: str) -> str:
    if re.search(r"[@?#]", url):
        raise ValueError("it must have no user name, password or query; keys come from environment variables")
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not re.fullmatch(r"[!-~]+", url):
        raise ValueError("it must be an http:// or https:// URL")
    return _reject_redacted(url)


def _validate_variable_name(name: str) -> str:
    if not is_variable_name(name):
        raise ValueError("it takes names of environment variables, such as OPENAI_API_KEY, and never a key")
    return _reject_redacted(name)


type BaseUrl = Annotated[str, AfterValidator(_validate_url)]
type HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
type HeaderValue = Annotated[str, Field(pattern=r"^[!-~]([ -~]*[!-~])?$"), AfterValidator(_reject_redacted)]


ACCESS_SETTINGS = frozenset(
    ("api_key_env", "cache_dir", "concurrency", "timeout", "retries", "backoff", "max_consecutive_failures")
)
"""The settings of an `Endpoint` that change no completion."""


class Endpoint(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        protected_namespaces=(),
        hide_input_in_errors=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )

    base_url: BaseUrl = Field(repr=False)
    model: str = Field(min_length=1)
    api_key_env: tuple[Annotated[str, AfterValidator(_validate_variable_name)], ...] = ()
    """Variables to read keys from, in failover order. Empty for a server that needs none."""
    temperature: Annotated[float, Field(ge=0)] | None = 0.0
    """None sends no temperature, which reasoning models require."""
    max_tokens: Annotated[int, Field(ge=1)] | None = 256
    max_tokens_parameter: Literal["max_completion_tokens", "max_tokens"] = "max_completion_tokens"
    """The request field that carries `max_tokens`. Older servers know only the second."""
    reasoning_effort: str | None = None
    structured_output: Literal["json_schema", "json_object", "none"] = "json_schema"
    """The strongest `response_format` that the server accepts."""
    merge_system_message: bool = False
    """Prepend the system message to the first user message, for chat templates with no system role."""
    extra_body: dict[str, JsonValue] = {}
    extra_headers: dict[HeaderName, HeaderValue] = Field({}, repr=False)
    extra_query: dict[str, HeaderValue] = Field({}, repr=False)
    concurrency: int = Field(8, ge=1)
    timeout: float = Field(60.0, gt=0)
    """Seconds for one whole attempt."""
    retries: int = Field(3, ge=0)
    backoff: float = Field(0.5, ge=0)
    """Seconds before the first retry. Each later delay is twice as long."""
    max_consecutive_failures: int = Field(20, ge=1)
    cache_dir: Path | None = None

    @field_validator("extra_body")
    @classmethod
    def _reject_reserved_fields(cls, extra_body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if reserved := sorted(extra_body.keys() & _RESERVED_BODY_FIELDS):
            raise ValueError(f"it cannot set {reserved[0]}")
        return extra_body

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], name: str) -> Self:
        """Validate the config section `name`. Errors omit values, since one may be a pasted key."""
        try:
            return cls.model_validate(dict(settings))
        except ValidationError as error:
            raise UserError("; ".join(_describe_error(name, each) for each in error.errors())) from None

    @property
    def redacted_url(self) -> str:
        return redact_url(self.base_url)

    def read_keys(self) -> list[str]:
        keys = [key for variable in self.api_key_env if (key := read_api_key(variable))]
        if self.api_key_env and not keys:
            raise UserError(f"{self.redacted_url} needs an API key. Set {' or '.join(self.api_key_env)}.")
        return list(dict.fromkeys(keys))

    def list_private_values(self) -> list[str]:
        """The parts of these settings that may be credentials."""
        header_words = [word for value in self.extra_headers.values() for word in value.split()]
        segments = list_private_segments(urlsplit(self.base_url).path)
        return [*segments, *header_words, *self.extra_query.values()]


def _describe_error(name: str, error: Mapping[str, Any]) -> str:
    setting, reason = f"{name}.{error['loc'][0]}", error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        hint = f" (put a key in an environment variable, and name that in {name}.api_key_env)"
        reason = f"there is no such setting{hint if 'key' in str(error['loc'][0]) else ''}"
    return f"{setting}: {reason}"


def validate_endpoint_settings(
    settings: Mapping[str, Any], name: str, endpoint_class: type[Endpoint] = Endpoint
) -> None:
    """Validate an endpoint that may be unused: `base_url` and `model` may be unset, and no key is read."""
    placeholders = {"base_url": "http://localhost", "model": "unused"}
    given = {key: value for key, value in settings.items() if key != "kind"}
    unset = {key: value for key, value in placeholders.items() if given.get(key) is None}
    endpoint_class.from_settings(given | unset, name)
