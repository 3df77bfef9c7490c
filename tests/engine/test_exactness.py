import copy
import random
import re

import pytest
import torch

from marl_support.engine import packing, scoring
from marl_support.engine.backbone import Backbone
from marl_support.engine.sampling import Completion
from tests.engine import models
from tests.engine.models import DEVICE, GRAMMAR, ROLES, make_request

ARCHITECTURES = ["llama", "qwen3"]
"""On a CPU the first runs on the fused executor, and the second on the model's own modules."""


def make_random_tree(rng):
    """Completions that share prompts, extend each other, repeat, and skip forced tokens."""

    def tokens(longest):
        return rng.choices(range(rng.choice([3, 250])), k=rng.randint(1, longest))

    contexts, completions = [tokens(130), tokens(5)], []
    for _ in range(rng.randint(2, 7)):
        prompt = rng.choice(contexts) + tokens(20)
        for _ in range(rng.randint(1, 4)):
            generation = tokens(8)
            chosen = sorted(rng.sample(range(len(generation)), rng.randint(1, len(generation))))
            completions.append(
                Completion(prompt, generation, chosen, [None] * len(chosen), [0.0] * len(chosen))
            )
            contexts.append(prompt + generation)
    return completions


def compute_packed_log_probs(policy, role, completions, weights, temperature=1.0):
    actual = [[None] * len(completion.chosen) for completion in completions]

    def loss(scored):
        columns = (scored.owner, scored.choice_index, scored.log_prob)
        for owner, index, value in zip(*(column.tolist() for column in columns), strict=True):
            actual[owner][index] = value
        return scored.log_prob * weights[scored.owner]

    scoring.backward(policy.backbone, policy.tokenization, role, completions, loss, temperature)
    return actual


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(("budget", "checkpointing"), [(10_000, False), (40, False), (40, True)])
@pytest.mark.parametrize("seed", range(4))
def test_packed_log_probs_and_gradients_equal_a_plain_reference(
    architecture, budget, checkpointing, seed, tmp_path
):
    model, completions = models.make_base_model(architecture), make_random_tree(random.Random(seed))
    policy = models.make_policy(model, budget, checkpointing)
    policy.backbone.head.max_rows = 7
    weights = torch.randn(len(completions), device=DEVICE) / len(completions)
    parts = packing.plan_packs([one.prompt + one.tokens for one in completions], budget)
    assert any(isinstance(part, packing.SharedPrefix) for part in parts) == (budget < 10_000)

    actual = compute_packed_log_probs(policy, "support", completions, weights)

    reference = models.load_stock_model(model, policy, "support", tmp_path)
    for completion, weight, values in zip(completions, weights, actual, strict=True):
        expected = models.compute_plain_log_probs(reference, completion)
        assert values == pytest.approx(expected.tolist(), abs=1e-4)
        (weight * expected.sum()).backward()
    models.assert_same_gradients(policy.backbone.parameters("support"), reference)
    assert all(parameter.grad is None for parameter in policy.backbone.parameters("supervisor"))


def test_full_training_has_the_stock_gradients():
    reference, completions = (
        models.make_base_model(tie_word_embeddings=True).requires_grad_(),
        make_random_tree(random.Random(0)),
    )
    policy = models.make_policy(models.make_base_model())
    policy.backbone = Backbone(copy.deepcopy(reference), 60)
    scoring.backward(
        policy.backbone, policy.tokenization, None, completions, lambda scored: scored.log_prob / 10
    )
    sum(
        models.compute_plain_log_probs(reference, completion).sum() / 10 for completion in completions
    ).backward()
    models.assert_same_gradients(policy.backbone.model.parameters(), reference)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(
    "sampling",
    [{}, {"temperature": 0.7}, {"top_p": 0.8, "top_k": 20}, {"min_new_tokens": 12, "cache_mib": 1}],
)
def test_sampler_trainer_and_stock_model_agree_over_two_turns(architecture, sampling, tmp_path):
    model, rng = models.make_base_model(architecture), random.Random(1)
    policy, temperature = (
        models.make_policy(model, 50, chat=True, **sampling),
        sampling.get("temperature", 1.0),
    )
    requests = [
        make_request(role, "the order " * rng.randint(1, 60), grammar=g)
        for role in ROLES
        for g in (None, GRAMMAR)
    ]
    generations = policy.generate(requests)
    later = [
        make_request(
            one.role, one.prompt + generation.text + "x" * rng.randint(1, 200), 2, 7, one.observation.grammar
        )
        for one, group in zip(requests, generations, strict=True)
        for generation in group
    ]
    pairs = list(zip(requests + later, generations + policy.generate(later), strict=True))
    for role in ROLES:
        completions = [
            generation.completion for one, group in pairs if one.role == role for generation in group
        ]
        trained = compute_packed_log_probs(
            policy, role, completions, torch.ones(len(completions), device=DEVICE), temperature
        )
        reference = models.load_stock_model(model, policy, role, tmp_path)
        for completion, values in zip(completions, trained, strict=True):
            assert values == pytest.approx(completion.log_probs, abs=1e-4)
            assert values == pytest.approx(
                models.compute_plain_log_probs(reference, completion, temperature).tolist(), abs=1e-4
            )


