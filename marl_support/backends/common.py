"""What both backends share: the team as stock PEFT models."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from peft import PeftModel
from transformers import GenerationConfig

from marl_support.engine import loading
from marl_support.engine.settings import ModelSettings
from marl_support.engine.tokenization import Tokenization
from marl_support.errors import UserError
from marl_support.policies.lora import LoraPolicy
from marl_support.records.tree import Tree
from marl_support.training.rl_step import StepResult


class StockRole:
    """A role's adapter on a base model of its own, since stock trainers never switch adapters."""

    def __init__(self, role: str, policy: LoraPolicy, model_settings: ModelSettings) -> None:
        self.role, self._policy, self._model_settings = role, policy, model_settings
        self.tokenizer = policy.tokenization.prompt_encoder.make_stock_tokenizer()
        self.tokenizer.pad_token_id = pad = choose_pad_token(policy.tokenization)
        self.model = self.load_model()
        ends = policy.tokenization.ends
        self.generation_options: dict[str, Any] = {
            "min_new_tokens": policy.sampling.min_new_tokens or None,
            "suppress_tokens": None if pad in ends else [pad],
        }
        # A fresh config, so that the model's own sampling defaults cannot override the run's.
        config = GenerationConfig(eos_token_id=ends, pad_token_id=pad, **self.generation_options)
        self.model.generation_config = self.model.get_base_model().generation_config = config

    def load_model(self) -> PeftModel:
        """A trainable copy of the role as the run has it now."""
        backbone = self._policy.backbone
        base = loading.load_base(self._model_settings, backbone.device)
        with tempfile.TemporaryDirectory() as scratch:
            backbone.save_adapter(self.role, Path(scratch), self._model_settings.name)
            return PeftModel.from_pretrained(base, Path(scratch) / self.role, is_trainable=True)

    def copy_weights_to_run(self) -> None:
        """Give the run the stock trainer's weights, for its evaluations, checkpoints and adapters."""
        with tempfile.TemporaryDirectory() as scratch:
            self.model.save_pretrained(scratch, selected_adapters=["default"], save_embedding_layers=False)
            self._policy.backbone.load_weights(self.role, Path(scratch))

    def render_prompt(self, prompt: str) -> str:
        """The text that `tokenizer` turns into the tokens that the native engine would read."""
        return self._policy.tokenization.prompt_encoder.render_for_stock(prompt)

    def count_tokens(self, trees: Sequence[Tree]) -> int:
        """Stock trainers read the whole prompt again for every sample."""
        texts = [
            self.render_prompt(node.get_prompt(self.role)) + sample.text
            for tree in trees
            for node in tree.nodes
            for sample in node.samples.get(self.role, [])
        ]
        return sum(map(len, self.tokenizer(texts)["input_ids"])) if texts else 0


def choose_pad_token(tokenization: Tokenization) -> int:
    """A pad token that no prompt holds. CoMLRL takes the first one that it sees for the prompt's end."""
    tokenizer, template_tokens = tokenization.tokenizer, tokenization.encode_prompts(["a"])[0]
    special = [token for token, added in tokenizer.added_tokens_decoder.items() if added.special]
    unused = [token for token in (tokenizer.pad_token_id, *special) if token not in (None, *template_tokens)]
    if not unused:
        raise UserError("This tokenizer has no special token to spare for padding. Use backend=native.")
    return min(unused, key=lambda token: token in tokenization.ends)


def finish_step(roles: Sequence[StockRole], trees: Sequence[Tree], metrics: dict[str, float]) -> StepResult:
    for role in roles:
        role.copy_weights_to_run()
    return StepResult(trees, sum(role.count_tokens(trees) for role in roles), metrics)
