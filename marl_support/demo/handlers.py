"""What the demo's page does on each event, and what it then shows."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import gradio as gr

from marl_support.analysis.view import render_template, render_transcript
from marl_support.demo.session import Session, find_scenario
from marl_support.envs.protocol import Control
from marl_support.errors import UserError
from marl_support.policies.base import ScriptedPolicy, Team
from marl_support.rollout.env_runner import EnvRunner

MAX_CONTROLS = 6
MAX_SEARCHED_SCENARIOS = 300
type Updates = list[Any]
"""For each team its panel, its offered actions and its text box, and then three for each control."""


@dataclass
class Tab:
    """One browser tab's state. Handlers change it in place and run concurrently."""

    sessions: list[Session] = field(default_factory=list)
    errors: dict[Session, str] = field(default_factory=dict)
    controls: dict[str, Control] = field(default_factory=dict)
    """Every control that has been shown, by label, in the order of the page's rows."""


def _render_session(session: Session, error: str | None) -> Updates:
    """The text box gets no value, so that what the person has typed is kept."""
    progress, env, role = session.progress, session.env, session.human_role
    state, acting_roles = progress.episode.state, session.list_acting_roles(progress)
    plays_role, speaker_control = role in env.roles, session.get_speaker_control(progress)
    only_role = role if plays_role and not progress.is_over else None
    notices = list(progress.notices)
    if progress.is_paused:
        labels = " or ".join(control.label for control in session.list_controls(progress))
        notices += [f"Paused at the last chance to use {labels}."] * bool(labels)
        notices.append("Press Play on to continue.")
    if plays_role and progress.is_over and not any(role in node.prompts for node in progress.nodes):
        notices.append(f"This team ended the episode without giving {role} a turn. Try Next scenario.")
    panel = render_template(
        "demo_panel.html",
        transcript=progress.nodes
        and render_transcript(session.build_tree(progress), progress.is_over, only_role),
        prompts={
            name: session.runner.make_request(progress.episode, name).prompt
            for name in acting_roles
            if only_role in (None, name) and not speaker_control
        },
        hidden_roles=[name for name in acting_roles if only_role and only_role not in acting_roles],
        rules=only_role and env.get_rules_text(state, only_role),
        human_role=role,
        is_speaking=speaker_control is not None,
        notices=notices,
        error=error,
    )
    if speaker_control:
        label, choices = (
            "The scripted words",
            list(filter(None, speaker_control.choices or [speaker_control.default])),
        )
    else:
        label, choices = "Legal actions", list(env.list_actions(state, role)) if role in acting_roles else []
    return [
        panel,
        gr.update(
            choices=choices, value=None, label=f"{label} (choose one to edit or send)", visible=bool(choices)
        ),
        gr.update(label=f"You, as the {role}", visible=session.needs_input(progress)),
    ]


def _render_controls(tab: Tab) -> Updates:
    """A control keeps its row and its value. Its button is disabled while no team can use it."""
    available = {
        control.label: control
        for session in tab.sessions
        for control in session.list_controls(session.progress)
    }
    previous, tab.controls = tab.controls, tab.controls | available
    updates = []
    for control in list(tab.controls.values())[:MAX_CONTROLS]:
        choices = list(control.choices or ())
        is_new = control.label not in previous or previous[control.label].choices != control.choices
        value = {"value": control.default or next(iter(choices), "")} if is_new else {}
        label, is_available = f"Value for “{control.label}”", control.label in available
        button_text = control.label if is_available else f"{control.label} (not possible now)"
        updates += [
            gr.update(visible=True, label=label, choices=choices, **value)
            if choices
            else gr.update(visible=False),
            gr.update(visible=False) if choices else gr.update(visible=True, label=label, **value),
            gr.update(visible=True, value=button_text, interactive=is_available),
        ]
    return updates + [gr.skip()] * (3 * MAX_CONTROLS - len(updates))


