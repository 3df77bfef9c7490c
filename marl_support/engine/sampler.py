"""Sample every role's completions in one batch, on a trie whose cache lasts from turn to turn."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from marl_support.engine import trie
from marl_support.engine.backbone import Backbone
from marl_support.engine.devices import report_out_of_memory
from marl_support.engine.head import BLOCKED_LOGIT
from marl_support.engine.sampling import Generation, SamplingRequest
from marl_support.engine.sequence import SequenceState, apply_defaults
from marl_support.engine.settings import SamplingSettings
from marl_support.engine.speculation import Speculator
from marl_support.engine.tokenization import Tokenization, TokenMask, pack_masks
from marl_support.errors import UserError

type RowKey = tuple[int, TokenMask]
"""The slot of a sequence's last token, and its mask. Sequences with equal keys share their logits."""


class TrieSampler:
    def __init__(self, backbone: Backbone, tokenization: Tokenization, sampling: SamplingSettings) -> None:
        self.backbone, self.tokenization, self.sampling = backbone, tokenization, sampling
        self.token_count, self.speculator = 0, Speculator()
        self._trie, self._capacity = trie.Trie(), 0
        self.reset_prefix_cache()

    def reset_prefix_cache(self) -> None:
        self._is_stale = True
        self._masks: dict[TokenMask, TokenMask] = {}
        self.backbone.finish_sampling()

    @report_out_of_memory()
    @torch.no_grad()
    def generate(self, requests: Sequence[SamplingRequest]) -> list[list[Generation]]:
        prompts = self.tokenization.encode_prompts([request.prompt for request in requests])
        groups = [self._start_sequences(r, prompt) for r, prompt in zip(requests, prompts, strict=True)]
        is_greedy = all(request.seed is None for request in requests)
        active: list[SequenceState] = []
        reserved = 0
        for group in sorted(
            filter(None, groups), key=lambda g: (g[0].request.adapter, g[0].completion.prompt)
        ):
            adapter, prompt = group[0].request.adapter, group[0].completion.prompt
            new_tokens = len(group) * group[0].max_new_tokens
            required = len(prompt) + new_tokens
            if self._is_stale or len(self._trie) + reserved + required > self._capacity:
                self._decode(active)
                active, reserved = [], 0
                if self._is_stale or len(self._trie) + required > self._capacity // 2:
                    self._trie, self._capacity = self.backbone.start_sampling(
                        self.sampling, required, is_greedy
                    )
                    self._is_stale, self._masks = False, {}
            path = self._trie.extend(adapter, trie.EMPTY, prompt)
            for sequence in group:
                sequence.path = path
            active += group
            reserved += new_tokens
        self._decode(active)
        return [[sequence.get_generation() for sequence in group] for group in groups]

    def validate_request(self, request: SamplingRequest) -> int:
        """Raise `UserError` if `generate` would reject `request`. Return its prompt's token count."""
        (prompt,) = self.tokenization.encode_prompts([request.prompt])
        self._start_sequences(replace(request, count=1), prompt)
        return len(prompt)

    def _start_sequences(self, request: SamplingRequest, prompt: list[int]) -> list[SequenceState]:
        if not prompt:
            raise UserError(
                f"The prompt for {request.adapter} is empty. Check its formatter and the transition."
            )
        request = apply_defaults(request, self.sampling)
        self.backbone.check_length(len(prompt) + (request.max_new_tokens or 0))
        return [SequenceState(request, index, prompt, self.tokenization) for index in range(request.count)]

    def _decode(self, sequences: list[SequenceState]) -> None:
        head = self.backbone.head
        try:
            while sequences := [sequence for sequence in sequences if sequence.advance()]:
                batches: dict[tuple, dict[RowKey, list[SequenceState]]] = defaultdict(
                    lambda: defaultdict(list)
                )
                for sequence in sequences:
                    sequence.extend_trie(self._trie)
                self._add_guesses(sequences)
                self._compute_pending_tokens()
                # On a GPU the masks are computed while the pass runs.
                for sequence in sequences:
                    request, mask = sequence.request, self._get_mask(sequence)
                    batch = batches[request.temperature, request.top_k, request.top_p, head.is_sparse(mask)]
                    batch[int(sequence.path[-1]), mask].append(sequence)
                for rows in batches.values():
                    for chunk in itertools.batched(rows.items(), head.max_rows, strict=False):
                        self._sample_tokens(dict(chunk))
        except BaseException:
            self._is_stale = True  # The trie may hold slots that were never computed.
            raise

    def _add_guesses(self, sequences: Sequence[SequenceState]) -> None:
        """Guesses join a pass that is due anyway, and leave room for every token that can be sampled."""
        if not self._trie.has_pending():
            return
        limit = self._capacity - sum(sequence.count_remaining_tokens() for sequence in sequences)
        for sequence in sequences:
            if guess := self.speculator.guess_continuation(sequence.completion.tokens):
                length = min(sequence.count_remaining_tokens() - 1, max(limit - len(self._trie), 0))
                self._trie.extend(sequence.request.adapter, sequence.path, guess[:length])

    def _compute_pending_tokens(self) -> None:
        for spans in self._trie.pop_pending(self.backbone.token_budget):
            self.backbone.extend_cache(spans)
            self.token_count += sum(len(span.tokens) for span in spans)

    def _get_mask(self, sequence: SequenceState) -> TokenMask:
        mask = sequence.compute_mask()
        if len(sequence.completion.tokens) < self.sampling.min_new_tokens:
            mask = self.tokenization.block_end_tokens(mask)
        return self._masks.setdefault(mask, mask)

    def _sample_tokens(self, rows: dict[RowKey, list[SequenceState]]) -> None:
        head, device = self.backbone.head, self.backbone.device
        request, masks = next(iter(rows.values()))[0].request, [mask for _, mask in rows]
        hidden = self.backbone.get_cached_hidden([slot for slot, _ in rows])
        log_probs, token_ids = head.compute_log_probs(hidden, masks, request.temperature)
        if request.top_k or (request.top_p or 1) < 1:
            kept = _select_nucleus(log_probs, request.top_k, request.top_p)
            log_probs = log_probs.masked_fill_(~kept, BLOCKED_LOGIT).log_softmax(-1)
            allowed = np.zeros((len(rows), head.vocabulary_size), dtype=bool)
            allowed[:, slice(None) if token_ids is None else token_ids.numpy()] = kept.cpu().numpy()
            masks = pack_masks(allowed)
        probs = log_probs.exp()
        # Row r of `draws` holds the uniform numbers of the sequences that share it. -1 means greedy.
        draws = np.zeros((len(rows), max(map(len, rows.values()))))
        for row, group in enumerate(rows.values()):
            draws[row, : len(group)] = [sequence.rng.random() if sequence.rng else -1 for sequence in group]
        columns = _invert_cdf(
            probs, torch.from_numpy(draws).to(device), float(draws.min()) < 0, float(draws.max()) >= 0
        )
        tokens = columns if token_ids is None else token_ids[columns]
        entropies = -torch.linalg.vecdot(probs, log_probs)[:, None].expand_as(columns)
        results = torch.stack((tokens.float(), log_probs.gather(1, columns), entropies), -1).cpu()
        if not results.isfinite().all():
            raise UserError(
                "The model's logits are not finite. Lower learning_rate, or set model.dtype=float32."
            )
        for group, mask, choices in zip(rows.values(), masks, results.tolist(), strict=True):
            for sequence, (token, log_prob, entropy) in zip(group, choices, strict=False):
                sequence.append_token(int(token), mask, log_prob, entropy)


def _invert_cdf(probs: Tensor, draws: Tensor, any_greedy: bool, any_sampled: bool) -> Tensor:
    columns = torch.zeros_like(draws, dtype=torch.int64)
    if any_sampled:
        cumulative = probs.cumsum(-1, dtype=torch.float64)
        columns = torch.searchsorted(cumulative, draws * cumulative[:, -1:], right=True)
    if any_greedy:
        columns = torch.where(draws < 0, probs.argmax(-1, keepdim=True), columns)
    return columns.clamp_(max=probs.shape[1] - 1)


def _select_nucleus(log_probs: Tensor, top_k: int | None, top_p: float | None) -> Tensor:
    """Return which tokens `top_k` and then `top_p` keep. The update uses the same set."""
    top, order = log_probs.topk(min(top_k or log_probs.shape[1], log_probs.shape[1]))
    probs = top.softmax(-1)
    kept = (probs.cumsum(-1) - probs < (top_p or 1)) & (probs > 0)
    return torch.zeros_like(log_probs, dtype=torch.bool).scatter_(1, order, kept)
