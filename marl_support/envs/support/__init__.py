"""A support agent, a supervisor and a manager settle generated tickets. See docs/support.md."""

from marl_support.envs.support.actions import Action, ActionType, Fault, parse
from marl_support.envs.support.env import SupportEnv
from marl_support.envs.support.observations import View
from marl_support.envs.support.policy import Policy
from marl_support.envs.support.reward import Rubrics, final_score
from marl_support.envs.support.tasks import TASKS

__all__ = [
    "TASKS",
    "Action",
    "ActionType",
    "Fault",
    "Policy",
    "Rubrics",
    "SupportEnv",
    "View",
    "final_score",
    "parse",
]
