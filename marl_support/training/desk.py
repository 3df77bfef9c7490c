"""Load a run, and let its team answer a case of your own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from marl_support.envs.protocol import Environment
from marl_support.errors import UserError
from marl_support.evaluation.episodes import run_episodes
from marl_support.policies.stored import load_stored_team
from marl_support.records.run import RunFolder
from marl_support.rollout import stored_config
from marl_support.rollout.env_runner import EnvRunner


class DeskResult(NamedTuple):
    conversation: Sequence[Any]
    """What the author of the text saw, the outcome notice included."""
    actions: list[tuple[str, str]]
    """Each role's action, in order."""
    success: bool
    assumptions: Mapping[str, Any]
    """The neutral value that was used for each fact that the call omitted."""
    cause: str | None
    """Why the episode failed, if it did."""


class Desk:
    """A run's team, in the turn order and with the transition that it was trained with."""

    def __init__(self, run: str | Path, transition: str | None = None) -> None:
        """Name the run's `transition` if it is a function of your own."""
        stored_run = RunFolder(run)
        config = stored_run.config()
        settings = stored_config.get_env_settings(config)
        runner_settings = stored_config.get_runner_settings(config, transition)
        env_class = stored_config.find_built_in_env(settings.pop(stored_config.TARGET_KEY))
        if env_class is None or env_class.open_case is Environment.open_case:
            raise UserError(f"The environment of {run} cannot open a case. Use `marl-support evaluate`.")
        for setting, path in stored_config.find_input_copies(stored_run).items():
            settings[setting.removeprefix("env.")] = str(path)
        self.env = env_class(**{k: v for k, v in settings.items() if k not in env_class.unused_by_cases})
        self.runner = EnvRunner(
            self.env,
            runner_settings["external"],
            runner_settings["external_prompt_passthrough"],
            runner_settings["num_turns"],
            runner_settings["shared_view"],
        )
        self.team = load_stored_team(run, self.env)

    def answer(self, text: str, family: str, **facts: Any) -> DeskResult:
        """Play one episode. The environment's `open_case` defines `family` and `facts`."""
        state, assumptions = self.env.open_case(text, family, **facts)
        runner = self.runner.copy_with_initial_states({0: self.runner.reset_to(state, 0)})
        (tree,) = run_episodes(runner, self.team, [0], "test")
        if tree.failed:
            raise UserError("A call to an API model failed before the episode ended.")
        actions: list[tuple[str, str]] = []
        for node in tree.nodes:
            turn_actions = {role: node.samples[role][0].text for role in node.prompts}
            step = self.env.step(state, turn_actions)
            state = step.state
            actions += turn_actions.items()
        return DeskResult(
            self.env.get_conversation(state), actions, bool(step.success), assumptions, step.cause
        )
