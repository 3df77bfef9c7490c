"""Cross-play: put one team's role among another team's partners."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct

from marl_support.envs.protocol import Split
from marl_support.errors import UserError
from marl_support.evaluation.episodes import compute_paired_difference, compute_result, run_episodes
from marl_support.policies.base import Team
from marl_support.records.run import FORMAT_VERSION, Difference, Result
from marl_support.records.tree import Tree
from marl_support.rollout.env_runner import EnvRunner


class CrossPlayReport(Struct):
    """`cross_play.json`."""

    teams: list[str]
    matrices: dict[str, list[list[Result]]]
    """`matrices[role][i][j]` has `role` from team i and every other role from team j."""
    self_play: Result
    cross_play: Result
    """Over all cells off the diagonals."""
    difference: Difference | None
    """Cross-play minus self-play, paired by scenario, for these particular teams."""
    format_version: int = FORMAT_VERSION


def run_cross_play(
    runner: EnvRunner, teams: Mapping[str, Team], seeds: Sequence[int], split: Split = "test"
) -> CrossPlayReport:
    roles = runner.env.roles
    if len(teams) < 2 or len(roles) < 2:
        raise UserError(f"Cross-play needs 2 or more teams and roles, not {len(teams)} and {len(roles)}.")
    # A lineup names the team of each role. With two roles, each occurs in both matrices and runs once.
    results: dict[tuple[str, ...], Result] = {}
    trees: dict[bool, list[Tree]] = defaultdict(list)

    def evaluate_cell(role: str, source: str, partners: str) -> Result:
        lineup = tuple(source if each == role else partners for each in roles)
        if lineup not in results:
            team = {each: teams[name][each] for each, name in zip(roles, lineup, strict=True)}
            episodes = list(run_episodes(runner, team, seeds, split))
            results[lineup] = compute_result(episodes, runner.env_fingerprint)
            trees[source == partners] += episodes
        return results[lineup]

    matrices = {
        role: [[evaluate_cell(role, source, partners) for partners in teams] for source in teams]
        for role in roles
    }
    return CrossPlayReport(
        teams=list(teams),
        matrices=matrices,
        self_play=compute_result(trees[True], runner.env_fingerprint),
        cross_play=compute_result(trees[False], runner.env_fingerprint),
        difference=compute_paired_difference(trees[False], trees[True]),
    )
