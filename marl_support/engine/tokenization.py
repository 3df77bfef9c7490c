"""Text to tokens and back, and which tokens may come next."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import llguidance.hf
import numpy as np
from llguidance import LLMatcher, LLTokenizer

from marl_support.engine.prompts import PromptEncoder, replace_surrogates
from marl_support.errors import UserError

type TokenMask = bytes | None
"""The allowed tokens, one bit each. None allows all."""


class Tokenization:
    def __init__(self, tokenizer: Any, model: Any, chat: bool) -> None:
        self.tokenizer = tokenizer
        self.prompt_encoder = encoder = PromptEncoder(tokenizer, chat)
        self.vocabulary_size: int = model.get_output_embeddings().weight.shape[0]
        turn_end, eos = encoder.get_turn_end_token(), tokenizer.eos_token_id
        candidates = [turn_end, eos] if encoder.uses_template else [eos, turn_end]
        candidates += np.atleast_1d(model.generation_config.eos_token_id).tolist()
        self.ends: list[int] = [token for token in dict.fromkeys(candidates) if token is not None]
        """The tokens that end a completion. Supervised training teaches the first."""
        self._compile_cached = lru_cache(maxsize=256)(self._compile_grammar)
        self.block_end_tokens = lru_cache(maxsize=256)(self._block_end_tokens)

    def encode_prompts(self, prompts: Sequence[str]) -> list[list[int]]:
        return self.prompt_encoder.encode(prompts)

    def encode_completions(self, texts: Sequence[str]) -> list[list[int]]:
        """Encode as a grammar does: SentencePiece adds no leading space, and control tokens stay text."""
        encode = self._grammar_tokenizer.tokenize_str
        return [[*encode(replace_surrogates(text)), self.ends[0]] for text in texts]

    def decode(self, tokens: list[int]) -> str:
        body = tokens[:-1] if tokens and tokens[-1] in self.ends else tokens
        return self.tokenizer.backend_tokenizer.decode(body, skip_special_tokens=True)

    @cached_property
    def _grammar_tokenizer(self) -> LLTokenizer:
        return llguidance.hf.from_tokenizer(self.tokenizer, n_vocab=self.vocabulary_size, eos_token=self.ends)

    def _compile_grammar(self, grammar: str) -> LLMatcher:
        matcher = LLMatcher(self._grammar_tokenizer, LLMatcher.grammar_from_lark(grammar), log_level=0)
        raise_on_matcher_error(matcher, "is not valid")
        return matcher

    def make_matcher(self, grammar: str) -> LLMatcher:
        """Raises `UserError` if the Lark `grammar` is not valid."""
        return self._compile_cached(grammar).deep_copy()

    def _block_end_tokens(self, mask: TokenMask) -> TokenMask:
        allowed = unpack_masks([mask], self.vocabulary_size)
        allowed[0, self.ends] = False
        return pack_masks(allowed)[0] if allowed.any() else mask


def raise_on_matcher_error(matcher: LLMatcher, problem: str) -> None:
    if matcher.is_error():
        raise UserError(f"The grammar {problem}: {matcher.get_error().strip().splitlines()[0]}")


def stack_masks(masks: Sequence[TokenMask], vocabulary_size: int) -> np.ndarray:
    """Return the masks' bytes, [masks, vocabulary_size / 8]."""
    length = (vocabulary_size + 7) // 8
    joined = bytearray().join(b"\xff" * length if mask is None else mask[:length] for mask in masks)
    return np.frombuffer(joined, dtype=np.uint8).reshape(len(masks), length)


def unpack_masks(masks: Sequence[TokenMask], vocabulary_size: int) -> np.ndarray:
    """Return the masks as booleans, [masks, vocabulary_size]."""
    bits = stack_masks(masks, vocabulary_size)
    return np.unpackbits(bits, axis=1, count=vocabulary_size, bitorder="little").view(bool)


def pack_masks(allowed: np.ndarray) -> list[TokenMask]:
    return [row.tobytes() for row in np.packbits(allowed, axis=1, bitorder="little")]