def test_a_grammar_is_obeyed_and_its_forced_tokens_carry_no_loss():
    (generations,) = models.make_policy(models.make_base_model(), max_new_tokens=40).generate(
        [make_request("support", "hi", 20, 0, GRAMMAR)]
    )
    assert all(
        re.fullmatch("answer (refund|deny) because [a-z]{1,6}", generation.text) for generation in generations
    )
    assert {generation.text.split()[1] for generation in generations} == {"refund", "deny"}
    assert all(0 not in generation.completion.chosen for generation in generations)


def test_samples_follow_the_distribution_whatever_the_generation_config_says(tmp_path):
    model = models.make_base_model()
    model.generation_config.update(do_sample=True, top_k=1, temperature=0.01)
    policy = models.make_policy(model, max_new_tokens=1, temperature=0.5)
    (generations,) = policy.generate([make_request("support", "the order", 4000)])
    counts = torch.bincount(
        torch.tensor([a.completion.tokens[0] for a in generations]), minlength=model.config.vocab_size
    )
    reference = models.load_stock_model(model, policy, "support", tmp_path)
    expected = models.compute_plain_distributions(reference, generations[0].completion, 0.5)[0].exp().cpu()
    assert (counts / 4000 - expected).abs().max() < 0.02 < expected.max() < 0.5


def test_the_sampled_ids_and_the_end_token_are_kept_even_when_the_text_encodes_otherwise():
    policy = models.make_policy(models.make_base_model(), chat=True, max_new_tokens=20)
    (generations,) = policy.generate([make_request("support", "hi", 40, 0, "start: /[fund]{1,8}/")])
    written = [[token for token in generation.completion.tokens if token] for generation in generations]
    assert any(
        tokens != models.tokenizer().encode(a.text) for tokens, a in zip(written, generations, strict=True)
    )
    ended = [generation.completion for generation in generations if generation.completion.tokens[-1] == 0]
    assert ended and all(one.chosen[-1] == len(one.tokens) - 1 for one in ended)
    assert all(generation.text for generation in generations)


def test_a_request_gets_the_same_samples_in_any_batch_and_a_small_cache():
    model = models.make_base_model()
    requests = [make_request(ROLES[at % 2], f"{at} order " * 90, seed=10 * at) for at in range(12)]
    together = models.make_policy(model, cache_mib=1)
    together.sampler.backbone = (alone := models.make_policy(model)).backbone
    texts = [[generation.text for generation in group] for group in together.generate(requests)]
    assert together.sampler.token_count > together.sampler._capacity
    assert texts == [[generation.text for generation in alone.generate([one])[0]] for one in requests]


def test_a_prefix_is_computed_once_across_samples_and_turns():
    policy = models.make_policy(models.make_base_model(), max_new_tokens=1)
    policy.generate([make_request("support", "x" * 100, 8)])
    policy.generate([make_request("support", "x" * 100 + "z" * 10, 8)])
    assert policy.sampler.token_count == 110


def test_a_control_token_in_a_customers_text_stays_text():
    (prompt,) = models.make_policy(models.make_base_model(), chat=True).tokenization.encode_prompts(
        ["a <end><turn> b"]
    )
    assert [token for token in prompt if token < 2] == [1, 0, 1]
