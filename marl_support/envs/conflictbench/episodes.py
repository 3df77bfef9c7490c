"""ConflictBench behind `reset` and `step`, for use without the trainer."""

from typing import Any

from marl_support.envs.conflictbench import generator, verifier
from marl_support.envs.conflictbench.env import ConflictBench
from marl_support.envs.conflictbench.scenario import Scenario

_SEED_STRIDE = 2**32


class ConflictBenchEnv:
    """A seeded stream of one-turn episodes. With no `difficulty` it draws from the training mix."""

    def __init__(
        self,
        difficulty: int | None = None,
        seed: int = 0,
        instructions: int | tuple[int, int] = generator.INSTRUCTION_RANGE,
    ) -> None:
        self._difficulty, self._seed = difficulty, seed
        self._env = ConflictBench(
            eval_difficulties=[1 if difficulty is None else difficulty], instructions=instructions
        )
        self._scenario: Scenario | None = None
        self._score: verifier.Score | None = None
        self._episode_count = 0

    def reset(self) -> str:
        """Start the next episode and return its document."""
        seed = self._seed * _SEED_STRIDE + self._episode_count
        self._scenario = self._env.start(seed, "train" if self._difficulty is None else "test").scenario
        self._score = None
        self._episode_count += 1
        return self._scenario.document

    def step(self, action: str) -> tuple[float, bool, dict[str, Any]]:
        """Score an answer. Call it again to score other answers to the same document."""
        if self._scenario is None:
            raise RuntimeError("Call reset() before step().")
        self._score = score = verifier.score_answer(action, self._scenario)
        return score.composite, True, {**score.rubrics, "exact_match": score.exact_match}

    @property
    def state(self) -> dict[str, Any]:
        """The episode's metadata. It never holds the answer."""
        scenario, score = self._scenario, self._score
        return {
            "episode": self._episode_count,
            "difficulty": scenario.difficulty if scenario else self._difficulty,
            "num_instructions": len(scenario.ids) if scenario else 0,
            "num_conflicts": len(scenario.conflicts) if scenario else 0,
            "done": score is not None,
            "reward": score.composite if score else None,
        }
