"""The rules by which OpenAI's chat completions service rejects a request with HTTP 400."""

import re
from collections.abc import Iterator
from typing import Any

KNOWN_PARAMETERS = {
    *(
        "model",
        "messages",
        "temperature",
        "top_p",
        "max_tokens",
        "max_completion_tokens",
        "n",
        "seed",
        "stop",
    ),
    *("response_format", "reasoning_effort", "stream", "frequency_penalty", "presence_penalty", "user"),
}
UNSUPPORTED_KEYWORDS = {"allOf", "oneOf", "not", "if", "then", "else", "patternProperties", "uniqueItems"}


def find_violations(body: dict[str, Any], extra_parameters: set[str]) -> Iterator[str]:
    for name in body.keys() - KNOWN_PARAMETERS - extra_parameters:
        yield f"Unrecognized request argument supplied: {name}"
    if {"max_tokens", "max_completion_tokens"} <= body.keys():
        yield "max_tokens and max_completion_tokens cannot both be set."
    if not 0 <= body.get("temperature", 1) <= 2:
        yield "temperature must be between 0 and 2."
    if not -(2**63) <= body.get("seed", 0) < 2**63:
        yield "seed is out of range."
    if isinstance(body.get("stop"), list) and not 1 <= len(body["stop"]) <= 4:
        yield "stop takes 1 to 4 strings."
    for message in body["messages"]:
        if message["role"] not in ("system", "developer", "user", "assistant"):
            yield f"Invalid message role: {message['role']}"
    yield from _find_model_violations(body)
    yield from _find_format_violations(body)


def _find_model_violations(body: dict[str, Any]) -> Iterator[str]:
    if re.match(r"o\d|gpt-5", body["model"]):
        for name in body.keys() & {"max_tokens", "stop"}:
            yield f"Unsupported parameter: '{name}' is not supported with this model."
        if body.get("temperature", 1) != 1:
            yield "Unsupported value: 'temperature' supports only the default with this model."
    elif "reasoning_effort" in body:
        yield "Unrecognized request argument supplied: reasoning_effort"
    if body["model"].startswith("gemma") and body["messages"][0]["role"] == "system":
        yield "System role not supported"


def _find_format_violations(body: dict[str, Any]) -> Iterator[str]:
    response_format = body.get("response_format", {"type": "text"})
    if response_format["type"] == "json_object" and "json" not in str(body["messages"]).lower():
        yield "messages must contain the word 'json' to use response_format json_object."
    if response_format["type"] == "json_schema":
        specification = response_format["json_schema"]
        if not re.fullmatch(r"[\w-]{1,64}", specification["name"]):
            yield "Invalid json_schema.name."
        if specification["schema"].get("type") != "object":
            yield "The schema's root must be an object."
        if specification.get("strict"):
            yield from _find_strict_violations(specification["schema"])


def _find_strict_violations(schema: dict[str, Any]) -> Iterator[str]:
    for keyword in schema.keys() & UNSUPPORTED_KEYWORDS:
        yield f"'{keyword}' is not permitted in a strict schema."
    properties = schema.get("properties", {})
    if schema.get("type") == "object":
        if schema.get("additionalProperties") is not False:
            yield "'additionalProperties' must be false."
        for name in properties.keys() - set(schema.get("required", ())):
            yield f"'required' must include every key in properties. Missing '{name}'."
    children = [*properties.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    for child in children + ([schema["items"]] if "items" in schema else []):
        yield from _find_strict_violations(child)
