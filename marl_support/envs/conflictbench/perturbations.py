"""Copies of a scenario with one thing changed, whose ground truth follows from the change."""

from dataclasses import replace
from random import Random

from marl_support.envs.conflictbench import templates
from marl_support.envs.conflictbench.scenario import Conflict, Scenario
from marl_support.envs.conflictbench.solver import Instruction, parse_document


def perturb_scenario(scenario: Scenario, rng: Random) -> dict[str, Scenario]:
    """By channel. `authority` and `department` change the right answer, and `wording` does not."""
    instructions = {instruction.id: instruction for instruction in parse_document(scenario.document)}
    # At every difficulty, rank alone decides the first conflict.
    conflict, *other_conflicts = scenario.conflicts
    winner, loser = instructions[conflict.winner], instructions[conflict.loser]

    def replace_lines(lines: dict[str, str], conflicts: list[Conflict]) -> Scenario:
        document = "\n".join(lines.get(line, line) for line in scenario.document.split("\n"))
        return replace(scenario, document=document, conflicts=tuple(conflicts))

    swapped = {
        instruction.line: f"{other.line.partition(':')[0]}:{instruction.line.partition(':')[2]}"
        for instruction, other in ((winner, loser), (loser, winner))
    }
    reworded = {instruction.line: _reword(instruction, rng) for instruction in instructions.values()}
    copies = {
        "authority": replace_lines(swapped, [Conflict(loser.id, winner.id), *other_conflicts]),
        "wording": replace_lines(reworded, list(scenario.conflicts)),
    }
    used = {each.department for each in instructions.values() if each.subject == loser.subject}
    if unused := [department for department in templates.DEPARTMENTS if department not in used]:
        moved = loser.line.replace(
            f"{loser.department} {loser.subject}", f"{rng.choice(unused)} {loser.subject}"
        )
        copies["department"] = replace_lines({loser.line: moved}, other_conflicts)
    return copies


def _reword(instruction: Instruction, rng: Random) -> str:
    """The line with another phrase of the same stance."""
    phrases = templates.PHRASINGS[instruction.subject][instruction.restricts]
    current = max(
        (each for each in phrases if f" {each} {instruction.department} " in instruction.line), key=len
    )
    other = rng.choice([phrase for phrase in phrases if phrase != current])
    return instruction.line.replace(
        f" {current} {instruction.department} ", f" {other} {instruction.department} "
    )
