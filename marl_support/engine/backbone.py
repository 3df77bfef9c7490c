"""One base model that holds every role's adapter and runs on token tries."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.modeling_layers import GradientCheckpointingLayer

from marl_support.engine import architectures, attention, trie
from marl_support.engine.adapters import AdapterSet
from marl_support.engine.devices import report_out_of_memory
from marl_support.engine.executor import ModuleExecutor
from marl_support.engine.fused_decoder import can_fuse
from marl_support.engine.fused_executor import FusedExecutor
from marl_support.engine.head import Head
from marl_support.engine.kv_cache import HIDDEN, UpdateCache
from marl_support.engine.linear import enable_onednn
from marl_support.engine.settings import SamplingSettings
from marl_support.errors import UserError

PROBE = ([5, 9, 13, 17, 21, 25], [5, 9, 14, 18, 22, 26])


class Backbone(AdapterSet):
    def __init__(
        self, model: Any, token_budget: int | None = None, activation_checkpointing: bool = False
    ) -> None:
        architectures.check_architecture(model)
        super().__init__(model.eval())
        self.config = model.config.get_text_config()
        self.device: torch.device = model.device
        self.token_budget = token_budget or architectures.choose_token_budget(
            model, self.device, model.dtype, activation_checkpointing
        )
        self.context_length = architectures.get_context_length(self.config)
        self.head = Head(model)
        self.expects_updates = False
        """Set it if `encode` follows sampling, so that the sampler keeps what the update can reuse."""
        windows = self._switch_to_tree_attention()
        self.executor: ModuleExecutor | FusedExecutor
        if can_fuse(model) and not activation_checkpointing:
            self.executor = FusedExecutor(self, windows, self.token_budget)
            enable_onednn(model.get_output_embeddings())
        else:
            self.executor = ModuleExecutor(self)
            for layer in model.modules():
                enable_onednn(layer)
        if activation_checkpointing:
            model.activation_checkpointing_enable({"use_reentrant": False})
            for module in model.modules():
                # Only the layers themselves leave eval mode, so dropout stays off.
                module.training = isinstance(module, GradientCheckpointingLayer)

    @report_out_of_memory()
    @torch.no_grad()
    def _switch_to_tree_attention(self) -> dict[int, int | None]:
        """Return each layer's sliding window. Reject a model whose output changes on a small trie."""
        model, token_trie, cache = self.model, trie.Trie(), UpdateCache({})
        decoder_outputs: list[Tensor] = []
        with model.get_decoder().register_forward_hook(
            lambda _, __, output: decoder_outputs.append(output[0])
        ):
            expected_logits = model(torch.tensor(PROBE, device=self.device), use_cache=False).logits.float()
        (expected_hidden,) = decoder_outputs
        model.set_attn_implementation(attention.NAME)
        slots = np.array([token_trie.extend(None, trie.EMPTY, tokens) for tokens in PROBE])
        try:
            windows = ModuleExecutor(self).forward(next(token_trie.pop_pending()), cache).windows
        except torch.OutOfMemoryError:
            raise
        except (TypeError, RuntimeError) as error:
            raise architectures.make_unsupported_error(model.config, str(error).splitlines()[0]) from error
        # The head is checked on the model's own hidden states, so that bfloat16 needs no loose tolerance.
        is_float32 = model.dtype == torch.float32
        logits, hidden = self.head.compute_logits(expected_hidden), cache.states[HIDDEN][slots]
        if (logits - expected_logits).abs().max() > (
            1e-4 if is_float32 else 2e-2
        ) * expected_logits.abs().max():
            raise architectures.make_unsupported_error(
                model.config, "it transforms its logits in an unknown way"
            )
        if (
            len(windows) < self.config.num_hidden_layers
            or (hidden - expected_hidden).float().norm()
            > (1e-3 if is_float32 else 1e-1) * expected_hidden.float().norm()
        ):
            raise architectures.make_unsupported_error(model.config, "its hidden states differ on a trie")
        window = getattr(self.config, "sliding_window", None)
        layer_types = getattr(self.config, "layer_types", None) or ["sliding_attention"]
        if window and "sliding_attention" in layer_types and not any(windows.values()):
            # The model applies its window in its own mask only, so results are exact up to that length.
            self.context_length = min(self.context_length, window)
        return windows

    def start_sampling(
        self, settings: SamplingSettings, min_tokens: int, is_greedy: bool
    ) -> tuple[trie.Trie, int]:
        """Empty the sampler's cache. Return its trie, and how many tokens it can hold."""
        bytes_per_token = architectures.get_cache_bytes_per_token(self.config, self.model.dtype)
        capacity = max(settings.cache_mib * 2**20 // bytes_per_token, min_tokens)
        record = self.expects_updates and not is_greedy
        return self.executor.start_sampling(settings, capacity, record), capacity

    def extend_cache(self, spans: Sequence[trie.TokenSpan]) -> None:
        """Compute the pending `spans` of the trie that `start_sampling` returned."""
        self.executor.extend_cache(spans)

    def get_cached_hidden(self, slots: list[int]) -> Tensor:
        return self.executor.get_cached_hidden(slots)

    def finish_sampling(self) -> None:
        """The adapters' weights may change after this call."""
        self.executor.finish_sampling()

    def encode(
        self,
        adapter: str | None,
        sequences: Sequence[list[int]],
        first_outputs: Sequence[int] | None = None,
        sampled_by: str | None = None,
    ) -> Iterator[trie.Encoded]:
        """Yield hidden states, one pack at a time. Run each pack's backward before requesting the next.

        Gradients are complete once the iterator is exhausted. `first_outputs` gives the first position of
        each sequence whose hidden state is read. `sampled_by` is the adapter that sampled them, if any.
        """
        self.check_length(max(map(len, sequences), default=0))
        first_outputs = first_outputs or [0] * len(sequences)
        return self.executor.encode(adapter, sequences, self.token_budget, first_outputs, sampled_by)

    def check_length(self, token_count: int) -> None:
        if token_count > self.context_length:
            raise UserError(
                f"A prompt and its completion need {token_count} tokens, but the context length of "
                f"{self.model.name_or_path} is {self.context_length}. Shorten prompts, lower num_turns or "
                "max_new_tokens, or change the model."
            )
