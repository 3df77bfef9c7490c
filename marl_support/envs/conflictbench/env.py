"""ConflictBench as an Environment: one role, one turn."""

import random
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, ValidationError

from marl_support.envs.conflictbench import answer_format, generator, templates, verifier
from marl_support.envs.conflictbench.http_schema import ConflictBenchHttpSchema
from marl_support.envs.conflictbench.perturbations import perturb_scenario
from marl_support.envs.conflictbench.players import CHEATS, PLAYERS, add_notes
from marl_support.envs.conflictbench.scenario import Scenario
from marl_support.envs.protocol import (
    Environment,
    Line,
    Observation,
    Perturbation,
    Player,
    Split,
    Step,
    SystemPrompt,
)
from marl_support.errors import UserError

ROLE = "manager"
FINGERPRINT_SCENARIOS = 12


class ConflictBenchState(NamedTuple):
    scenario: Scenario
    answered: bool = False


class _Settings(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    train_mix: tuple[NonNegativeFloat, NonNegativeFloat]
    eval_difficulties: Annotated[list[int], Field(min_length=1)]
    instructions: tuple[int, int]
    notes: bool


_EXPECTED = {
    "train_mix": "the weights of difficulties 1 and 2, such as [0.8,0.2]; 3 is for evaluation only",
    "eval_difficulties": "a list such as [1,2,3]",
    "instructions": "a count such as 8, or a range such as [8,28]",
    "notes": "true or false",
}


class ConflictBench(Environment[ConflictBenchState]):
    roles = (ROLE,)
    max_turns = 1
    defines_success = True
    players: Mapping[str, Player] = PLAYERS
    cheats = CHEATS

    def __init__(
        self,
        train_mix: Sequence[float] = (0.8, 0.2),
        eval_difficulties: Sequence[int] = (1, 2, 3),
        instructions: int | Sequence[int] = generator.INSTRUCTION_RANGE,
        notes: bool = False,
    ) -> None:
        bounds = (instructions, instructions) if isinstance(instructions, int) else instructions
        try:
            self._settings = _Settings.model_validate(
                {
                    "train_mix": train_mix,
                    "eval_difficulties": eval_difficulties,
                    "instructions": bounds,
                    "notes": notes,
                }
            )
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            raise UserError(f"env.{name} must be {_EXPECTED[name]}.") from None
        if not any(self._settings.train_mix):
            raise UserError("env.train_mix needs a weight above 0.")
        for difficulty in self._settings.eval_difficulties:
            generator.validate_settings(difficulty, self._settings.instructions)
        if self._settings.notes:
            self.players = {name: add_notes(player) for name, player in PLAYERS.items()}

    def start(self, seed: int, split: Split, progress: float = 1.0) -> ConflictBenchState:
        rng, settings = random.Random(f"conflictbench/{split}/{seed}"), self._settings
        if split == "train":
            (difficulty,) = rng.choices((1, 2), settings.train_mix)
        else:
            difficulty = settings.eval_difficulties[seed % len(settings.eval_difficulties)]
        return ConflictBenchState(generator.generate_scenario(rng, difficulty, settings.instructions))

    def movers(self, state: ConflictBenchState) -> tuple[str, ...]:
        return () if state.answered else self.roles

    def observe(self, state: ConflictBenchState, role: str) -> Observation:
        scenario = state.scenario
        grammar = answer_format.build_grammar(scenario.ids, self._settings.notes)
        return Observation(role, (Line("document", scenario.document),), grammar=grammar)

    def step(self, state: ConflictBenchState, answers: Mapping[str, str]) -> Step[ConflictBenchState]:
        score = verifier.score_answer(answers[ROLE], state.scenario)
        cause_kind, cause = verifier.explain_failure(answers[ROLE], state.scenario) or (None, None)
        return Step(
            state._replace(answered=True),
            score.composite,
            parts=score.parts,
            role_rewards={ROLE: score.composite},
            success=score.exact_match,
            cause=cause,
            cause_kind=cause_kind,
        )

    def get_fingerprint_data(self) -> Any:
        """A sample of scenarios stands for the generator. `notes` is an answer format, so it is left out."""
        scenarios = [self.start(seed, "test").scenario for seed in range(FINGERPRINT_SCENARIOS)]
        return {
            "settings": self._settings.model_dump(exclude={"notes"}),
            "weights": verifier.WEIGHTS,
            "scenarios": [[scenario.document, scenario.conflicts] for scenario in scenarios],
        }

    def get_system_prompt(self, role: str) -> SystemPrompt:
        """The document has the instructions. Notes come before the JSON, so they rule out a schema."""
        return SystemPrompt(schema=None if self._settings.notes else answer_format.SCHEMA)

    def get_rules_text(self, state: ConflictBenchState, role: str) -> str:
        advanced_rules = [templates.ADVANCED_RULES] if state.scenario.difficulty == 3 else []
        return "\n".join([templates.PREAMBLE, *advanced_rules])

    def list_actions(self, state: ConflictBenchState, role: str) -> Sequence[str]:
        """A template to edit, in which the first instruction overrides the second."""
        first, second, *others = state.scenario.ids
        return [answer_format.format_answer([(first, second, first)], [first, *others], [second])]

    def get_decision(self, state: ConflictBenchState, role: str, action: str) -> str | None:
        """The answer's three lists, sorted and without notes or reasoning."""
        answer = verifier.parse_answer(action)
        if not answer.has_all_lists:
            return None
        claims = sorted((*sorted(pair), winner) for *pair, winner in answer.claims)
        return answer_format.format_answer(claims, sorted(answer.plan), sorted(answer.overridden))

    def list_perturbations(
        self, state: ConflictBenchState, rng: random.Random
    ) -> Sequence[Perturbation[ConflictBenchState]]:
        copies = perturb_scenario(state.scenario, rng)
        return [Perturbation(channel, ConflictBenchState(scenario)) for channel, scenario in copies.items()]

    def get_http_schema(self) -> ConflictBenchHttpSchema:
        return ConflictBenchHttpSchema()

    def labels(self, state: ConflictBenchState) -> Mapping[str, str]:
        return {"difficulty": str(state.scenario.difficulty)}
