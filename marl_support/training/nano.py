"""`model=nano`: a small Llama with its own tokenizer, pre-trained on scripted transcripts and cached."""

import itertools
import os
import random
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from filelock import FileLock
from platformdirs import user_cache_path
from tokenizers import ByteLevelBPETokenizer, Regex, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from marl_support.algorithms.learner import get_schedule_factor
from marl_support.algorithms.muon import Muon
from marl_support.engine.backbone import Backbone
from marl_support.engine.settings import NANO, NanoSettings, PolicySettings
from marl_support.engine.tokenization import Tokenization
from marl_support.envs.protocol import Environment
from marl_support.policies.lora import LoraPolicy
from marl_support.records.hashing import hash_values
from marl_support.rollout.env_runner import EnvRunner
from marl_support.training import scenarios, sft
from marl_support.training.display import ProgressBar

END, ANSWER = "<|end|>", "<|answer|>"
CHAT_TEMPLATE = (
    "{% for m in messages %}{{ m.content }}{{ '" + END + "' if m.role == 'assistant' else "
    "'" + ANSWER + "' if m.role == 'user' else '\\n' }}{% endfor %}"
)
TOKEN_PATTERN = r" ?[A-Z]+-[A-Z0-9]+|'(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
"""What a token may span: a word, punctuation, an id such as INS-A, or one digit, so that numbers compare."""
RECIPE_VERSION = 4  # Increment it when pre-training changes, so that cached models are rebuilt.
CORPUS_EPISODES = 400
EMBEDDING_LR_MULTIPLIER = 4


def build_model_config(settings: NanoSettings, vocabulary: int) -> LlamaConfig:
    return LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=settings.width,
        intermediate_size=3 * settings.width,
        num_hidden_layers=settings.layers,
        num_attention_heads=settings.width // 32,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
        attention_bias=True,
        initializer_range=0.05,
        bos_token_id=None,
        eos_token_id=0,
        pad_token_id=None,
    )


def get_cached_model(settings: PolicySettings, env: Environment) -> Path:
    """Return the model's directory. Its name hashes the settings and the corpus; one process builds it."""
    corpus = list(itertools.chain.from_iterable(itertools.islice(_generate_episodes(env), CORPUS_EPISODES)))
    key = hash_values(RECIPE_VERSION, settings.nano.model_dump(), corpus)[:16]
    cache_directory = Path(os.environ.get("MARL_SUPPORT_CACHE") or user_cache_path("marl-support"))
    model_directory = cache_directory / f"nano-{key}"
    cache_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(model_directory.with_suffix(".lock")):
        if not model_directory.exists():
            partial = model_directory.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(settings.nano.seed)
                _pretrain(settings, env, corpus, partial)
            partial.rename(model_directory)
    return model_directory


def _generate_episodes(
    env: Environment, draws: int = 1, stream: str = NANO
) -> Iterator[list[sft.SFTExample]]:
    """Yield the novice's episodes. A task without a novice yields only its first prompts, to tokenize."""
    runner, previous_prompt = EnvRunner(env).copy_without_llm(), ""
    for cursor in itertools.count():
        (seed,) = scenarios.get_scenario_seeds(env, stream, cursor, 1)
        if "novice" not in env.players:
            yield [sft.SFTExample("", str(prompt), []) for prompt in runner.reset(seed, "train").prompts]
            continue
        episode = sft.collect_demonstrations(runner, "novice", [seed], draws)
        state, rng = env.start(seed, "train"), random.Random(seed)
        for old, new in env.get_pretraining_substitutions(state, previous_prompt, rng).items():
            episode = [example._replace(prompt=example.prompt.replace(old, new)) for example in episode]
        previous_prompt = episode[-1].prompt
        yield episode


def _collect_balanced_batch(
    episodes: Iterator[list[sft.SFTExample]], roles: Sequence[str], size: int
) -> list[sft.SFTExample]:
    """Return `size` examples for each role, however seldom the role acts."""
    by_role: dict[str, list[sft.SFTExample]] = {role: [] for role in roles}
    for episode in itertools.islice(episodes, 5 * size):
        for example in episode:
            by_role[example.role].append(example)
        if min(map(len, by_role.values())) >= size:
            break
    return [example for examples in by_role.values() for example in examples[:size]]