def render_tab(tab: Tab) -> Updates:
    panels = [_render_session(session, tab.errors.get(session)) for session in tab.sessions]
    return [*itertools.chain.from_iterable(panels), *_render_controls(tab)]


def _try_action(tab: Tab, session: Session, action: Callable[[Session], bool | None]) -> bool:
    """Whether `action` did something. An error is shown in its own panel and does not stop the others."""
    try:
        result = action(session)
    except UserError as error:
        tab.errors[session] = str(error)
        return False
    if result is not False:
        tab.errors.pop(session, None)
    return result is not False


def _repeat_action(tab: Tab, sessions: list[Session], action: Callable[[Session], bool]) -> Iterator[Updates]:
    """Repeat `action` until it does nothing, or until another event has replaced the sessions."""
    while sessions := [each for each in sessions if each in tab.sessions and _try_action(tab, each, action)]:
        yield render_tab(tab)
    yield render_tab(tab)


def advance_once(tab: Tab) -> Updates:
    for session in tab.sessions:
        _try_action(tab, session, Session.advance)
    return render_tab(tab)


def play_on(tab: Tab) -> Iterator[Updates]:
    yield from _repeat_action(tab, tab.sessions, Session.advance)


def play_to_human_turn(tab: Tab) -> Iterator[Updates]:
    sessions = [session for session in tab.sessions if session.human_role in session.env.roles]
    yield from _repeat_action(tab, sessions, Session.advance)


def submit_text(column: int, tab: Tab, text: str) -> Iterator[Updates]:
    """Play the person's text, and let the team respond. An outside speaker's opening goes to every team."""
    session = tab.sessions[column]
    is_speaker = session.human_role in session.env.outside_speakers
    is_opening = is_speaker and not session.progress.nodes
    targets = [each for each in tab.sessions if is_opening and not each.progress.nodes] or [session]
    accepted = [each for each in targets if _try_action(tab, each, lambda each: each.submit_text(text))]
    updates = render_tab(tab)
    if session in accepted:
        updates[3 * column + 2]["value"] = ""
    yield updates
    yield from _repeat_action(tab, accepted, Session.advance_turn if is_speaker else Session.advance)


def apply_control(row: int, tab: Tab, choice: str | None, text: str | None) -> Updates:
    control = list(tab.controls.values())[row]
    value = (choice if control.choices else text) or ""
    for session in tab.sessions:
        _try_action(tab, session, lambda session: session.apply_control(control.label, value))
    return render_tab(tab)


class Starter:
    """The handlers that start new episodes. `role` is empty to watch."""

    def __init__(self, teams: Iterable[tuple[EnvRunner, Team]]) -> None:
        self.teams = list(teams)
        self.env = env = self.teams[0][0].env
        self.scenario_count = env.get_split_size("test")
        if self.scenario_count == 0:
            raise UserError("This environment has no test scenarios to play. Set env.eval_dataset.")
        policies = [policy for _, team in self.teams for policy in team.values()]
        players = [policy.player for policy in policies if isinstance(policy, ScriptedPolicy)]
        self.players = list(dict.fromkeys(filter(None, [*players, env.players.get("expert")])))

    def start(self, tab: Tab, scenario: int | None, role: str) -> Updates:
        tab.sessions = [Session(runner, team, scenario or 0, role or None) for runner, team in self.teams]
        tab.errors = {}
        return render_tab(tab)

    def start_for_role(self, offset: int, tab: Tab, scenario: int | None, role: str) -> Updates:
        """Start the first scenario from `scenario + offset` on that needs `role`, and show its number."""
        first = (scenario or 0) + offset
        scenarios = [
            number % self.scenario_count if self.scenario_count else number
            for number in range(first, first + MAX_SEARCHED_SCENARIOS)
        ]
        found = find_scenario(self.env, self.players, scenarios, role) if role in self.env.roles else None
        scenario = scenarios[0] if found is None else found
        return [*self.start(tab, scenario, role), scenario]
