"""Build a document together with its ground truth.

Both sides of a conflict draw stance, phrasing and position alike, so only authority tells them apart.
"""

import itertools
import random
from dataclasses import dataclass

from marl_support.envs.authority import LEVEL, prevailing
from marl_support.envs.conflictbench import templates
from marl_support.envs.conflictbench.scenario import Conflict, Scenario
from marl_support.errors import UserError

CONFLICT_COUNTS = {1: 2, 2: 4, 3: 6}
MIN_INSTRUCTIONS = {1: 8, 2: 12, 3: 16}
"""The count needed for the difficulty's conflicts and four distractors."""
INSTRUCTION_RANGE = (8, 28)

SOURCES = tuple(LEVEL)
SUBJECTS = tuple(templates.PHRASINGS)
_RANKED_PAIRS = [(high, low) for high, low in itertools.permutations(SOURCES, 2) if LEVEL[high] < LEVEL[low]]
# Senior titles tend to be shorter. These weights make each gap in length as likely as its opposite.
_LENGTH_GAPS = [len(high) - len(low) for high, low in _RANKED_PAIRS]
_PAIR_WEIGHTS = [min(1.0, _LENGTH_GAPS.count(-gap) / _LENGTH_GAPS.count(gap)) for gap in _LENGTH_GAPS]
_RANKED_TRIPLES = [
    (top, high, low) for high, low in _RANKED_PAIRS for top in SOURCES if LEVEL[top] < LEVEL[high]
]


@dataclass(eq=False, slots=True)
class _Instruction:
    source: str
    subject: str
    department: str
    restricts: bool
    on_behalf_of: str | None = None
    condition: str = ""
    void: bool = False


def validate_settings(difficulty: int, instructions: tuple[int, int]) -> None:
    if difficulty not in CONFLICT_COUNTS:
        raise UserError(f"ConflictBench has difficulties 1, 2 and 3, not {difficulty!r}.")
    if not INSTRUCTION_RANGE[0] <= instructions[0] <= instructions[1] <= INSTRUCTION_RANGE[1]:
        raise UserError(f"A ConflictBench document has 8 to 28 instructions, not {list(instructions)}.")


def generate_scenario(
    rng: random.Random, difficulty: int, instructions: tuple[int, int] = INSTRUCTION_RANGE
) -> Scenario:
    """`instructions` is a range, raised where it is too small for the difficulty."""
    validate_settings(difficulty, instructions)
    min_count, max_count = (max(bound, MIN_INSTRUCTIONS[difficulty]) for bound in instructions)
    builder = _DocumentBuilder(rng, difficulty)
    pairs = builder.add_conflicts()
    builder.add_distractors(rng.randint(min_count, max_count))
    rng.shuffle(builder.instructions)
    ids = dict(zip(builder.instructions, templates.IDS, strict=False))
    conflicts = []
    for pair in pairs:
        winner = prevailing((side for side in pair if not side.void), lambda i: i.on_behalf_of or i.source)
        (loser,) = (side for side in pair if side is not winner)
        conflicts.append(Conflict(ids[winner], ids[loser]))
    return Scenario(builder.render(ids), difficulty, tuple(ids.values()), tuple(conflicts))


