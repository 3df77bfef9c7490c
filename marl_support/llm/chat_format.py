"""Build the body of a chat completion request, and read the text of its response."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from marl_support.llm.endpoint import Endpoint
from marl_support.llm.prompts import Message

_REASONING = re.compile(r"\A\s*<think>.*?(</think>|\Z)|\A(?!\s*[{\[]).*?</think>", re.DOTALL)
_CODE_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class AttemptError(Exception):
    """One attempt gave no usable reply."""

    def __init__(self, cause: str, *, is_retryable: bool = False) -> None:
        super().__init__(cause)
        self.is_retryable = is_retryable


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot encode, with U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def is_strict_schema(schema: Any) -> bool:
    """Whether OpenAI's strict mode accepts `schema`: every object is closed and requires all properties."""
    if isinstance(schema, Mapping):
        if schema.get("type") == "object" and (
            schema.get("additionalProperties") is not False
            or set(schema.get("required", ())) != set(schema.get("properties", ()))
        ):
            return False
        return all(map(is_strict_schema, schema.values()))
    return all(map(is_strict_schema, schema)) if isinstance(schema, list | tuple) else True


def build_request(
    endpoint: Endpoint,
    messages: Sequence[Message],
    schema: Mapping[str, Any] | None,
    parameters: Mapping[str, Any],
) -> dict[str, Any]:
    """`parameters` replace the endpoint's request fields. A field whose value is None is not sent."""
    sent = [{**message, "content": replace_surrogates(message["content"])} for message in messages]
    if endpoint.merge_system_message and len(sent) > 1 and sent[0]["role"] == "system":
        instructions = sent.pop(0)["content"]
        sent[0]["content"] = f"{instructions}\n\n{sent[0]['content']}"
    request: dict[str, Any] = {
        "model": endpoint.model,
        "messages": sent,
        "temperature": endpoint.temperature,
        endpoint.max_tokens_parameter: endpoint.max_tokens,
        "reasoning_effort": endpoint.reasoning_effort,
    }
    if schema is not None and endpoint.structured_output != "none":
        request["response_format"] = {"type": endpoint.structured_output}
        if endpoint.structured_output == "json_schema":
            specification = {"name": "answer", "schema": dict(schema), "strict": is_strict_schema(schema)}
            request["response_format"]["json_schema"] = specification
    request = {**request, **parameters, **endpoint.extra_body}
    return {name: value for name, value in request.items() if value is not None}


def get_error_message(body: Any) -> str:
    """The message of an error body, in the forms that OpenAI, vLLM and FastAPI use."""
    while isinstance(body, dict) and (
        key := next((k for k in ("error", "message", "detail") if body.get(k)), None)
    ):
        body = body[key]
    return " ".join(replace_surrogates(str(body)).split())


def read_choices(response: Any) -> list[tuple[str, str | None]]:
    """The content and `finish_reason` of each choice. Raises `AttemptError` for an error or a refusal."""
    try:
        if response.get("error"):
            raise AttemptError(f"the server reported: {get_error_message(response)}", is_retryable=True)
        return [_read_choice(choice) for choice in response["choices"] or [None]]
    except LookupError, TypeError, AttributeError:
        raise AttemptError("the reply is not a chat completion", is_retryable=True) from None


def _read_choice(choice: Any) -> tuple[str, str | None]:
    finish_reason = choice.get("finish_reason")
    if finish_reason == "error":
        reason = get_error_message(choice.get("error") or "no message")
        raise AttemptError(f"the reply ended with finish_reason=error ({reason})", is_retryable=True)
    if choice["message"].get("refusal") or finish_reason == "content_filter":
        raise AttemptError("the model refused")
    content = choice["message"].get("content") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part["type"] == "text")
    return replace_surrogates(content), finish_reason


def extract_answer(content: str, expects_json: bool) -> str:
    """`content` without a leading reasoning block and, if JSON is expected, without a code fence."""
    answer = _REASONING.sub("", content).strip()
    if expects_json and not answer.startswith(("{", "[")) and (fenced := _CODE_FENCE.search(answer)):
        return fenced[1].strip()
    return answer


def normalize_json(text: str) -> str:
    """Write `4.0` as `4` and replace escaped lone surrogates. Text that is not JSON is returned unchanged."""
    try:
        value = json.loads(text, parse_float=lambda n: int(float(n)) if float(n).is_integer() else float(n))
    except ValueError, RecursionError:
        return text
    return replace_surrogates(json.dumps(value, ensure_ascii=False))
