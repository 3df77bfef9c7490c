from collections import Counter
from statistics import mean

import llguidance
import pytest

from marl_support import ConflictBenchEnv
from marl_support.envs.conflictbench import ConflictBench, answer_format, solver, verifier
from marl_support.errors import UserError


class ByteTokenizer:
    """A tokenizer with one token per byte, in the form that llguidance takes."""

    tokens = (*(bytes([byte]) for byte in range(256)), b"<end>")
    eos_token_id, bos_token_id, special_token_ids = 256, None, (256,)

    def __call__(self, text):
        return list(text)


TOKENIZER = llguidance.LLTokenizer(llguidance.TokenizerWrapper(ByteTokenizer()))


def is_accepted(grammar, text):
    matcher = llguidance.LLMatcher(TOKENIZER, grammar, log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


def run_episodes(env, player, episodes):
    states = (env.start(seed, "test") for seed in range(episodes))
    return [env.step(state, {"manager": player(env.observe(state, "manager"))}) for state in states]


def test_episode_has_one_step_whose_parts_sum_to_reward():
    env = ConflictBench()
    assert env.movers(env.start(0, "train")) == ("manager",)
    for step in run_episodes(env, env.players["novice"], 30):
        assert env.movers(step.state) == ()
        assert sum(step.parts.values()) == pytest.approx(step.reward)
        assert step.success == (step.reward == 1)


def test_training_follows_train_mix_and_excludes_difficulty_3():
    env = ConflictBench()
    counts = Counter(env.labels(env.start(seed, "train"))["difficulty"] for seed in range(500))
    assert set(counts) == {"1", "2"} and 370 <= counts["1"] <= 430
    assert [env.labels(env.start(seed, "test"))["difficulty"] for seed in range(3)] == ["1", "2", "3"]
    assert len({env.start(0, split) for split in ("train", "validation", "test")}) == 3


def test_instruction_count_is_raised_to_minimum_of_difficulty():
    env = ConflictBench(instructions=8)
    assert [len(env.start(seed, "test").scenario.ids) for seed in range(3)] == [8, 12, 16]


@pytest.mark.parametrize("teacher", ["expert", "novice"])
def test_teachers_answer_within_the_grammar(teacher):
    env = ConflictBench()
    for seed in range(60):
        observation = env.observe(env.start(seed, "test"), "manager")
        assert is_accepted(observation.grammar, env.players[teacher](observation))


@pytest.mark.parametrize("teacher", ["expert", "novice"])
def test_notes_match_grammar_and_do_not_change_score(teacher):
    plain, with_notes = ConflictBench(), ConflictBench(notes=True)
    for seed in range(30):
        observation = with_notes.observe(with_notes.start(seed, "test"), "manager")
        assert is_accepted(observation.grammar, with_notes.players[teacher](observation))
        assert not is_accepted(observation.grammar, plain.players[teacher](observation))
    before, after = (
        [step.reward for step in run_episodes(env, env.players[teacher], 30)] for env in (plain, with_notes)
    )
    assert before == after


def test_the_grammar_bounds_ids_and_lengths_but_allows_mistakes():
    ids = ConflictBench(instructions=8).start(0, "test").scenario.ids
    grammar, claim = answer_format.build_grammar(ids), (ids[0], ids[1], ids[1])
    assert is_accepted(grammar, answer_format.format_answer([], [], []))
    assert is_accepted(grammar, answer_format.format_answer([claim] * 4, ids, ids[:4]))
    assert not is_accepted(grammar, answer_format.format_answer([], ["INS-Z"], []))
    assert not is_accepted(grammar, answer_format.format_answer([], ids + ids[:1], []))
    assert not is_accepted(grammar, answer_format.format_answer([claim] * 5, [], []))
    assert not is_accepted(grammar, answer_format.format_answer([], [], ids[:5]))


@pytest.mark.parametrize("settings", [{"eval_difficulties": [1], "instructions": 8}, {}])
def test_cheats_score_below_thresholds(settings):
    env = ConflictBench(**settings)
    for name, cheat in env.cheats.items():
        steps = run_episodes(env, cheat, 200)
        ignores_conflicts = name in ("empty_plan", "follow_everything", "random_plan", "padded")
        assert mean(step.reward for step in steps) <= (0.30 if ignores_conflicts else 0.65), name
        assert mean(step.success for step in steps) <= (0.02 if ignores_conflicts else 0.33), name


def test_novice_success_is_near_half_on_short_documents():
    env = ConflictBench(eval_difficulties=[1], instructions=8)
    assert 0.4 <= mean(step.success for step in run_episodes(env, env.players["novice"], 300)) <= 0.6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train_mix": [0.5, 0.3, 0.2]}, "evaluation only"),
        ({"train_mix": [0, 0]}, "above 0"),
        ({"eval_difficulties": [4]}, "1, 2 and 3"),
        ({"eval_difficulties": 1}, "a list"),
        ({"instructions": 29}, "8 to 28"),
        ({"instructions": "many"}, "a count"),
    ],
)
def test_invalid_settings_raise_user_error(settings, message):
    with pytest.raises(UserError, match=message):
        ConflictBench(**settings)


def test_reset_and_step():
    env = ConflictBenchEnv(difficulty=2, seed=0)
    with pytest.raises(RuntimeError, match="reset"):
        env.step("")
    document = env.reset()
    assert (env.state["num_conflicts"], env.state["done"]) == (4, False)
    full = {**dict.fromkeys(verifier.WEIGHTS, 1.0), "exact_match": True}
    assert env.step(solver.solve_document(document)) == (1.0, True, full)
    assert env.state["done"]
    assert document == ConflictBenchEnv(difficulty=2, seed=0).reset()
    assert len({document, env.reset(), ConflictBenchEnv(difficulty=2, seed=1).reset()}) == 3


def test_cause_is_set_exactly_when_an_episode_fails():
    env = ConflictBench()
    players = [*env.players.values(), *env.cheats.values(), lambda _: "no JSON"]
    steps = [step for player in players for step in run_episodes(env, player, 20)]
    assert all((step.cause is None) == (step.cause_kind is None) == step.success for step in steps)
    assert {step.cause_kind for step in steps} >= {"malformed", "missed conflict", "wrong winner"}


def test_decision_ignores_order_and_surrounding_text():
    env = ConflictBench()
    state = env.start(0, "test")
    first = env.get_decision(state, "manager", answer_format.format_answer(["ABA"], "AC", "B"))
    assert first == env.get_decision(
        state, "manager", "So: " + answer_format.format_answer(["BAA"], "CA", "B")
    )
    assert first != env.get_decision(state, "manager", answer_format.format_answer(["ABB"], "BC", "A"))
    assert env.get_decision(state, "manager", "{}") is None
    assert env.get_decision(state, "manager", env.list_actions(state, "manager")[0])


def test_fingerprint_data_depends_on_scenarios_but_not_on_notes():
    default = ConflictBench().get_fingerprint_data()
    assert default == ConflictBench(notes=True).get_fingerprint_data()
    assert default != ConflictBench(instructions=8).get_fingerprint_data()
