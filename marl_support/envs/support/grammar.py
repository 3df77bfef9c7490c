"""The legal action lines, as llguidance grammars, and the header that describes them to each role.

A grammar depends only on the domain and on whose turn it is. It offers every remedy, due or not. A message is
one line in any script.
"""

from collections.abc import Iterable
from functools import lru_cache

from marl_support.envs.support.actions import MANAGER, SUPERVISOR, SUPPORT, Vocabulary

MAX_MESSAGE_LENGTH = 400

_TALK = 'LOOKUP | ("ask" | "reply") MESSAGE'
_COACH = '"feedback " FAULT'
_DIRECT = '"return " (REMEDY | FAULT)'
_LINES = {
    (SUPPORT, True): f'{_TALK} | "reply " REMEDY MESSAGE? | "close" (" " REMEDY)? MESSAGE? | "escalate"',
    (SUPPORT, False): f'{_TALK} | "pass"',
    (SUPERVISOR, True): f'"approve" | "reject" | "escalate" | {_COACH}',
    (SUPERVISOR, False): f'"pass" | {_COACH}',
    (MANAGER, True): f'"grant" | ("resolve " | "override ") REMEDY | {_DIRECT}',
    (MANAGER, False): f'"pass" | {_DIRECT}',
}


def _format_choice(words: Iterable[str]) -> str:
    return " | ".join(f'"{word}"' for word in words)


@lru_cache(maxsize=256)
def build_grammar(vocabulary: Vocabulary, role: str, is_active: bool) -> str:
    """`is_active` is whether the next decision on the ticket belongs to `role`."""
    remedies = [
        f'"{remedy}" AMOUNT?' if remedy in vocabulary.paying_remedies else f'"{remedy}"'
        for remedy in vocabulary.remedies
    ]
    return rf"""start: LINE
LINE: {_LINES[role, is_active]}
LOOKUP: {_format_choice(vocabulary.lookups)}
REMEDY: {" | ".join(remedies)}
AMOUNT: / [1-9][0-9]{{0,8}}(\.[0-9]{{2}})?/
FAULT: {_format_choice(vocabulary.faults)}
MESSAGE: /: [^\x00-\x1f\x7f]{{1,{MAX_MESSAGE_LENGTH}}}/
"""


@lru_cache(maxsize=256)
def build_header(vocabulary: Vocabulary, role: str, sequential: bool) -> str:
    remedies = f"Remedies: {', '.join(vocabulary.remedies)}."
    headers = {
        SUPPORT: "You are the support agent. Check the records, then answer in one line: "
        f"{', '.join(vocabulary.lookups)}, ask: TEXT, reply REMEDY: TEXT, close REMEDY: TEXT or escalate. "
        + remedies,
        SUPERVISOR: "You are the supervisor. Review the draft in one line: approve, reject, feedback FAULT, "
        f"or escalate above your limit. Faults: {', '.join(vocabulary.faults)}.",
        MANAGER: "You are the manager. Follow the highest authority, in one line: grant, resolve REMEDY, "
        f"override REMEDY or return REMEDY. {remedies}",
    }
    return headers[role] + ("" if sequential else " With nothing to do: pass.")
