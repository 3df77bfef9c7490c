"""The body of `/v1/chat/completions`: OpenAI's fields, and the grammar fields of vLLM and llama.cpp."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, PositiveInt, field_validator, model_validator
lazy from llguidance.gbnf_to_lark import any_to_lark

from marl_support.errors import UserError
from marl_support.policies.loaded_team import GenerationOptions

MAX_CHOICES = 64
NEUTRAL_VALUES: Mapping[str, Any] = frozendict(
    frequency_penalty=0,
    presence_penalty=0,
    repetition_penalty=1,
    logit_bias={},
    logprobs=False,
    top_logprobs=0,
    tools=[],
    tool_choice="none",
    store=False,
)
"""Fields that are accepted only with the value at which they have no effect."""
IGNORED_FIELDS = ("user", "metadata", "safety_identifier", "prompt_cache_key", "service_tier", "cache_prompt")
"""Fields that never change a completion."""


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[TextPart]

    def to_dict(self) -> dict[str, str]:
        content = self.content if isinstance(self.content, str) else "".join(p.text for p in self.content)
        return {"role": "system" if self.role == "developer" else self.role, "content": content}


class StructuredOutputs(_Body):
    grammar: str | None = None
    json_schema: dict[str, JsonValue] | None = Field(default=None, alias="json")
    choice: Annotated[list[str], Field(min_length=1)] | None = None


class JsonSchemaFormat(BaseModel):
    definition: dict[str, JsonValue] = Field(alias="schema")


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchemaFormat | None = None


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(_Body):
    model: str
    messages: list[ChatMessage] = Field(min_length=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=-1)
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    n: int = Field(1, ge=1, le=MAX_CHOICES)
    seed: int | None = None
    stop: list[Annotated[str, Field(min_length=1)]] = []
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    response_format: ResponseFormat = ResponseFormat(type="text")
    structured_outputs: StructuredOutputs = StructuredOutputs()
    grammar: str | None = None
    """Lark or GBNF. An empty string allows any text."""
    guided_grammar: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _drop_inert_fields(cls, body: dict[str, Any]) -> dict[str, Any]:
        fields = {name: value for name, value in body.items() if value is not None}
        for name, neutral_value in NEUTRAL_VALUES.items():
            if fields.pop(name, neutral_value) != neutral_value:
                raise ValueError(f"{name} is not supported.")
        return {name: value for name, value in fields.items() if name not in IGNORED_FIELDS}

    @field_validator("stop", mode="before")
    @classmethod
    def _wrap_single_string(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else stop

    @model_validator(mode="after")
    def _require_schema(self) -> Self:
        if self.response_format.type == "json_schema" and self.response_format.json_schema is None:
            raise ValueError("response_format.json_schema.schema is required.")
        return self

    def get_options(self) -> GenerationOptions:
        """Raises `UserError` if the grammar fields conflict or cannot be converted."""
        grammars = self._list_grammars()
        if len(grammars) > 1:
            raise UserError(
                "Give only one of grammar, guided_grammar, structured_outputs and response_format."
            )
        options = {
            "temperature": self.temperature,
            "seed": self.seed,
            "max_new_tokens": self.max_completion_tokens or self.max_tokens,
            "top_p": self.top_p,
            "top_k": None if self.top_k is None else max(self.top_k, 0),
            "stop_strings": self.stop,
        }
        return GenerationOptions.model_validate(options | ({"grammar": grammars.pop()} if grammars else {}))

    def _list_grammars(self) -> set[str]:
        """Every constraint of the request, in llguidance's Lark dialect."""
        outputs, response_format = self.structured_outputs, self.response_format
        texts = (self.grammar, self.guided_grammar, outputs.grammar)
        grammars = {_convert_grammar(text) for text in texts if text is not None}
        schemas = [outputs.json_schema]
        if response_format.type != "text":
            schemas.append(
                response_format.json_schema.definition if response_format.json_schema else {"type": "object"}
            )
        grammars |= {f"start: %json {json.dumps(schema)}" for schema in schemas if schema is not None}
        if outputs.choice:
            grammars.add(
                f"start: {' | '.join(json.dumps(each, ensure_ascii=False) for each in outputs.choice)}"
            )
        return grammars


def _convert_grammar(text: str) -> str:
    try:
        return text and any_to_lark(text)
    except Exception as error:  # The converter raises plain `Exception` and `AssertionError`.
        raise UserError(
            f"The grammar is neither Lark nor GBNF: {' '.join(str(error).split())[:200]}"
        ) from None
