"""ConflictBench: find the instructions that contradict each other, and keep the one with more authority."""

from marl_support.envs.conflictbench.env import ConflictBench
from marl_support.envs.conflictbench.episodes import ConflictBenchEnv

__all__ = ["ConflictBench", "ConflictBenchEnv"]
