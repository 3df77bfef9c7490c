from dataclasses import replace
from unittest import mock

import pytest
import torch
from llguidance import LLMatcher, LLParserLimits

from marl_support.engine.sampling import SamplingRequest
from marl_support.errors import UserError
from tests.engine import models

LETTERS = SamplingRequest("support", "the order", "start: /[abé]{30}/", count=6, seed=0, max_new_tokens=70)


@pytest.fixture(scope="module")
def sampler():
    return models.make_policy(models.make_base_model()).sampler


def test_stop_string_ends_the_text_and_keeps_the_sampled_ids(sampler):
    whole, stopped = sampler.generate([LETTERS, replace(LETTERS, stop_strings=("ab", "éé", ""))])
    for expected, actual in zip(whole, stopped, strict=True):
        assert actual.text == expected.text.split("ab")[0].split("éé")[0] != expected.text
        assert actual.completion.tokens == expected.completion.tokens[: len(actual.completion.tokens)]
        assert sampler.tokenization.decode(actual.completion.tokens).endswith(("ab", "éé"))
        assert not actual.truncated


def test_truncated_is_set_only_when_max_new_tokens_cut_the_text(sampler):
    forced = SamplingRequest("support", "hi", 'start: "xyzxyz"')
    requests = [
        LETTERS,
        replace(LETTERS, max_new_tokens=5),
        *(replace(forced, max_new_tokens=n) for n in (6, 5)),
    ]
    assert [group[0].truncated for group in sampler.generate(requests)] == [False, True, False, True]


def test_streamed_text_is_always_a_prefix_of_the_final_text(sampler):
    streamed = [[] for _ in range(LETTERS.count)]
    request = replace(
        LETTERS, stop_strings=("aab",), on_text=lambda index, text: streamed[index].append(text)
    )
    for generation, texts in zip(sampler.generate([request])[0], streamed, strict=True):
        assert len(texts) > 2 and texts[-1] == generation.text
        assert all(map(generation.text.startswith, texts))


def test_cancelled_request_stops_and_others_continue(sampler):
    cancelled = replace(LETTERS, count=1, is_cancelled=mock.Mock(side_effect=[False, False, True]))
    (short,), whole = sampler.generate([cancelled, LETTERS])
    assert len(short.completion.chosen) == 2 and len(whole[0].text) == 30


def test_requests_in_one_batch_keep_their_own_sampling_settings(sampler):
    free = SamplingRequest("support", "the order", count=2, seed=3)
    requests = [replace(free, temperature=0.3), replace(free, top_k=2), replace(LETTERS, top_p=0.5), free]
    together = sampler.generate(requests)
    assert len({group[0].text for group in together}) == len(requests)
    for request, group in zip(requests, together, strict=True):
        (alone,) = sampler.generate([request])
        assert group[1].completion.log_probs == pytest.approx(alone[1].completion.log_probs, abs=1e-4)


def test_matcher_error_during_sampling_raises_and_leaves_the_sampler_usable(sampler):
    expected = sampler.generate([LETTERS])[0][0].text
    grammar = LLMatcher.grammar_from_lark("start: /[a-z]{1,200}x[a-z]{20}/")
    limits = LLParserLimits(max_lexer_states=20, precompute_large_lexemes=False)
    matcher = LLMatcher(sampler.tokenization._grammar_tokenizer, grammar, log_level=0, limits=limits)
    assert not matcher.is_error()
    with (
        mock.patch.object(sampler.tokenization, "make_matcher", lambda _: matcher.deep_copy()),
        pytest.raises(UserError, match="grammar of support failed during sampling"),
    ):
        sampler.generate([replace(LETTERS, prompt="another order")])
    assert sampler.generate([LETTERS])[0][0].text == expected


def test_out_of_memory_names_the_settings(sampler):
    with (
        mock.patch.object(sampler.backbone, "extend_cache", side_effect=torch.OutOfMemoryError),
        pytest.raises(UserError, match="token_budget or cache_mib"),
    ):
        sampler.generate([replace(LETTERS, prompt="a new prompt")])
