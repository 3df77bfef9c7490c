"""A prompt made of chat messages."""

from collections.abc import Iterable, Mapping
from typing import Self

type ChatMessage = dict[str, str]
"""`role` and `content`, as chat templates take them."""


class ChatPrompt(str):
    """Chat messages whose string value is a readable transcript, so they pass wherever a prompt does.

    A model reads `messages` through its chat template, never the transcript.
    """

    messages: list[ChatMessage]

    def __new__(cls, messages: Iterable[Mapping[str, str]]) -> Self:
        copied = [{"role": message["role"], "content": message["content"]} for message in messages]
        prompt = super().__new__(cls, "\n".join(f"{m['role']}: {m['content']}" for m in copied))
        prompt.messages = copied
        return prompt

    def __reduce__(self) -> tuple[type[Self], tuple[list[ChatMessage]]]:
        return type(self), (self.messages,)


def append_text(prompt: str, text: str) -> str:
    """Add `text` on a new line. In a `ChatPrompt` it extends the last user message, or starts one."""
    if not isinstance(prompt, ChatPrompt):
        return f"{prompt}\n{text}"
    *earlier, last = prompt.messages
    if last["role"] != "user":
        return ChatPrompt([*prompt.messages, {"role": "user", "content": text}])
    return ChatPrompt([*earlier, {"role": "user", "content": f"{last['content']}\n{text}"}])
