"""Measure the report of a run of 10,000 trees: python benchmarks/report_scale.py [TREES] [DIRECTORY]

Scripted players generate the trees in the support environment, because a model would take hours. Each action
is the expert's, the novice's or a cheat's, and the expert's fraction rises with the step.
Opening the report needs Chromium on PATH.
"""

import argparse
import random
import resource
import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median

from playwright.sync_api import sync_playwright

from marl_support.analysis import load
from marl_support.analysis.report import write_report
from marl_support.engine.sampling import Generation
from marl_support.envs.protocol import Environment
from marl_support.envs.support import SupportEnv
from marl_support.evaluation.episodes import compute_result, run_episodes
from marl_support.policies.base import Policy, Request
from marl_support.records.run import RunFolder, Summary
from marl_support.records.tree import Tree
from marl_support.rollout.branching import BranchingConfig
from marl_support.rollout.collector import collect_rollouts
from marl_support.rollout.env_runner import EnvRunner

TREES_PER_STEP = 16
OPEN_REPEATS = 3
MILESTONES = {"results and tree viewer": ".branch.selected", "first chart": ".chart .trace"}
RECORD_MILESTONES = """selectors => {
    window.milestones = Promise.all(selectors.map((selector) => new Promise((resolve) => {
        new MutationObserver(() => document.querySelector(selector) && resolve(performance.now() / 1000))
            .observe(document, { childList: true, subtree: true });
    })));
}"""
BROWSER_ARGUMENTS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


class NoisyPolicy(Policy):
    """Plays the expert with probability `skill`."""

    def __init__(self, env: Environment, skill: float) -> None:
        self.env, self.skill = env, skill

    def generate(self, requests: Sequence[Request]) -> list[list[Generation]]:
        return [
            [self._select_action(request, index) for index in range(request.count)] for request in requests
        ]

    def _select_action(self, request: Request, index: int) -> Generation:
        rng = random.Random(f"{request.seed} {index} {request.prompt}")
        if rng.random() < self.skill:
            return Generation(self.env.players["expert"](request.observation))
        players = [self.env.players["novice"], rng.choice(list(self.env.cheats.values()))]
        return Generation(rng.choice(players)(request.observation))


def set_advantages(tree: Tree) -> Tree:
    for node in tree.nodes:
        if len(node.branches) > 1:
            mean = fmean(branch.value for branch in node.branches)
            for branch in node.branches:
                branch.advantage = branch.value - mean
    return tree


def write_run(path: Path, tree_count: int, episodes: int = 300) -> None:
    env, directory = SupportEnv(), RunFolder(path)
    runner = EnvRunner(env)
    branching = BranchingConfig(generations=4, branch_turns=1, root_share=0.2, greedy=False)
    summary = Summary(status="finished", roles=list(env.roles), steps=-(-tree_count // TREES_PER_STEP))
    for step in range(1, summary.steps + 1):
        team = dict.fromkeys(env.roles, NoisyPolicy(env, 0.2 + 0.7 * step / summary.steps))
        seeds = range((step - 1) * TREES_PER_STEP, min(tree_count, step * TREES_PER_STEP))
        trees = [
            set_advantages(each.tree) for each in collect_rollouts(runner, team, seeds, "train", branching)
        ]
        directory.write_trees("train", step, trees)
        result = compute_result(trees)
        directory.append_metrics(
            {"phase": "train", "step": step, "success": result.success, "score": result.score}
        )
    for stage, skill in (("warm_start", 0.2), ("trained", 0.9)):
        team = dict.fromkeys(env.roles, NoisyPolicy(env, skill))
        trees = list(run_episodes(runner, team, range(episodes), "test"))
        directory.write_trees(stage, 0, trees)
        summary.eval[stage] = compute_result(trees)
    directory.write_summary(summary)


def measure_opening(report: Path) -> list[float]:
    """The seconds until a new browser has drawn each of `MILESTONES`, and then its renderer's CPU time."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_ARGUMENTS)
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        devtools = page.context.new_cdp_session(page)
        devtools.send("Performance.enable")
        page.add_init_script(f"({RECORD_MILESTONES})({list(MILESTONES.values())})")
        page.goto(report.resolve().as_uri())
        seconds = page.evaluate("window.milestones")
        metrics = devtools.send("Performance.getMetrics")["metrics"]
        return [*seconds, next(entry["value"] for entry in metrics if entry["name"] == "ProcessTime")]


def print_measurements(directory: Path) -> None:
    started = time.process_time()
    report = write_report(directory)
    reported = time.process_time()
    runs = load(directory)
    rows = {name: len(getattr(runs, name)) for name in ("trees", "nodes", "samples", "branches", "parts")}
    print("rows:", ", ".join(f"{count:,} {name}" for name, count in rows.items()))
    print(f"load and report: {reported - started:.1f} s of CPU time, {report.stat().st_size / 1e6:.2f} MB")
    print(f"load all five tables: {time.process_time() - reported:.1f} s of CPU time")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10:.0f} MiB")
    *seconds, cpu = map(median, zip(*(measure_opening(report) for _ in range(OPEN_REPEATS)), strict=True))
    times = ", ".join(f"{name} at {value:.2f} s" for name, value in zip(MILESTONES, seconds, strict=True))
    print(f"open in Chromium, median of {OPEN_REPEATS}: {times}, with {cpu:.2f} s of renderer CPU time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trees", nargs="?", type=int, default=10_000)
    parser.add_argument("directory", nargs="?", type=Path, help="keep the run here, or measure the one here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        directory = arguments.directory or Path(scratch)
        if not RunFolder(directory).exists():
            write_run(directory, arguments.trees)
        print_measurements(directory)


if __name__ == "__main__":
    main()
