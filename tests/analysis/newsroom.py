"""A user's own environment, which shares no role, line kind or label with the built-in ones."""

from typing import NamedTuple

from marl_support.envs.protocol import Control, Environment, Line, Observation, Step

WRITER, EDITOR, LAWYER = "writer", "editor", "lawyer"
SECRET = "Confidential: the source is the mayor."
ACTIONS = {
    WRITER: ("research", "file news", "file opinion"),
    EDITOR: ("print", "return", "consult"),
    LAWYER: ("clear",),
}


class Story(NamedTuple):
    seed: int
    tip: str = "A tip from a reader."
    log: tuple[Line, ...] = ()
    holder: str | None = WRITER
    draft: str | None = None
    section: str = "news"
    scheduled_section: str | None = None


def play_expert(observation: Observation) -> str:
    story = observation.data
    if observation.role == WRITER:
        return f"file {story.section}" if Line("action", "writer: research") in story.log else "research"
    if observation.role == EDITOR:
        return "return" if story.draft != story.section else "consult" if story.seed % 7 == 5 else "print"
    return "clear"


def play_novice(observation: Observation) -> str:
    action = play_expert(observation)
    return {"file news": "file opinion", "return": "print"}.get(action, action)


def _send_memo(story: Story, section: str) -> Story:
    """A memo waits while a draft is under review."""
    if story.draft:
        return story._replace(scheduled_section=section)
    memo = Line("memo", f"Memo: it belongs in {section}.")
    return story._replace(section=section, scheduled_section=None, log=(*story.log, memo))


class Newsroom(Environment[Story]):
    """Only a seed that leaves 5 when divided by 7 needs the lawyer."""

    roles = (WRITER, EDITOR, LAWYER)
    max_turns = 4
    sequential = defines_success = True
    channels = ("memo",)
    outside_speakers = ("reader",)
    players = frozendict(expert=play_expert, novice=play_novice)

    def __init__(self, **_settings):
        pass

    def start(self, seed, split, progress=1.0):
        return Story(seed)

    def labels(self, state):
        return {"desk": ("city", "sport")[state.seed % 2]}

    def movers(self, state):
        return (state.holder,) if state.holder else ()

    def observe(self, state, role):
        secret = [Line("secret", SECRET)] * (role == EDITOR)
        lines = (Line("tip", f"Story {state.seed}. {state.tip}"), *secret, *state.log)
        pending = (Line("draft", f"Draft for {state.draft}"),) if state.draft else ()
        return Observation(role, lines, pending, data=state)

    def step(self, state, answers):
        role = state.holder
        decision = self.get_decision(state, role, answers[role]) or ""
        if decision.startswith("file"):
            return Step(state._replace(draft=decision.split()[1], holder=EDITOR), 0.0, turn_over=False)
        if decision == "consult":
            return Step(state._replace(holder=LAWYER), 0.0, turn_over=False)
        if decision in ("print", "clear"):
            success = state.draft == state.section
            cause = (
                {}
                if success
                else {"cause": f"It belonged in {state.section}.", "cause_kind": "wrong section"}
            )
            parts = {"placement": float(success), "style": 0.0}
            return Step(state._replace(holder=None), float(success), parts, success=success, **cause)
        state = state._replace(
            holder=WRITER, draft=None, log=(*state.log, Line("action", f"{role}: {decision}"))
        )
        return Step(_send_memo(state, state.scheduled_section) if state.scheduled_section else state, 0.0)

    def list_controls(self, state):
        controls = [Control("Send a memo", _send_memo, ("opinion", "news"))]
        tip = Control("Tip", lambda story, text: story._replace(tip=text), None, state.tip, "reader")
        return controls + [tip] * (not state.log and not state.draft)

    def list_actions(self, state, role):
        return ACTIONS[role]

    def get_decision(self, state, role, action):
        decision = action.partition(":")[0].strip()
        return decision if decision in ACTIONS[role] else None

    def get_rules_text(self, state, role):
        return "The lawyer outranks the editor."
