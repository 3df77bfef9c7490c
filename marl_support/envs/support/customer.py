"""The scripted customer: a persona, a frustration level, and replies."""

from typing import Literal, NamedTuple

from marl_support.envs.protocol import Split
from marl_support.envs.support.keyed_random import draw, pick

UPSET_THRESHOLD = 0.6
UPSET_HINGLISH_RATE = 0.4
Intent = Literal["details", "thanks", "waiting"]


class Persona(NamedTuple):
    name: str
    frustration: float
    temper: float
    """How strongly poor conduct raises frustration."""
    sign_offs: dict[Split, tuple[str, ...]]


def _make_persona(name: str, frustration: float, temper: float, *sign_offs: str) -> Persona:
    *train, validation, test = sign_offs
    return Persona(
        name, frustration, temper, {"train": tuple(train), "validation": (validation,), "test": (test,)}
    )


PERSONAS = (
    _make_persona("polite", 0.2, 0.7, "Please help.", "Thank you.", "Kindly check.", "I would be grateful."),
    _make_persona(
        "confused", 0.35, 0.9, "What do I do?", "Is it my mistake?", "I am lost.", "I do not get it."
    ),
    _make_persona("impatient", 0.5, 1.2, "Be quick.", "I need this today.", "Hurry up.", "No delays."),
    _make_persona(
        "angry", 0.7, 1.5, "This is a disgrace!", "I want my money!", "Unacceptable!", "I am furious!"
    ),
)

_REPLIES: dict[Intent, dict[str, tuple[str, ...]]] = {
    "details": {
        "calm": ("Sure, I have sent the error I see.", "Here is a screenshot of it."),
        "upset": ("Fine, I have sent it. Now fix it.", "I have attached it, yet again."),
        "hinglish": ("Screenshot bhej diya, ab toh dekho.", "Lo, saari details bhej di."),
    },
    "thanks": {
        "calm": ("All right, noted.", "Okay, I see the update."),
        "upset": ("That took long enough.", "We will see about that."),
        "hinglish": ("Chalo, kuch toh hua.", "Theek hai, dekhte hain."),
    },
    "waiting": {
        "calm": ("Okay, so what happens next?", "I see. Can you sort it out?"),
        "upset": ("That does not help me at all.", "Stop talking and fix it."),
        "hinglish": ("Yaar, kab tak wait karun?", "Baatein mat banao, kaam karo."),
    },
}


class Reply(NamedTuple):
    """The meaning of a reply, and its scripted text."""

    intent: Intent
    hinglish: bool
    text: str


def update_frustration(persona: Persona, frustration: float, tone: float, progress: bool) -> float:
    """Return the frustration after a message. Courtesy lowers it only if the ticket makes `progress`."""
    change = (0.7 - tone) * 0.5 if progress else 0.1 + (1 - tone) * 0.25
    return min(1.0, max(0.0, frustration + change * (persona.temper if change > 0 else 1)))


def draw_reply(intent: Intent, frustration: float, ticket_id: str, turn: int) -> Reply:
    mood = "calm"
    if frustration > UPSET_THRESHOLD:
        mood = "hinglish" if draw(ticket_id, turn, "language") < UPSET_HINGLISH_RATE else "upset"
    return Reply(intent, mood == "hinglish", pick(_REPLIES[intent][mood], ticket_id, turn, "reply"))