def _train_tokenizer(corpus: list[sft.SFTExample], size: int) -> PreTrainedTokenizerFast:
    bpe = ByteLevelBPETokenizer()
    bpe.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(TOKEN_PATTERN), "isolated"),
            pre_tokenizers.ByteLevel(False, use_regex=False),
        ]
    )
    texts = [text for _, prompt, completions in corpus for text in (prompt, *completions[:1])]
    bpe.train_from_iterator(texts, size, show_progress=False, special_tokens=[END, ANSWER, "<|pad|>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=bpe._tokenizer, eos_token=END, pad_token="<|pad|>", chat_template=CHAT_TEMPLATE
    )


@torch.no_grad()
def initialize_offset_attention(model: LlamaForCausalLM) -> None:
    """Make head n of the first layer attend to the token n positions back, and shrink the other outputs.

    A small model otherwise needs many steps to learn to attend to neighbouring tokens.
    """
    for name, weight in model.named_parameters():
        weight.requires_grad_(not name.endswith("bias"))
    for layer in model.model.layers:
        layer.mlp.down_proj.weight.zero_()
    for layer in model.model.layers[1:]:
        layer.self_attn.o_proj.weight.mul_(0.2)
    first, heads = model.model.layers[0].self_attn, model.config.num_attention_heads
    frequencies = model.model.rotary_emb.inv_freq
    size = 5.0 * (frequencies > 0.05)
    # With rotary embeddings, a key rotated by n positions matches the query n positions later.
    for projection, offsets in ((first.q_proj, torch.zeros(heads)), (first.k_proj, 1 + torch.arange(heads))):
        angles = offsets[:, None] * frequencies
        projection.weight.zero_()
        projection.bias.copy_(torch.cat((size * angles.cos(), size * angles.sin()), dim=1).flatten())


def _pretrain(
    settings: PolicySettings, env: Environment, corpus: list[sft.SFTExample], model_directory: Path
) -> None:
    nano, tokenizer = settings.nano, _train_tokenizer(corpus, settings.nano.vocabulary)
    model = LlamaForCausalLM(build_model_config(nano, len(tokenizer)))
    steps = nano.steps if "novice" in env.players else 0
    if steps:
        initialize_offset_attention(model)
    policy = LoraPolicy(Backbone(model, 4096), Tokenization(tokenizer, model, env.chat), settings)
    # Muon trains the attention layers in far fewer steps than AdamW does.
    matrices = {weight: None for weight in model.model.layers.parameters() if weight.ndim == 2}
    optimizers = [
        Muon(list(matrices)),
        torch.optim.AdamW([weight for weight in model.parameters() if weight not in matrices], fused=True),
    ]
    if not steps:
        # Adapters cannot change the head, and its usual small weights allow no confident choice.
        torch.nn.init.normal_(model.lm_head.weight, std=nano.width**-0.5)
        model.model.embed_tokens.weight = torch.nn.Parameter(0.1 * torch.randn_like(model.lm_head.weight))
        model.config.tie_word_embeddings = False
    episodes = _generate_episodes(env, nano.draws, f"{NANO} {nano.seed}")
    for step in ProgressBar("Pre-training nano, once", steps, iterable=range(steps)):
        examples = _collect_balanced_batch(episodes, env.roles, nano.examples)
        sft.accumulate_gradients(policy, None, examples, len(examples))
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer, multiple in zip(optimizers, (1, EMBEDDING_LR_MULTIPLIER), strict=True):
            optimizer.param_groups[0]["lr"] = (
                multiple * nano.learning_rate * get_schedule_factor(step, steps, 0.05, 0.3)
            )
            optimizer.step()
            optimizer.zero_grad()
    model.save_pretrained(model_directory)
    tokenizer.save_pretrained(model_directory)
