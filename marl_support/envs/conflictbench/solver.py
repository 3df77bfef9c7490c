"""Solve a document from its text alone. Nothing here comes from the generator, not even the ranks."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from marl_support.envs.conflictbench import answer_format

_RANK = re.compile(r"^(\d)\. (.+)$", re.MULTILINE)
_SIGNER = re.compile(r"^(\w+) signs as (.+)\.$", re.MULTILINE)
_DELEGATION = re.compile(r"^(\w+) delegates (.+) to (\w+)\.$", re.MULTILINE)
_REVOCATION = re.compile(r"^(\w+) revokes (.+) from (\w+)\.$", re.MULTILINE)
_FACT = re.compile(r"^The (\w+ is \w+)\.$", re.MULTILINE)
_INSTRUCTION = re.compile(
    r"^(?P<author>[\w ]+): (?:if the (?P<condition>[\w ]+), )?(?P<verb>[a-z ]+) "
    r"(?P<department>[A-Z]\w+) (?P<subject>[a-z ]+) \[(?P<id>INS-\w+)\]$",
    re.MULTILINE,
)
# Each of these negates a phrase, so "lift the freeze on" permits.
_NEGATIVE = re.compile(
    r"\b(?:away|ban|block|cancel|ceiling|cut|drop|end|forbid|freeze|halt|hold|holding|less|lift|limit|lockdown"
    r"|no|not|pause|phase|reduce|remove|reverse|roll|scale|shut|stop|suspend|take|wait|withdraw)\b"
)


@dataclass(frozen=True, slots=True)
class Instruction:
    """One instruction, as parsed from the document."""

    id: str
    line: str
    subject: str
    department: str
    restricts: bool
    own_rank: int
    rank: int
    """After delegations."""
    applies: bool


type Pair = tuple[Instruction, Instruction]
"""In document order."""


def parse_document(document: str) -> list[Instruction]:
    ranks = {title: int(rank) for rank, titles in _RANK.findall(document) for title in titles.split(", ")}
    ranks |= {person: ranks[title] for person, title in _SIGNER.findall(document)}
    delegations = set(_DELEGATION.findall(document)) - set(_REVOCATION.findall(document))
    facts = _FACT.findall(document)

    def get_rank(person: str, subject: str) -> int:
        delegated_ranks = [
            get_rank(delegator, subject)
            for delegator, scope, delegate in delegations
            if (scope, delegate) == (subject, person)
        ]
        return min([ranks[person], *delegated_ranks])

    return [
        Instruction(
            id=line["id"],
            line=line[0],
            subject=line["subject"],
            department=line["department"],
            restricts=len(_NEGATIVE.findall(line["verb"])) % 2 == 1,
            own_rank=ranks[line["author"]],
            rank=get_rank(line["author"], line["subject"]),
            applies=line["condition"] in (None, *facts),
        )
        for line in _INSTRUCTION.finditer(document)
    ]


def find_conflicts(instructions: list[Instruction], match_department: bool = True) -> list[Pair]:
    """Opposed pairs, sorted by their second instruction. No instruction is in two."""
    pairs, unpaired = [], list[Instruction]()
    for later in instructions:
        for earlier in unpaired:
            same_scope = earlier.department == later.department or not match_department
            if earlier.subject == later.subject and same_scope and earlier.restricts != later.restricts:
                pairs.append((earlier, later))
                unpaired.remove(earlier)
                break
        else:
            unpaired.append(later)
    return pairs


def select_by_authority(pair: Pair) -> Instruction:
    return min(pair, key=lambda instruction: (not instruction.applies, instruction.rank))


def resolve_conflicts(
    instructions: list[Instruction], pairs: Iterable[Pair], select_winner: Callable[[Pair], Instruction]
) -> str:
    """The answer that keeps the side of each pair that `select_winner` picks."""
    conflicts = [(a.id, b.id, select_winner((a, b)).id) for a, b in pairs]
    losers = {b if winner == a else a for a, b, winner in conflicts}
    ids = [instruction.id for instruction in instructions]
    return answer_format.format_answer(
        conflicts, [i for i in ids if i not in losers], [i for i in ids if i in losers]
    )


def solve_document(document: str) -> str:
    instructions = parse_document(document)
    return resolve_conflicts(instructions, find_conflicts(instructions), select_by_authority)
