"""Logged conversations: the rows that `warm_start.dataset` reads, and that stored trees are written as."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from marl_support.envs.datasets import RowSource, read_rows
from marl_support.envs.protocol import Environment
from marl_support.errors import UserError
from marl_support.records.prompt import ChatPrompt
from marl_support.records.run import write_atomically
from marl_support.records.tree import Tree
from marl_support.rollout.env_runner import EnvRunner
from marl_support.training.sft import SFTExample

logger = logging.getLogger(__name__)
SETTING = "warm_start.dataset"
ROLE_COLUMNS = ("role", "agent", "name")
MAX_REPORTED_ROWS = 5


class Conversation(NamedTuple):
    role: str
    examples: list[SFTExample]
    location: str


class _TextPart(Struct):
    text: str


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_TextPart]
    name: str | None = None
    weight: Literal[0, 1] | None = None
    """0 keeps an assistant message as context only."""

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "".join(part.text for part in self.content)

    @property
    def chat_role(self) -> str:
        return "system" if self.role == "developer" else self.role


def read_conversations(
    source: RowSource, runner: EnvRunner, trained_roles: Sequence[str]
) -> list[Conversation]:
    """The conversations of `trained_roles`. Raises `UserError` with the locations of any invalid rows."""
    env = runner.env
    first_prompts = zip(env.roles, runner.reset(0, "train").prompts, strict=True)
    chat_roles = {role for role, prompt in first_prompts if isinstance(prompt, ChatPrompt)}
    conversations, problems = [], []
    for row in read_rows(source, SETTING):
        try:
            messages = _parse_messages(row.values.get("messages"))
            role = _find_role(row.values, messages, env.roles)
            examples = _list_examples(env, role, messages, role in chat_roles)
            conversations.append(Conversation(role, examples, f"{SETTING}: {row.location}"))
        except ValueError as error:
            problems.append(f"{row.location}: {error}")
    if problems:
        more = f"; and {len(problems) - MAX_REPORTED_ROWS} more" * (len(problems) > MAX_REPORTED_ROWS)
        raise UserError(f"{SETTING} has invalid rows. {'; '.join(problems[:MAX_REPORTED_ROWS])}{more}.")
    selected = [conversation for conversation in conversations if conversation.role in trained_roles]
    if not selected:
        raise UserError(f"{SETTING} has no conversation of a trained role ({', '.join(trained_roles)}).")
    if missing := sorted(set(trained_roles) - {conversation.role for conversation in selected}):
        logger.warning(
            f"{SETTING} has no conversation of {', '.join(missing)}, so the warm start skips them."
        )
    return selected


def _parse_messages(value: Any) -> list[_Message]:
    if value is None:
        raise ValueError("it has no `messages`")
    try:
        # A spreadsheet's cell holds the list as JSON text.
        return msgspec.convert(
            msgspec.json.decode(value) if isinstance(value, str) else value, list[_Message]
        )
    except msgspec.DecodeError as error:
        raise ValueError(f"`messages` is not a list of chat messages ({error})") from error


def _find_role(values: Mapping[str, Any], messages: Sequence[_Message], roles: Sequence[str]) -> str:
    """The row's own column names the role, or else its assistant messages do."""
    column = next((values[column] for column in ROLE_COLUMNS if values.get(column) is not None), None)
    names = {message.name for message in messages if message.role == "assistant" and message.name}
    candidates = [column] if column is not None else list(names or roles)
    if len(candidates) != 1:
        raise ValueError(f"it needs a `role`, one of {', '.join(roles)}")
    if candidates[0] not in roles:
        raise ValueError(f"the role {candidates[0]!r:.40} is not one of {', '.join(roles)}")
    return candidates[0]


def _list_examples(
    env: Environment, role: str, messages: Sequence[_Message], is_chat: bool
) -> list[SFTExample]:
    """One example for each assistant message, whose prompt is all that precedes it."""
    if not is_chat:  # The role is never shown a system message, so it must learn to do without one.
        messages = [message for message in messages if message.chat_role != "system"]
    examples = []
    for index, message in enumerate(messages):
        if message.role != "assistant" or message.weight == 0:
            continue
        if not index or messages[index - 1].role != "user" or not messages[index - 1].text.strip():
            raise ValueError("an assistant message does not follow a user message with text")
        if not message.text.strip():
            raise ValueError("an assistant message is empty")
        context = [{"role": earlier.chat_role, "content": earlier.text} for earlier in messages[:index]]
        prompt = ChatPrompt(context) if is_chat or index > 1 else messages[0].text
        examples.append(SFTExample(role, prompt, [env.normalize_action(role, message.text)]))
    if not examples:
        raise ValueError("it has no assistant message to learn from")
    return examples


def write_conversations(trees: Iterable[Tree], path: Path, successful_only: bool = False) -> int:
    """Write one JSON Lines row for each action in the trees' episodes, and return the number of rows."""
    rows = [row for tree in trees if not tree.failed for row in _list_rows(tree, successful_only)]
    write_atomically(path, msgspec.json.Encoder().encode_lines(rows))
    return len(rows)


def _list_rows(tree: Tree, successful_only: bool) -> Iterator[dict[str, Any]]:
    selected: dict[int | None, set[tuple[str, int]]] = {}
    for index, node in reversed(list(enumerate(tree.nodes))):
        selected[index] = {
            choice
            for branch in node.scored_branches
            if (selected[branch.child] if branch.child else branch.success or not successful_only)
            for choice in branch.choice.items()
        }
    for index, node in enumerate(tree.nodes):
        for role, sample_index in sorted(selected[index]):
            if not (text := node.samples[role][sample_index].text).strip():
                continue
            context = node.messages.get(role) or [{"role": "user", "content": node.prompts[role]}]
            messages = [{**one, "weight": 0} if one["role"] == "assistant" else one for one in context]
            yield {"role": role, "messages": [*messages, {"role": "assistant", "content": text}]}
