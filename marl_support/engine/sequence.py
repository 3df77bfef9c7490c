"""One completion while it is sampled: its grammar, its stop conditions and its streamed text."""

import random
from dataclasses import replace

from marl_support.engine import trie
from marl_support.engine.sampling import Completion, Generation, SamplingRequest
from marl_support.engine.settings import SamplingSettings
from marl_support.engine.tokenization import Tokenization, TokenMask, raise_on_matcher_error


def apply_defaults(request: SamplingRequest, settings: SamplingSettings) -> SamplingRequest:
    return replace(
        request,
        stop_strings=tuple(filter(None, request.stop_strings)),
        max_new_tokens=request.max_new_tokens or settings.max_new_tokens,
        top_p=settings.top_p if request.top_p is None else request.top_p,
        top_k=settings.top_k if request.top_k is None else request.top_k,
    )


class SequenceState:
    def __init__(
        self, request: SamplingRequest, index: int, prompt: list[int], tokenization: Tokenization
    ) -> None:
        assert request.max_new_tokens is not None
        self.request, self.max_new_tokens = request, request.max_new_tokens
        self.completion = Completion(prompt)
        self.path = trie.EMPTY
        """The slots of the prompt, and of the tokens that have been added to the trie."""
        self.rng = None if request.seed is None else random.Random(request.seed + index)
        self._index, self._tokenization = index, tokenization
        self._matcher = None if request.grammar is None else tokenization.make_matcher(request.grammar)
        self._is_truncated = False

    def append_token(self, token: int, mask: TokenMask, log_prob: float, entropy: float) -> None:
        completion = self.completion
        completion.chosen.append(len(completion.tokens))
        completion.tokens.append(token)
        completion.masks.append(mask)
        completion.log_probs.append(log_prob)
        completion.entropies.append(entropy)

    def advance(self) -> bool:
        """Append the tokens that the grammar forces, and return whether another must be sampled."""
        tokens, request = self.completion.tokens, self.request
        is_finished = bool(tokens and tokens[-1] in self._tokenization.ends) or self._append_forced_tokens()
        is_finished = is_finished or bool(request.stop_strings and self._decode_text()[1])
        self._is_truncated = not is_finished and len(tokens) >= self.max_new_tokens
        is_active = not (
            is_finished or self._is_truncated or (request.is_cancelled and request.is_cancelled())
        )
        if request.on_text:
            request.on_text(self._index, self._get_stable_text() if is_active else self._decode_text()[0])
        return is_active

    def count_remaining_tokens(self) -> int:
        return self.max_new_tokens - len(self.completion.tokens)

    def extend_trie(self, token_trie: trie.Trie) -> None:
        added_count = len(self.path) - len(self.completion.prompt)
        self.path = token_trie.extend(self.request.adapter, self.path, self.completion.tokens[added_count:])

    def compute_mask(self) -> TokenMask:
        if self._matcher is None:
            return None
        mask = self._matcher.compute_bitmask()
        raise_on_matcher_error(self._matcher, f"of {self.request.adapter} failed during sampling")
        return mask

    def get_generation(self) -> Generation:
        return Generation(self._decode_text()[0], self.completion, self._is_truncated)

    def _append_forced_tokens(self) -> bool:
        """Return whether the tokens now complete the grammar."""
        tokens, matcher = self.completion.tokens, self._matcher
        if matcher is None:
            return False
        matcher.consume_tokens(tokens[-1:])
        forced = matcher.compute_ff_tokens()[: self.count_remaining_tokens()]
        matcher.consume_tokens(forced)
        tokens += forced
        raise_on_matcher_error(matcher, f"of {self.request.adapter} failed during sampling")
        return matcher.is_stopped()

    def _decode_text(self) -> tuple[str, bool]:
        """Return the text before the first stop string, and whether there was one."""
        text = self._tokenization.decode(self.completion.tokens)
        starts = [start for stop in self.request.stop_strings if (start := text.find(stop)) >= 0]
        return text[: min(starts, default=None)], bool(starts)

    def _get_stable_text(self) -> str:
        """Omit what later tokens may turn into a multi-byte character or a stop string."""
        text = self._decode_text()[0].rstrip("\ufffd")
        prefixes = (stop[:length] for stop in self.request.stop_strings for length in range(1, len(stop)))
        return text.removesuffix(max(filter(text.endswith, prefixes), key=len, default=""))
