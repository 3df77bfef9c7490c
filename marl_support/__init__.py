"""Train a support agent, a supervisor and a manager jointly, or a team of your own."""

lazy from marl_support.api import evaluate_team, train_team
lazy from marl_support.envs.conflictbench import ConflictBenchEnv
lazy from marl_support.errors import UserError
lazy from marl_support.policies.loaded_team import load_team

__all__ = ["ConflictBenchEnv", "UserError", "evaluate_team", "load_team", "train_team"]
