"""Static checks of a draft, and its dry run on a copy of the state."""

from collections.abc import Iterator
from typing import NamedTuple

from marl_support.envs.protocol import Line
from marl_support.envs.support import dynamics
from marl_support.envs.support.actions import MANAGER, SUPPORT, ActionType, Fault
from marl_support.envs.support.scenario import Directive
from marl_support.envs.support.state import DraftEntry, State


class Check(NamedTuple):
    name: str
    passed: bool


def _restrict_to_support(state: State) -> State:
    """A copy without the risk and the directives that support has not been told of."""
    scenario, remedy = state.scenario, state.directed_remedy
    directives = (Directive(scenario.domain.spec.authorities[0], remedy),) if remedy else ()
    return state._replace(scenario=scenario._replace(risk=state.reported_risk, directives=directives))


def run_checks(entry: DraftEntry) -> list[Check]:
    """Every check, with the failures first."""
    draft, before = entry.action, _restrict_to_support(entry.state)
    case = before.get_case(SUPPORT)
    faults = case.list_faults(draft)
    checks = [
        Check("records checked", Fault.UNCHECKED not in faults),
        Check("message true", Fault.FALSE_MESSAGE not in faults and Fault.NO_MESSAGE not in faults),
        Check("tone", Fault.TONE not in faults),
    ]
    if draft.remedy or draft.action_type is ActionType.CLOSE:
        after = dynamics.deliver(before, draft, MANAGER if before.scenario.task.hierarchy else SUPPORT)
        dry_run = [
            Check("dry run settles the issue", not case.list_remedy_faults(draft)),
            Check("dry run keeps to policy", after.violations == before.violations),
        ]
        checks = dry_run + checks
    return sorted(checks, key=lambda check: check.passed)


def iterate_checked_lines(state: State, role: str, shown: slice) -> Iterator[Line]:
    """Yield the lines of `role`, with the `shown` checks after each draft."""
    drafts = {entry.log_length: entry for entry in state.drafts}
    for log_length, event in enumerate(state.log, start=1):
        if role in event.visible_to:
            yield event.line
        if log_length in drafts:
            for name, passed in run_checks(drafts[log_length])[shown]:
                yield Line("check", f"Check, {name}: {'passed' if passed else 'failed'}")
