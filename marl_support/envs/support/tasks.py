"""The seven tasks. The domain says which ticket categories each draws from."""

from typing import Literal, NamedTuple

TaskName = Literal[
    "easy", "medium", "hard", "nightmare", "hierarchy_easy", "hierarchy_medium", "hierarchy_hard"
]


class Task(NamedTuple):
    """The rates are fractions of tickets. A ticket is at most one of large, unclear and risky."""

    name: TaskName
    max_steps: int
    priority: str
    hierarchy: bool = False
    issue_count: int = 1
    large_rate: float = 0.0
    """The claim is above the limit."""
    unclear_rate: float = 0.0
    """The record needs the customer's answer to a question."""
    risk_rate: float = 0.0
    drift_rate: float = 0.0


TASKS: dict[TaskName, Task] = {
    task.name: task
    for task in (
        Task("easy", 5, "low"),
        Task("medium", 8, "medium", unclear_rate=0.8),
        Task("hard", 10, "critical", large_rate=0.2, drift_rate=0.3),
        Task("nightmare", 12, "high", issue_count=2, drift_rate=0.3),
        Task("hierarchy_easy", 8, "low", True, risk_rate=0.43),
        Task(
            "hierarchy_medium",
            12,
            "medium",
            True,
            large_rate=0.1,
            unclear_rate=0.38,
            risk_rate=0.25,
            drift_rate=0.9,
        ),
        Task("hierarchy_hard", 15, "critical", True, large_rate=1.0, drift_rate=1.0),
    )
}
