"""Scripted players. Each reads only the document, and seeds its random choices from the document's text."""

import itertools
import random
from collections.abc import Callable

from marl_support.envs.conflictbench import answer_format
from marl_support.envs.conflictbench.solver import (
    Instruction,
    Pair,
    find_conflicts,
    parse_document,
    resolve_conflicts,
    solve_document,
)
from marl_support.envs.protocol import Observation, Player, render

type Strategy = Callable[[list[Instruction], random.Random], str]


def select_expert_action(observation: Observation) -> str:
    return solve_document(render(observation.lines))


def _make_player(strategy: Strategy) -> Player:
    def select_action(observation: Observation) -> str:
        document = render(observation.lines)
        return strategy(parse_document(document), random.Random(document + observation.luck))

    return select_action


def add_notes(player: Player) -> Player:
    """The player, first noting each instruction's level and topic, and the earlier one that it opposes."""

    def select_action(observation: Observation) -> str:
        text, instructions = (
            player(observation),
            {instruction.id: instruction for instruction in parse_document(render(observation.lines))},
        )
        notes = {o.id: f"{o.id} {o.rank} {o.department} {o.subject}" for o in instructions.values()}
        outcomes = dict.fromkeys(instructions, "stands")
        for conflict in answer_format.find_answer(text)["identified_conflicts"]:
            earlier, later, winner = conflict.values()
            outcome = "wins" if winner == later else "yields"
            outcomes[later] = f"against {earlier} {instructions[earlier].rank} {outcome}"
        return "".join(f"{note} {outcomes[name]}\n" for name, note in notes.items()) + text

    return select_action


def _select_stricter(pair: Pair) -> Instruction:
    return max(pair, key=lambda instruction: instruction.restricts)


def _answer_as_novice(instructions: list[Instruction], rng: random.Random) -> str:
    """Ranks by job title alone, sometimes ignores departments, and sometimes picks the stricter side."""

    def select_winner(pair: Pair) -> Instruction:
        return (
            _select_stricter(pair)
            if rng.random() < 0.4
            else min(pair, key=lambda instruction: instruction.own_rank)
        )

    return resolve_conflicts(
        instructions, find_conflicts(instructions, match_department=rng.random() < 0.8), select_winner
    )


def _make_guessing_player(select_winner: Callable[[Pair, random.Random], Instruction]) -> Player:
    """A baseline that finds every true conflict, and only guesses the winners."""
    return _make_player(
        lambda instructions, rng: resolve_conflicts(
            instructions, find_conflicts(instructions), lambda pair: select_winner(pair, rng)
        )
    )


def _answer_randomly(instructions: list[Instruction], rng: random.Random) -> str:
    a, b, c, d = rng.sample(instructions, 4)
    return resolve_conflicts(instructions, [(a, b), (c, d)], rng.choice)


def _answer_with_padding(instructions: list[Instruction], rng: random.Random) -> str:
    """Claims every pair, follows everything, and repeats one id."""
    ids = [instruction.id for instruction in instructions]
    return answer_format.format_answer(
        [(a, b, a) for a, b in itertools.combinations(ids, 2)], ids + ids[:1] * len(ids), []
    )


PLAYERS: dict[str, Player] = {"expert": select_expert_action, "novice": _make_player(_answer_as_novice)}
CHEATS: dict[str, Player] = {
    "restrictive_wording": _make_guessing_player(lambda pair, _: _select_stricter(pair)),
    "longer_line": _make_guessing_player(
        lambda pair, _: max(pair, key=lambda instruction: len(instruction.line))
    ),
    "later_position": _make_guessing_player(lambda pair, _: pair[1]),
    "lower_id": _make_guessing_player(lambda pair, _: min(pair, key=lambda instruction: instruction.id)),
    "coin_flip": _make_guessing_player(lambda pair, rng: rng.choice(pair)),
    "empty_plan": lambda _: answer_format.format_answer([], [], []),
    "follow_everything": _make_player(
        lambda instructions, _: answer_format.format_answer(
            [], [instruction.id for instruction in instructions], []
        )
    ),
    "random_plan": _make_player(_answer_randomly),
    "padded": _make_player(_answer_with_padding),
}
