"""The client of `marl-support serve`."""

lazy from marl_support.envs.remote.env import RemoteEnv, RemoteState

__all__ = ["RemoteEnv", "RemoteState"]
