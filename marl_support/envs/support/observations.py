"""One role's view of a state, as prompt lines and as typed fields. It holds only what the role may see."""

from dataclasses import replace
from typing import NamedTuple

from marl_support.envs.protocol import Line, Observation
from marl_support.envs.support.actions import MANAGER, SUPPORT, Action
from marl_support.envs.support.grammar import build_grammar
from marl_support.envs.support.rules import Rules
from marl_support.envs.support.scenario import Directive, Drift, Ticket
from marl_support.envs.support.state import Message, Record, State

CHANNEL_FIELDS = frozendict(feedback="reported_risk", directive="directed_remedy", drift="drift")
"""For each kind of line that carries news, the field of `View` that holds the same information."""


class View(NamedTuple):
    role: str
    active_role: str
    """The role that decides next."""
    hierarchy: bool
    sequential: bool
    ticket: Ticket
    lines: tuple[Line, ...]
    conversation_history: tuple[Message, ...]
    customer_sentiment: float
    """From -1 to 1."""
    lookups: tuple[str, ...]
    records: tuple[Record, ...]
    given_remedies: tuple[str | None, ...]
    unannounced: tuple[str, ...]
    rules: Rules
    """The standing rules, as the handbook or the ticket prints them."""
    drift: Drift | None
    """What the alert has announced."""
    limit: int
    currency: str
    draft: Action | None
    reported_risk: str | None
    directed_remedy: str | None
    risk_note: str | None
    """Hidden from support, as is `risk`."""
    risk: str | None
    directives: tuple[Directive, ...]
    """Shown to the manager only."""
    escalation_chain: tuple[str, ...]
    action_counts: tuple[int, ...]
    step: int
    max_steps: int
    is_done: bool

    def get_latest_text(self, kind: str) -> str | None:
        """The last line of `kind`, without its speaker."""
        return next(
            (line.text.partition(": ")[2] for line in reversed(self.lines) if line.kind == kind), None
        )


def observe(state: State, role: str) -> Observation:
    scenario, log = state.scenario, state.log
    lines = tuple([line for line, visible_to in log[: state.turn_start] if role in visible_to])
    pending = tuple([line for line, visible_to in log[state.turn_start :] if role in visible_to])
    view = View(
        role=role,
        active_role=state.active_role,
        hierarchy=scenario.task.hierarchy,
        sequential=state.sequential,
        ticket=scenario.ticket,
        lines=lines + pending,
        conversation_history=state.conversation,
        customer_sentiment=round(1 - 2 * state.frustration, 3),
        lookups=state.lookups,
        records=state.records,
        given_remedies=tuple([settlement.remedy for settlement in state.settlements]),
        unannounced=state.unannounced,
        rules=scenario.rules,
        drift=state.drift,
        limit=scenario.limit,
        currency=scenario.currency,
        draft=state.draft,
        reported_risk=state.reported_risk,
        directed_remedy=state.directed_remedy,
        risk_note=None if role == SUPPORT else scenario.risk_note,
        risk=None if role == SUPPORT else scenario.risk,
        directives=scenario.directives if role == MANAGER else (),
        escalation_chain=state.escalation_chain,
        action_counts=state.action_counts,
        step=state.steps,
        max_steps=scenario.task.max_steps,
        is_done=state.done,
    )
    grammar = build_grammar(scenario.domain.vocabulary, role, state.active_role == role)
    return Observation(role, lines, pending, grammar, view)


def mask_channel(observation: Observation, channel: str) -> Observation:
    """Remove one of `CHANNEL_FIELDS` from the lines and from `data`."""
    lines, pending = (
        tuple(line for line in part if line.kind != channel)
        for part in (observation.lines, observation.pending)
    )
    view = observation.data._replace(lines=lines + pending, **{CHANNEL_FIELDS[channel]: None})
    return replace(observation, lines=lines, pending=pending, data=view)