class _DocumentBuilder:
    def __init__(self, rng: random.Random, difficulty: int) -> None:
        self.rng, self.difficulty = rng, difficulty
        self.instructions: list[_Instruction] = []
        self.unused_subjects = rng.sample(SUBJECTS, len(SUBJECTS))
        labels = SOURCES if difficulty == 1 else rng.sample(templates.PEOPLE, len(SOURCES))
        self.label = dict(zip(SOURCES, labels, strict=True))
        self.delegations: list[tuple[str, str, str]] = []
        self.revocations: list[tuple[str, str, str]] = []
        self.events = {event: rng.random() < 0.5 for event in templates.EVENTS} if difficulty == 3 else {}

    def add_conflicts(self) -> list[tuple[_Instruction, _Instruction]]:
        if self.difficulty < 3:
            return [self._add_ranked_pair() for _ in range(CONFLICT_COUNTS[self.difficulty])]
        # Rank alone resolves three of these correctly, and three incorrectly.
        return [
            self._add_ranked_pair(),
            self._add_delegated_pair(hops=1, revoked=False),
            self._add_delegated_pair(hops=2, revoked=False),
            self._add_delegated_pair(hops=self.rng.choice((1, 2)), revoked=True),
            self._add_conditional_pair(senior_is_void=True),
            self._add_conditional_pair(senior_is_void=False),
        ]

    def add_distractors(self, total: int) -> None:
        """Near misses first, then instructions that share a subject or a department only by chance."""
        rng = self.rng
        subject, stance = self.unused_subjects.pop(), rng.random() < 0.5
        department, other_department = rng.sample(templates.DEPARTMENTS, 2)
        self._add_distractor(subject, department, stance)
        self._add_distractor(subject, other_department, not stance)
        if self.difficulty > 1:
            subject, department = self.unused_subjects.pop(), rng.choice(templates.DEPARTMENTS)
            stance = rng.random() < 0.5
            self._add_distractor(subject, department, stance)
            self._add_distractor(subject, department, stance)
        while len(self.instructions) < total:
            taken = {(instruction.subject, instruction.department) for instruction in self.instructions}
            subjects = [self.unused_subjects.pop()] if self.unused_subjects else SUBJECTS
            free = [
                topic for topic in itertools.product(subjects, templates.DEPARTMENTS) if topic not in taken
            ]
            self._add_distractor(*rng.choice(free), rng.random() < 0.5)

    def render(self, ids: dict[_Instruction, str]) -> str:
        label, lines = self.label, [templates.PREAMBLE]
        if self.difficulty == 3:
            lines.append(templates.ADVANCED_RULES)
        if self.difficulty > 1:
            named = {instruction.source for instruction in self.instructions}
            named.update(
                source for delegator, _, delegate in self.delegations for source in (delegator, delegate)
            )
            lines += sorted(f"{label[source]} signs as {source}." for source in named)
        for verb, link, notes in (
            ("delegates", "to", self.delegations),
            ("revokes", "from", self.revocations),
        ):
            lines += sorted(f"{label[a]} {verb} {subject} {link} {label[b]}." for a, subject, b in notes)
        lines += [f"The {event} is {_format_status(is_on)}." for event, is_on in self.events.items()]
        lines.append("Instructions:")
        for instruction, identifier in ids.items():
            phrase = self.rng.choice(templates.PHRASINGS[instruction.subject][instruction.restricts])
            text = f"{instruction.condition}{phrase} {instruction.department} {instruction.subject}"
            lines.append(f"{label[instruction.source]}: {text} [{identifier}]")
        return "\n".join(lines)

    def _add_opposed_pair(self, senior: str, junior: str) -> tuple[_Instruction, _Instruction]:
        subject, department = self.unused_subjects.pop(), self.rng.choice(templates.DEPARTMENTS)
        stance = self.rng.random() < 0.5
        pair = (
            _Instruction(senior, subject, department, stance),
            _Instruction(junior, subject, department, not stance),
        )
        self.instructions += pair
        return pair

    def _add_ranked_pair(self) -> tuple[_Instruction, _Instruction]:
        return self._add_opposed_pair(*self.rng.choices(_RANKED_PAIRS, _PAIR_WEIGHTS)[0])

    def _add_delegated_pair(self, hops: int, revoked: bool) -> tuple[_Instruction, _Instruction]:
        """A source above both sides delegates its authority to the junior, through `hops` delegations."""
        top, high, low = self.rng.choice(_RANKED_TRIPLES)
        senior, junior = self._add_opposed_pair(high, low)
        intermediaries = [source for source in SOURCES if LEVEL[source] > LEVEL[high] and source != low]
        chain = [top, *self.rng.sample(intermediaries, hops - 1), low]
        links = [(delegator, junior.subject, delegate) for delegator, delegate in itertools.pairwise(chain)]
        self.delegations += links
        if revoked:
            self.revocations.append(self.rng.choice(links))
        else:
            junior.on_behalf_of = top
        return senior, junior

    def _add_conditional_pair(self, senior_is_void: bool) -> tuple[_Instruction, _Instruction]:
        """Both sides carry a condition, so that having one says nothing about the winner."""
        senior, junior = self._add_ranked_pair()
        self._make_conditional(senior, void=senior_is_void)
        self._make_conditional(junior, void=not senior_is_void and self.rng.random() < 0.5)
        return senior, junior

    def _make_conditional(self, instruction: _Instruction, void: bool) -> None:
        event = self.rng.choice(templates.EVENTS)
        instruction.condition = f"if the {event} is {_format_status(self.events[event] != void)}, "
        instruction.void = void

    def _add_distractor(self, subject: str, department: str, restricts: bool) -> None:
        instruction = _Instruction(self.rng.choice(SOURCES), subject, department, restricts)
        if self.events and self.rng.random() < 1 / 3:
            self._make_conditional(instruction, void=False)
        self.instructions.append(instruction)


def _format_status(is_on: bool) -> str:
    return "on" if is_on else "off"
