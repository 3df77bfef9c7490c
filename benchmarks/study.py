"""Run the study of joint training on nano. The same command continues after an interruption.

python -m benchmarks.study runs/study --jobs 4

Every variant gets the same search over learning rates, on the validation split and with a seed of its own.
The best rate then trains the final seeds, which are evaluated on the test split. `results/` gets the tables,
the figures, the perturbation tests and the cross-play matrices.
"""

import argparse
import json
import multiprocessing
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import yaml
from matplotlib.figure import Figure

from marl_support import analysis, train_team
from marl_support.analysis.comparison_output import format_cells
from marl_support.api import library_scope
from marl_support.cli import crossplay, perturb
from marl_support.cli.study_output import print_blocks
from marl_support.config.composition import compose
from marl_support.errors import UserError
from marl_support.records.run import RunFolder, write_atomically

VARIANTS: Mapping[str, Mapping[str, str]] = {
    "magrpo": {},
    "shared_adapter": {"lineup": "shared_adapter"},
    "frozen_partners": {"lineup": "frozen_partners"},
    "single_agent": {"lineup": "single_agent"},
    "rejection_sampling": {"algorithm": "rejection_sampling"},
    "cross": {"joint_mode": "cross"},
    "simultaneous": {"turn_order": "simultaneous"},
    "maac": {"algorithm": "maac"},
    "iac": {"algorithm": "iac"},
    "plain": {"external.mode": "plain"},
}
"""Each changes one setting of aligned, sequential MAGRPO. The first that is run is the baseline."""
COMMON_SETTINGS = frozendict({"experiment": "nano", "eval.every": None, "wandb.mode": "disabled"})
"""`experiment=nano` sets `rl_tokens`, the budget that ends every run."""
SEARCH_SEED = 1000
CURVE_POINTS = 12


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("settings", nargs="*", metavar="NAME=VALUE", help="training settings for every run")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--learning-rates", nargs="+", type=float, default=[1e-3, 2e-3, 4e-3])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--episodes", type=int, default=100, help="scenarios for perturb and crossplay")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, each on one thread")
    return parser.parse_intermixed_args(argv)


def record_design(directory: Path, design: Mapping[str, Any]) -> None:
    """Variants and seeds can be added later. Any other change would mix two studies."""
    path = directory / "study.json"
    if path.exists() and json.loads(path.read_text()) != design:
        raise UserError(f"{path} records other settings or learning rates. Choose another directory.")
    write_atomically(path, json.dumps(design, indent=2).encode())


def train_run(settings: Mapping[str, Any]) -> None:
    run = RunFolder(settings["output_dir"])
    if not (run.exists() and run.summary().status == "finished"):
        train_team(**settings, resume=run.exists())


def train_runs(runs: Sequence[Mapping[str, Any]], jobs: int) -> None:
    if jobs == 1:
        for settings in runs:
            train_run(settings)
        return
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        list(pool.map(train_run, runs))


def search_learning_rates(
    directory: Path, variants: Mapping[str, Mapping[str, Any]], learning_rates: Sequence[float], jobs: int
) -> pd.DataFrame:
    """One row per variant and rate. `selected` marks the best validation success, then the best score."""
    runs = {
        (name, rate): {**settings, "learning_rate": rate, "seed": SEARCH_SEED, "eval.split": "validation"}
        | {"output_dir": directory / name / f"{rate:g}"}
        for name, settings in variants.items()
        for rate in learning_rates
    }
    train_runs(list(runs.values()), jobs)
    results = {
        key: RunFolder(settings["output_dir"]).summary().eval["trained"] for key, settings in runs.items()
    }
    table = pd.DataFrame(
        [(*key, result.success, result.score) for key, result in results.items()],
        columns=["variant", "learning_rate", "success", "score"],
    )
    best = table.sort_values(["success", "score"], ascending=False).groupby("variant").head(1)
    return table.assign(selected=table.index.isin(best.index))


def write_tables(runs: analysis.Runs, baseline: str, output_directory: Path) -> None:
    comparison = analysis.compare(runs, baseline, group_by="directory")
    analysis.write_comparison(comparison, output_directory)
    print_blocks([format_cells(comparison), *comparison.notes])
    tokens = {run: summary.tokens for run, summary in runs.summaries.items()}
    held_out = runs.results[["run", "stage", "success", "score", "episodes", "env_fingerprint"]]
    analysis.export_csv(
        held_out.assign(rl_tokens=held_out["run"].map(tokens)), output_directory / "held_out.csv"
    )
    steps = runs.metrics.query("phase == 'train'")
    variant = steps["run"].str.split("/").str[0].rename("variant")
    point = ((steps["tokens"] - 1) * CURVE_POINTS // steps["run"].map(tokens)).rename("point")
    curves = steps.groupby([variant, point])[["tokens", "success"]].mean().reset_index()
    analysis.export_csv(curves, output_directory / "curves.csv")
    figure = Figure(figsize=(6.5, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.groupby("variant"):
        axes.plot(curve["tokens"], 100 * curve["success"], label=name)
    axes.set(xlabel="Tokens sampled in RL", ylabel="Training success (%)")
    figure.legend(loc="outside right center", frameon=False, fontsize=8)
    figure.savefig(output_directory / "curves.svg", metadata={"Date": None})


def run_study(arguments: argparse.Namespace) -> None:
    directory, results = arguments.directory, arguments.directory / "results"
    overrides = {
        name: yaml.safe_load(text) for name, _, text in (s.partition("=") for s in arguments.settings)
    }
    record_design(directory, {"settings": overrides, "learning_rates": arguments.learning_rates})
    variants = {name: {**COMMON_SETTINGS, **overrides, **VARIANTS[name]} for name in arguments.variants}
    search = search_learning_rates(directory / "search", variants, arguments.learning_rates, arguments.jobs)
    analysis.export_csv(search, results / "learning_rates.csv")
    rates = search[search["selected"]].set_index("variant")["learning_rate"]
    final_runs: dict[str, dict[str, Any]] = {
        f"{name}/{seed}": settings
        | {
            "learning_rate": float(rates[name]),
            "seed": seed,
            "output_dir": directory / "final" / name / str(seed),
        }
        for name, settings in variants.items()
        for seed in range(arguments.seeds)
    }
    train_runs(list(final_runs.values()), arguments.jobs)
    paths = {name: settings["output_dir"] for name, settings in final_runs.items()}
    baseline = arguments.variants[0]
    write_tables(analysis.Runs({name: RunFolder(path) for name, path in paths.items()}), baseline, results)
    # The names hold all that can change between two calls, so an existing result is never stale.
    replays: list[tuple[Any, str, dict[str, Any]]] = [
        (perturb, f"perturbation_{arguments.episodes}/{name}", {"team": path}) for name, path in paths.items()
    ]
    if arguments.seeds > 1:
        members = [str(paths[f"{baseline}/{seed}"]) for seed in range(arguments.seeds)]
        replays.append(
            (crossplay, f"cross_play_{arguments.episodes}/{baseline}_{arguments.seeds}", {"run": members})
        )
    for command, name, settings in replays:
        if not (results / name / command.FILE_NAMES[0]).exists():
            settings |= {"episodes": arguments.episodes, "output_dir": results / name, "overwrite": True}
            with library_scope():
                command.run_invocation(compose(command.__name__.rpartition(".")[2], settings))


def main(argv: Sequence[str] | None = None) -> None:
    try:
        run_study(parse_arguments(argv))
    except UserError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
