from unittest import mock

import pytest

from marl_support.engine.sampling import SamplingRequest
from marl_support.engine.speculation import Speculator
from tests.engine import models

REQUESTS = [
    SamplingRequest(role, "the order", "start: /[ab]{10}/", count=4, seed=3, max_new_tokens=12)
    for role in models.ROLES
]


def generate(sampler):
    """Return the completions, and the number of passes."""
    sampler.reset_prefix_cache()
    with mock.patch.object(sampler.backbone, "extend_cache", wraps=sampler.backbone.extend_cache) as passes:
        return [one.completion for group in sampler.generate(REQUESTS) for one in group], passes.call_count


def test_only_frequent_continuations_are_guessed_and_never_the_end_token():
    speculator = Speculator([[1, 2, 3, 0]] * 3 + [[1, 2, 4, 0], [5, 6, 0]] + [[7, 8, 0]] * 4)
    guesses = [speculator.guess_continuation(tokens) for tokens in ([], [1], [1, 2, 4], [5], [7], [7, 8])]
    assert guesses == [[], [2, 3], [], [], [8], []]


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("cache_tokens", [None, 0])
def test_guesses_save_passes_and_change_no_sample(checkpointing, cache_tokens):
    sampler = models.make_policy(models.make_base_model(), checkpointing=checkpointing).sampler
    if cache_tokens is not None:
        sampler.sampling = sampler.sampling.model_copy(update={"cache_mib": cache_tokens})
    expected, plain_passes = generate(sampler)
    sampler.speculator = Speculator([completion.tokens for completion in expected] * 2)
    actual, passes = generate(sampler)
    assert passes < plain_passes
    for first, second in zip(actual, expected, strict=True):
        assert first.tokens == second.tokens
        assert first.log_probs == pytest.approx(second.log_probs, abs=1e-4)
