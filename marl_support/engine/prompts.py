"""Prompts to token ids, through the model's chat template. It needs a tokenizer and no weights."""

import copy
import re
from collections.abc import Sequence
from datetime import date
from functools import cached_property
from typing import Any

from jinja2 import TemplateError
from tokenizers import AddedToken, normalizers

from marl_support.errors import UserError
from marl_support.records.prompt import ChatMessage, ChatPrompt

TEMPLATE_DATE = date(2024, 7, 26)
"""Replaces today's date in a chat template, so a prompt has the same ids on every day."""
DATE_CALL = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
ESCAPE = "\ufdd0"
"""A Unicode noncharacter. Inside a control token's text it prevents the match, and is then removed."""
SURROGATE = re.compile("[\ud800-\udfff]")
OPEN_THINK_BLOCK = re.compile(r"<think>\s*\Z")
MARKUP = re.compile(r"[<\[].+[>\]]")


def replace_surrogates(text: str) -> str:
    """Lone surrogates cannot be encoded as UTF-8, so the tokenizer would raise."""
    return SURROGATE.sub("\ufffd", text)


class PromptEncoder:
    """Encodes as `apply_chat_template` does, except that control tokens in a message stay plain text.

    With `chat=False`, only a `ChatPrompt` goes through the template. The template's own
    `sanitize_control_tokens` is not used, since it returns no text and the stock trainers need text.
    """

    def __init__(self, tokenizer: Any, chat: bool) -> None:
        self.tokenizer = tokenizer
        self.uses_template = chat and bool(tokenizer.chat_template)
        self._control_tokens: dict[str, int] = {
            token.content: token_id
            for token_id, token in tokenizer.added_tokens_decoder.items()
            if len(token.content) > 1 and (token.special or MARKUP.fullmatch(token.content))
        }
        longest_first = sorted(self._control_tokens, key=len, reverse=True)
        self._control_pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def encode(self, prompts: Sequence[str]) -> list[list[int]]:
        return [self._encode_text(self.render(prompt), self._is_templated(prompt)) for prompt in prompts]

    def render(self, prompt: str) -> str:
        """Return the text that the model reads. Control tokens in a message hold `ESCAPE`."""
        if not self._is_templated(prompt):
            return replace_surrogates(prompt)
        messages = (
            prompt.messages if isinstance(prompt, ChatPrompt) else [{"role": "user", "content": prompt}]
        )
        escaped = [message | {"content": self._escape(message["content"])} for message in messages]
        text = self._apply_template(escaped, add_generation_prompt=True)
        # Some templates ignore `enable_thinking`, and would spend the completion on reasoning.
        return f"{text.rstrip()}\n\n</think>\n\n" if OPEN_THINK_BLOCK.search(text) else text

    def get_turn_end_token(self) -> int | None:
        """Return the control token with which the template ends an assistant message, if it has one."""
        if not self.tokenizer.chat_template:
            return None
        messages = [{"role": "user", "content": "a"}, {"role": "assistant", "content": ESCAPE}]
        suffix = self._apply_template(messages, add_generation_prompt=False).partition(ESCAPE)[2]
        match = self._control_pattern.match(suffix.lstrip())
        return self._control_tokens[match[0]] if match else None

    def make_stock_tokenizer(self) -> Any:
        """Return a tokenizer for which `tokenizer(render_for_stock(prompt))` gives the ids of `encode`."""
        tokenizer = copy.deepcopy(self._escaping_tokenizer)
        if self.uses_template:
            tokenizer.backend_tokenizer.post_processor = None
        return tokenizer

    def render_for_stock(self, prompt: str) -> str:
        """Return `render(prompt)` without a prefix that `make_stock_tokenizer()` adds by itself."""
        if self.uses_template or not isinstance(prompt, ChatPrompt):
            return self.render(prompt)
        return self.render(prompt).removeprefix(self.tokenizer.decode(self.tokenizer("")["input_ids"]))

    def _is_templated(self, prompt: str) -> bool:
        return self.uses_template or isinstance(prompt, ChatPrompt)

    def _escape(self, content: str) -> str:
        return self._control_pattern.sub(
            lambda match: match[0][0] + ESCAPE + match[0][1:], replace_surrogates(content)
        )

    def _encode_text(self, text: str, is_templated: bool) -> list[int]:
        tokenizer = self._escaping_tokenizer if ESCAPE in text else self.tokenizer
        return tokenizer.encode(text, add_special_tokens=not is_templated, verbose=False)

    @cached_property
    def _template(self) -> str:
        template = self.tokenizer.get_chat_template()
        return DATE_CALL.sub(lambda call: repr(TEMPLATE_DATE.strftime(call[2])), template)

    @cached_property
    def _escaping_tokenizer(self) -> Any:
        tokenizer = copy.deepcopy(self.tokenizer)
        backend = tokenizer.backend_tokenizer
        # Control tokens must be matched before the normalizer removes `ESCAPE`.
        backend.add_tokens(
            [
                AddedToken(t.content, lstrip=t.lstrip, rstrip=t.rstrip, normalized=False, special=t.special)
                for t in tokenizer.added_tokens_decoder.values()
                if t.normalized and t.content in self._control_tokens
            ]
        )
        steps = [normalizers.Replace(ESCAPE, "")]
        if backend.normalizer is not None:
            steps.append(backend.normalizer)
        backend.normalizer = normalizers.Sequence(steps)
        return tokenizer

    def _apply_template(self, messages: list[ChatMessage], add_generation_prompt: bool) -> str:
        name = self.tokenizer.name_or_path
        if not self.tokenizer.chat_template:
            raise UserError(
                f"A prompt is a list of chat messages, but model.name={name} has no chat template. "
                "Use an instruct model, or give the prompt as text."
            )
        try:
            return self.tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                enable_thinking=False,
                chat_template=self._template,
            )
        except TemplateError as error:
            if [message["role"] for message in messages[:2]] != ["system", "user"]:
                raise UserError(f"The chat template of {name} rejects a prompt: {error}") from error
        # The templates of Gemma 2 and some Mistral models have no system role.
        system, user, *rest = messages
        merged = {"role": "user", "content": f"{system['content']}\n\n{user['content']}"}
        return self._apply_template([merged, *rest], add_generation_prompt)
