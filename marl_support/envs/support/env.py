"""The support hierarchy as an `Environment`."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import Any, Self

from marl_support.envs.protocol import (
    Control,
    Environment,
    JudgeAgreement,
    Line,
    Observation,
    OpenedCase,
    Perturbation,
    RateDefinition,
    Split,
    Step,
    SystemPrompt,
)
from marl_support.envs.support import action_handlers, dynamics, interventions, observations, reward
from marl_support.envs.support.actions import ROLES, SUPPORT, ActionType, parse
from marl_support.envs.support.cheats import build_ablations, build_cheats
from marl_support.envs.support.checks import iterate_checked_lines
from marl_support.envs.support.domain import Domain
from marl_support.envs.support.domain_file import DEFAULT_DOMAIN, find_domain_file, load_domain
from marl_support.envs.support.domain_validation import apply_policy
from marl_support.envs.support.drift import draw_drift
from marl_support.envs.support.generator import generate_scenario
from marl_support.envs.support.grammar import build_header
from marl_support.envs.support.handbook import build_handbook
from marl_support.envs.support.judge_agreement import measure_agreement
from marl_support.envs.support.llm_passes import ConfigGroup, LlmPasses
from marl_support.envs.support.message_cheats import build_message_cheats
from marl_support.envs.support.messages import CLASSIFIER_VERSION
from marl_support.envs.support.openings import OpeningSource, draw_domain_opening
from marl_support.envs.support.perturbations import iterate_perturbed_scenarios
from marl_support.envs.support.players import play_expert, play_novice
from marl_support.envs.support.policy import Policy
from marl_support.envs.support.policy_file import apply_policy_file
from marl_support.envs.support.pretraining import build_substitutions
from marl_support.envs.support.settings import Settings
from marl_support.envs.support.state import Message, State
from marl_support.envs.support.system_prompts import build_system_prompt
from marl_support.envs.support.tasks import TASKS, Task
from marl_support.envs.support.ticket_file import read_tickets
from marl_support.envs.support.user_cases import build_user_scenario
from marl_support.envs.support.yaml_file import ContentError
from marl_support.errors import UserError
lazy from marl_support.envs.support.http_schema import SupportHttpSchema

DYNAMICS_VERSION = 2
"""Part of `env_fingerprint`. Increment it when code changes a seed's scenario or an episode's reward."""


class SupportEnv(Environment[State]):
    """`settings` are the fields of `Settings`. `judge` and `customer` are config groups.

    The files `policy` and `tickets` replace parts of `domain`, as the objects `rulebook` and `openings` do.
    """

    defines_success = True
    channels = tuple(observations.CHANNEL_FIELDS)
    outside_speakers = (interventions.CUSTOMER,)
    unused_by_cases = ("tickets", "category_map", "column_map", "judge", "customer")
    rates = frozendict(
        violations=RateDefinition("violations"),
        escalation_precision=RateDefinition("right_escalations", "escalations"),
        escalation_recall=RateDefinition("right_escalations", "needed_escalations"),
        supervisor_catches=RateDefinition("catches", "wrong_drafts"),
        supervisor_false_alarms=RateDefinition("false_alarms", "right_drafts"),
    )

    def __init__(
        self,
        *,
        domain: str | Path = DEFAULT_DOMAIN,
        rulebook: Policy | None = None,
        openings: OpeningSource | None = None,
        policy: str | None = None,
        tickets: str | None = None,
        category_map: Mapping[str, str] | None = None,
        column_map: Mapping[str, str] | None = None,
        judge: ConfigGroup = None,
        customer: ConfigGroup = None,
        **settings: Any,
    ) -> None:
        validated_settings = Settings.validate_values(settings)
        self.domain = _load_domain_with_policy(domain, rulebook, policy)
        self._user_openings = read_tickets(tickets, category_map, self.domain, column_map) or openings
        self.openings = self._user_openings or partial(draw_domain_opening, self.domain)
        files = {"env.domain": find_domain_file(domain), "env.policy": policy, "env.tickets": tickets}
        self.input_files = {name: Path(file).expanduser() for name, file in files.items() if file}
        self.stored_inputs = tuple(name for name in self.input_files if name != "env.tickets")
        self.llm = LlmPasses(self, judge, customer)
        self.uses_llm = bool(self.llm.judge or self.llm.customer)
        self.players = {
            "expert": partial(play_expert, self.domain),
            "novice": partial(play_novice, self.domain),
        }
        self.cheats = build_cheats(self.domain) | build_message_cheats(self.domain)
        self.ablations = build_ablations(self.domain)
        self._apply_settings(validated_settings)

    def _apply_settings(self, settings: Settings) -> None:
        self.settings = settings
        self.tasks = tuple(TASKS[name] for name in settings.tasks)
        self.sequential = settings.turn_order == "sequential"
        self.roles = ROLES if any(task.hierarchy for task in self.tasks) else (SUPPORT,)
        self.max_turns = max(task.max_steps for task in self.tasks)
        self.min_turns = max(map(self._count_expert_turns, self.tasks))
        self._family_groups = {task.name: self.domain.group_families(task) for task in self.tasks}
        self._training_drift = settings.select_drift(self.domain, training=True)
        self._held_out_drift = settings.select_drift(self.domain, training=False)

    def _count_expert_turns(self, task: Task) -> int:
        turns = 2 * task.issue_count
        if not task.hierarchy:
            return turns + bool(task.unclear_rate)
        if self.sequential:
            return turns + 1
        return turns + 1 + bool(task.unclear_rate or task.large_rate)

    @property
    def rulebook(self) -> Policy:
        """The limits, windows and drift events in force."""
        return self.domain.policy

    def copy_with_task(self, task: str) -> Self:
        """An environment that plays only `task`, and shares this one's files and LLM clients."""
        env = copy.copy(self)
        env._apply_settings(self.settings.model_copy(update={"tasks": (task,), "weights": None}))
        return env

    def start(self, seed: int, split: Split, progress: float = 1.0) -> State:
        settings, rng = self.settings, Random(f"{split}:{seed}")
        (task,) = rng.choices(self.tasks, settings.get_task_weights(progress if split == "train" else 1.0))
        rng.seed(f"{split}:{seed}:{task.name}")
        openings = [self.openings(rng, split, families) for families in self._family_groups[task.name]]
        scenario = generate_scenario(rng, self.domain, task, split, openings, settings.randomize_rules)
        chance = settings.drift_chance
        if chance is None:
            chance = self.domain.spec.drift_chance.get(task.name, task.drift_rate)
        # Drift is drawn last, so the drift settings change nothing else in a seed's scenario.
        drift = draw_drift(
            rng, scenario, self._training_drift if split == "train" else self._held_out_drift, chance
        )
        return dynamics.open_ticket(scenario._replace(drift=drift) if drift else scenario, self.sequential)

    def movers(self, state: State) -> tuple[str, ...]:
        if state.done:
            return ()
        return ROLES if state.scenario.task.hierarchy and not self.sequential else (state.active_role,)

    def observe(self, state: State, role: str) -> Observation:
        return observations.observe(state, role)

    def step(self, state: State, answers: Mapping[str, str]) -> Step[State]:
        movers, active_role = self.movers(state), state.active_role
        if not movers:
            raise ValueError("The episode is over.")
        state = state._replace(steps=state.steps + 1, charged_count=len(state.penalties), reply=None)
        for role in reversed(movers):
            if not state.closed:
                state = action_handlers.apply_action(state, role, answers.get(role, ""), role == active_role)
        turn_over = state.done or not self.sequential or state.active_role == SUPPORT
        return reward.score_step(dynamics.end_turn(state) if turn_over else state, turn_over)

    def prepare(self) -> None:
        self.domain.message_classifier.prepare()

    def deciding(self, state: State) -> bool:
        """True once a look-up has been tried, unless its result calls for a question."""
        return bool(state.lookups) and not state.done and not any(r.is_unclear for r in state.records)

    def labels(self, state: State) -> Mapping[str, str]:
        scenario = state.scenario
        return {
            "task": scenario.task.name,
            "family": scenario.issues[0].family.name,
            "drift": scenario.drift.kind if scenario.drift else "none",
            "language": scenario.language,
        }

    def get_fingerprint_data(self) -> Any:
        source = self._user_openings
        return {
            "versions": [DYNAMICS_VERSION, CLASSIFIER_VERSION],
            # One string, because the order of a domain's keys affects the draws.
            "domain": self.domain.spec.model_dump_json(),
            "drift": [event.model_dump(mode="json") for event in self.domain.active_drift],
            "settings": self.settings.model_dump(mode="json", exclude={"turn_order", "handbook"}),
            "openings": source
            and (getattr(source, "splits", None) or getattr(source, "__qualname__", "custom")),
            "models": self.llm.model_names,
        }

    def format_prompt(self, state: State, role: str, prompt: str | None) -> str:
        header = build_header(self.domain.vocabulary, role, self.sequential)
        rules = f"\n{self.get_rules_text(state, role)}" if self.settings.handbook else ""
        return f"{header}{rules}\n{super().format_prompt(state, role, prompt)}"

    def get_system_prompt(self, role: str) -> SystemPrompt:
        return build_system_prompt(self.domain, role, self.sequential, self.settings.randomize_rules)

    def get_rules_text(self, state: State, role: str) -> str:
        return build_handbook(self.domain, state.scenario.ticket.category, state.scenario.prints_rules)

    def get_checked_lines(self, state: State, role: str, shown: slice) -> Sequence[Line]:
        return list(iterate_checked_lines(state, role, shown))

    def get_pretraining_substitutions(self, state: State, other_text: str, rng: Random) -> Mapping[str, str]:
        return build_substitutions(state.scenario, other_text, rng)

    def normalize_action(self, role: str, action: str) -> str:
        parsed = parse(action, role, self.domain.vocabulary)
        if parsed is None:
            return action
        # Only support's messages to the customer are part of the grammar.
        has_message = parsed.action_type in (ActionType.ASK, ActionType.RESPOND, ActionType.CLOSE)
        return (parsed.format_line if has_message else parsed.format_head)(self.domain.vocabulary)

    async def postprocess_step(self, step: Step[State]) -> Step[State]:
        return await self.llm.postprocess_step(step)

    def get_usage(self) -> Mapping[str, float]:
        return self.llm.get_usage()

    async def measure_judge_agreement(self, episodes: int, split: Split) -> JudgeAgreement | None:
        return await measure_agreement(self, self.llm.judge, episodes, split) if self.llm.judge else None

    def open_case(self, text: str, category: str, **facts: Any) -> OpenedCase[State]:
        scenario, assumptions = build_user_scenario(
            self.domain, len(self.roles) > 1, self.settings.randomize_rules, text, category, facts
        )
        return OpenedCase(dynamics.open_ticket(scenario, self.sequential), assumptions)

    def get_conversation(self, state: State) -> tuple[Message, ...]:
        return state.conversation

    def get_http_schema(self) -> SupportHttpSchema:
        return SupportHttpSchema(self)

    def list_controls(self, state: State) -> Sequence[Control[State]]:
        return interventions.list_controls(state)

    def list_actions(self, state: State, role: str) -> Sequence[str]:
        return interventions.list_actions(state, role)

    def get_decision(self, state: State, role: str, action: str) -> str | None:
        """An approval or a grant is followed by the remedy of the draft that it lets through.

        Support's decision is followed by its message's first fault, so that a lie differs from the truth.
        """
        if (parsed := parse(action, role, self.domain.vocabulary)) is None:
            return None
        head = parsed.format_head(self.domain.vocabulary)
        if role == SUPPORT:
            faults = () if parsed.is_lookup else state.get_case(SUPPORT).list_message_faults(parsed)
            return f"{head}, {faults[0].replace('_', ' ')}" if faults else head
        remedy = state.draft and head in ("approve", "grant") and state.draft.remedy
        return f"{head} {remedy}" if remedy else head

    def list_perturbations(self, state: State, rng: Random) -> Sequence[Perturbation[State]]:
        return [
            Perturbation(channel, dynamics.open_ticket(scenario, self.sequential))
            for channel, scenario in iterate_perturbed_scenarios(state.scenario, rng)
        ]


def _load_domain_with_policy(name: str | Path, rulebook: Policy | None, policy_file: str | None) -> Domain:
    domain = load_domain(name)
    if policy_file:
        return apply_policy_file(domain, policy_file)
    try:
        return apply_policy(domain, rulebook) if rulebook else domain
    except ContentError as error:
        raise UserError(f"rulebook.{error}") from None
