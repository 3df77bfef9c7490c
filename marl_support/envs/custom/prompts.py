"""Text and chat prompts of `env=custom`."""

from collections.abc import Mapping, Sequence
from typing import Any

from marl_support.records.prompt import ChatPrompt, append_text

ANSWER_PREFIX = "Your answer: "
NEXT_TURN_REQUEST = "Answer again."


def parse_prompt(value: object) -> str | None:
    """`value` as text or a `ChatPrompt`, or None if it is empty or neither."""
    if isinstance(value, str):
        return value or None
    if isinstance(value, list | tuple) and value and all(map(_is_message, value)):
        return ChatPrompt(value)
    return None


def _is_message(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(value.get(key), str) for key in ("role", "content"))


def export_prompt(prompt: str) -> Any:
    """The form that a user's function receives: text, or its own copy of the messages."""
    return [dict(message) for message in prompt.messages] if isinstance(prompt, ChatPrompt) else prompt


def continue_chat(task_prompt: ChatPrompt, text: str, completions: Sequence[str]) -> ChatPrompt:
    """Turn a transition's `text` back into messages, so that later turns keep the chat template.

    Where `text` quotes the role's earlier `completions`, they become assistant messages. Text that does
    not start with `task_prompt` replaces all but its system messages.
    """
    if not text.startswith(task_prompt):
        system_messages = [message for message in task_prompt.messages if message["role"] == "system"]
        return ChatPrompt([*system_messages, {"role": "user", "content": text}])
    prompt, remainder = task_prompt, text.removeprefix(task_prompt)
    for completion in completions:
        before, quoted, after = remainder.partition(f"\n{ANSWER_PREFIX}{completion}")
        if quoted:
            messages = _end_with_user_message(prompt, before).messages
            prompt, remainder = ChatPrompt([*messages, {"role": "assistant", "content": completion}]), after
    return _end_with_user_message(prompt, remainder)


def _end_with_user_message(prompt: ChatPrompt, text: str) -> ChatPrompt:
    text = text.strip("\n") or (NEXT_TURN_REQUEST if prompt.messages[-1]["role"] == "assistant" else "")
    extended = append_text(prompt, text) if text else prompt
    assert isinstance(extended, ChatPrompt)
    return extended
