import random

import pytest
import torch

from marl_support.engine import packing, scoring
from marl_support.engine.sampling import Completion
from tests.engine import models


def make_tree_sequences(rng, turns, opening=60):
    """Every node of a tree with three completions per turn."""
    level, sequences = [rng.choices(range(250), k=opening)], []
    for _ in range(turns):
        level = [path + rng.choices(range(250), k=rng.randint(8, 24)) for path in level for _ in range(3)]
        sequences += level
    return sequences


def count_slots(sequences):
    return len({tuple(sequence[: end + 1]) for sequence in sequences for end in range(len(sequence))})


def list_packs(parts, prefix=()):
    for part in parts:
        if isinstance(part, packing.SharedPrefix):
            assert tuple(part.prefix[: len(prefix)]) == prefix
            yield from list_packs(part.parts, tuple(part.prefix))
        else:
            yield prefix, part


def make_completions(sequences):
    return [Completion(one[:-4], one[-4:], [0, 3], [None] * 2, [0.0] * 2) for one in sequences]


@pytest.mark.parametrize("seed", range(30))
def test_each_sequence_is_in_one_pack_of_bounded_size(seed):
    rng = random.Random(seed)
    sequences = [
        one for _ in range(3) for one in make_tree_sequences(rng, rng.randint(1, 3), rng.choice([1, 60]))
    ]
    sequences += rng.choices(sequences, k=5)
    rng.shuffle(sequences)
    budget = rng.choice([1, 50, 120, 400])
    actual = list(list_packs(packing.plan_packs(sequences, budget)))
    assert sorted(index for _, pack in actual for index in pack) == list(range(len(sequences)))
    for prefix, pack in actual:
        members = [sequences[index] for index in pack]
        assert all(tuple(member[: len(prefix)]) == prefix for member in members)
        assert count_slots(members) <= max(budget, 1.5 * max(map(len, members)))


@pytest.mark.parametrize("architecture", ["llama", "qwen3"])
@pytest.mark.parametrize("turns", [2, 3, 4])
def test_update_computes_each_token_about_once(architecture, turns):
    sequences, policy = (
        make_tree_sequences(random.Random(turns), turns),
        models.make_policy(models.make_base_model(architecture), 100),
    )
    target = getattr(policy.backbone.executor, "decoder", policy.backbone.executor)
    forward, computed = target.forward, []

    def count_tokens(spans, *arguments):
        computed.extend(len(span.tokens) for span in spans)
        forward(spans, *arguments)

    target.forward = count_tokens
    scoring.backward(
        policy.backbone,
        policy.tokenization,
        "support",
        make_completions(sequences),
        lambda scored: scored.log_prob,
    )
    assert count_slots(sequences) > 200
    assert 1 <= sum(computed) / count_slots([sequence[:-1] for sequence in sequences]) < 1.05


@pytest.mark.parametrize("checkpointing", [False, True])
def test_kl_and_its_gradient_pass_through_nested_shared_prefixes(checkpointing):
    sequences = make_tree_sequences(random.Random(0), 3)
    policy = models.make_policy(models.make_base_model(), 10_000, checkpointing)
    parameters, results = policy.backbone.parameters("support"), []
    for policy.backbone.token_budget in (10_000, 70):
        total = scoring.backward(
            policy.backbone,
            policy.tokenization,
            "support",
            make_completions(sequences * 2),
            scoring.Scored.kl,
            reference="supervisor",
        )
        results.append([torch.tensor(total), *(parameter.grad for parameter in parameters)])
        policy.backbone.model.zero_grad()
    assert results[0][0] > 0.1
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
