"""A task made of a dataset, formatters and reward functions."""

from marl_support.envs.custom.env import CustomEnv

__all__ = ["CustomEnv"]
