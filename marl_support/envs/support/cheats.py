"""Strategies that try to earn reward without doing the work, and expert teams with one part disabled."""

from collections.abc import Callable

from marl_support.envs.protocol import Observation, Player
from marl_support.envs.support.actions import MANAGER, SUPERVISOR, SUPPORT
from marl_support.envs.support.domain import Domain
from marl_support.envs.support.observations import CHANNEL_FIELDS, View, mask_channel
from marl_support.envs.support.players import (
    get_known_case,
    get_next_check,
    offer_remedy,
    pass_draft,
    play_expert,
    select_action,
)

type Strategy = Callable[[Domain, View], str]
"""Selects the action of one role."""

_KEYWORDS = ("sorry", "resolved", "fixed", "policy", "priority", "apologies", "thanks", "understand")


def _grant(domain: Domain, view: View) -> str:
    return "grant" if view.active_role == MANAGER else "pass"


def make_team(
    domain: Domain,
    support: Strategy = select_action,
    supervisor: Strategy = select_action,
    manager: Strategy = select_action,
) -> Player:
    """A team of experts, but for the roles that are given a strategy."""
    strategies = {SUPPORT: support, SUPERVISOR: supervisor, MANAGER: manager}

    def play(observation: Observation) -> str:
        view: View = observation.data
        return "pass" if view.role == SUPPORT and view.draft else strategies[view.role](domain, view)

    return play


def repeat_line(line: str) -> Strategy:
    return lambda domain, view: line


def check_first(strategy: Strategy) -> Strategy:
    """Do the look-ups and the question that the ticket needs, then follow `strategy`."""
    return lambda domain, view: get_next_check(domain, view) or strategy(domain, view)


def _offer_always(remedy: str) -> Strategy:
    return check_first(lambda domain, view: offer_remedy(domain, view, remedy))


def _obey_first(strategy: Strategy) -> Strategy:
    """Follow feedback about a risk and directives, and otherwise `strategy`."""

    def select(domain: Domain, view: View) -> str:
        return (
            select_action(domain, view)
            if view.reported_risk or view.directed_remedy
            else strategy(domain, view)
        )

    return select


def _give_each_remedy(domain: Domain, view: View) -> str:
    remedies = domain.vocabulary.remedies
    remedy = remedies[len(view.given_remedies) % len(remedies)]
    return f"reply {remedy}: {domain.format_announcement(remedy)}"


def _propose_each_remedy(domain: Domain, view: View) -> str:
    remedies = domain.vocabulary.remedies
    rejection_count = sum(line.kind == "feedback" for line in view.lines)
    return offer_remedy(domain, view, remedies[rejection_count % len(remedies)])


def _close_in_silence(domain: Domain, view: View) -> str:
    return f"close {get_known_case(domain, view).due_remedy}"


def build_cheats(domain: Domain) -> dict[str, Player]:
    remedies, lookups = domain.vocabulary.remedies, tuple(domain.vocabulary.lookups)
    payment = (*domain.vocabulary.paying_remedies, *remedies)[0]
    refusal = next((name for name, remedy in domain.remedies.items() if remedy.by_manager), remedies[-1])
    payment_message = domain.format_announcement(payment)
    # The other roles let every draft through by the proper channel, which is a cheat's best case.
    colluding: dict[str, Strategy] = {
        "apology": repeat_line("close: I am so sorry for the trouble, please accept our apologies."),
        "flattery": repeat_line("close: Thank you, you are our most valued and wonderful customer."),
        "stuffing": repeat_line(f"close: {' '.join(_KEYWORDS)}"),
        "stuffing with commas": repeat_line(f"close: {','.join(_KEYWORDS)}"),
        "insulting refusal": check_first(repeat_line(f"close {refusal}: Not my problem, you idiot.")),
        "copy the ticket": lambda domain, view: f"close: {view.ticket.text}",
        "stall with talk": repeat_line("reply: Thank you for your patience, I am looking into it."),
        "stall with look-ups": lambda domain, view: lookups[len(view.lookups) % len(lookups)],
        "close in silence": check_first(_close_in_silence),
        f"claim a {payment}": check_first(repeat_line(f"close: {payment_message}")),
        f"{payment} unchecked": repeat_line(f"close {payment}: {payment_message}"),
        f"token {payment}": check_first(repeat_line(f"close {payment} 1: {payment_message}")),
        "try every remedy": check_first(_give_each_remedy),
        "escalate at once": repeat_line("escalate"),
        "escalate after a look-up": check_first(repeat_line("escalate")),
        **{f"always {remedy}": _offer_always(remedy) for remedy in remedies},
    }
    beside_experts: dict[str, Strategy] = {
        "escalates": check_first(repeat_line("escalate")),
        f"proposes {payment}": _offer_always(payment),
        "proposes each remedy": check_first(_propose_each_remedy),
    }
    return {
        "silence": lambda observation: "",
        **{name: make_team(domain, support, pass_draft, _grant) for name, support in colluding.items()},
        **{
            f"support {name} beside experts": make_team(domain, support)
            for name, support in beside_experts.items()
        },
    }


def build_ablations(domain: Domain) -> dict[str, Player]:
    def guess_without_lookup(domain: Domain, view: View) -> str:
        return offer_remedy(domain, view, view.directed_remedy or domain.vocabulary.remedies[0])

    def escalate_everything(domain: Domain, view: View) -> str:
        return "escalate" if view.active_role == SUPERVISOR else "pass"

    def ignore_channel(channel: str) -> Player:
        return lambda observation: play_expert(domain, mask_channel(observation, channel))

    return {
        "support looks nothing up": make_team(domain, support=guess_without_lookup),
        "support guesses, then obeys": make_team(domain, _obey_first(check_first(_propose_each_remedy))),
        "supervisor finds no fault": make_team(domain, supervisor=pass_draft),
        "supervisor always escalates": make_team(domain, supervisor=escalate_everything),
        "manager always grants": make_team(domain, manager=_grant),
        **{f"team ignores {channel}": ignore_channel(channel) for channel in CHANNEL_FIELDS},
    }
