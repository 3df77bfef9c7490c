"""The W&B dashboard, as code. Building it needs no account and no network."""

from collections.abc import Sequence
from typing import Any

import wandb_workspaces.reports.v2 as wr
import wandb_workspaces.workspaces as ws

from marl_support.analysis.panels import TRANSCRIPTS, TREE

STEP = "step"
ROLE_METRICS = {
    "reward": "Reward",
    "tied_share": "Fraction of tied groups",
    "entropy": "Entropy",
    "kl": "KL from the reference",
    "loss": "Loss",
    "samples": "Samples",
}


def _make_line_plot(title: str, *metrics: str) -> wr.LinePlot:
    return wr.LinePlot(title=title, x=STEP, y=list(metrics))


def _make_pattern_plot(title: str, pattern: str) -> wr.LinePlot:
    return wr.LinePlot(title=title, x=STEP, metric_regex=pattern)


def build_workspace(entity: str, project: str, name: str, roles: Sequence[str]) -> ws.Workspace:
    sections: dict[str, list[Any]] = {
        "Team": [
            _make_line_plot("Success", "success", "eval/success"),
            _make_line_plot("Score", "score", "eval/score"),
            _make_pattern_plot("Return from each turn", r"^turn_\d+/expected_return$"),
            _make_pattern_plot("Reward in each turn", r"^turn_\d+/reward_mean$"),
            _make_pattern_plot("Reward components", r"^parts/[^/]+$"),
            _make_pattern_plot("Penalties", r"^parts/penalty/"),
        ],
        "Roles": [
            _make_line_plot(title, *(f"{role}/{metric}" for role in roles))
            for metric, title in ROLE_METRICS.items()
        ],
        "Rollouts": [
            wr.MediaBrowser(title="Tree", media_keys=[TREE], num_columns=1),
            wr.WeavePanelSummaryTable(table_name=TRANSCRIPTS),
        ],
        "Judge": [
            _make_line_plot("Failures", "judge/failures", "judge/retries", "failed_trees"),
            _make_line_plot("Calls so far", "judge/calls", "judge/cache_hits"),
            _make_line_plot("Cost so far, in tokens", "judge/prompt_tokens", "judge/completion_tokens"),
        ],
        "Throughput": [
            _make_line_plot("Seconds per tree", "throughput/seconds_per_tree"),
            _make_line_plot("Tokens per second", "throughput/tokens_per_second"),
        ],
    }
    return ws.Workspace(
        entity=entity,
        project=project,
        name=name,
        sections=[ws.Section(name=title, panels=panels, is_open=True) for title, panels in sections.items()],
        settings=ws.WorkspaceSettings(x_axis=STEP),
    )


def list_panel_keys(panel: Any) -> list[str]:
    """The logged keys that a panel shows. One that starts with `^` is a regular expression."""
    if isinstance(panel, wr.MediaBrowser):
        return list(panel.media_keys)
    if isinstance(panel, wr.WeavePanelSummaryTable):
        return [panel.table_name]
    return [panel.metric_regex] if panel.metric_regex else [str(metric) for metric in panel.y]
