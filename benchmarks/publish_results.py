"""Copy runs' small result files into docs/results/, and draw the learning curves of all that are there."""

import argparse
import csv
import shutil
from pathlib import Path

from matplotlib.figure import Figure

from marl_support.records.run import RunFolder

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
CURVE_COLUMNS = ("phase", "step", "tokens", "success", "score", "eval/success", "eval/score")
SMOOTHING_STEPS = 5


def copy_results(run: RunFolder, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    shutil.copy(run.summary_file, directory)
    with (directory / "curve.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, CURVE_COLUMNS, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        for row in run.metrics():
            if row["phase"] != "warm_start":
                writer.writerow({k: round(v, 4) if isinstance(v, float) else v for k, v in row.items()})


def draw_curves(directories: list[Path], output_file: Path) -> None:
    figure = Figure(figsize=(4 * len(directories), 3), layout="constrained")
    all_axes = figure.subplots(1, len(directories), sharey=True, squeeze=False)[0]
    for axes, directory in zip(all_axes, directories, strict=True):
        with (directory / "curve.csv").open() as file:
            rates = [100 * float(row["success"]) for row in csv.DictReader(file) if row["phase"] == "train"]
        windows = [rates[max(0, end - SMOOTHING_STEPS) : end] for end in range(1, len(rates) + 1)]
        axes.plot(range(1, len(rates) + 1), [sum(w) / len(w) for w in windows], label="training, sampled")
        summary = RunFolder(directory).summary()
        held_out = [100 * (summary.eval[stage].success or 0) for stage in ("warm_start", "trained")]
        axes.plot([0, summary.steps], held_out, "o", label="held-out, greedy")
        axes.axhline(100 * (summary.baselines["novice"].success or 0), color="grey", ls="--", label="teacher")
        axes.set(title=directory.name, xlabel="RL step", ylim=(0, 100))
    all_axes[0].set_ylabel("success (%)")
    all_axes[0].legend(frameon=False)
    figure.savefig(output_file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", metavar="NAME=RUN")
    for name, _, path in (entry.partition("=") for entry in parser.parse_args().runs):
        copy_results(RunFolder(path), DOCS_DIRECTORY / "results" / name)
    directories = sorted(path.parent for path in (DOCS_DIRECTORY / "results").glob("*/curve.csv"))
    draw_curves(directories, DOCS_DIRECTORY / "images" / "learning.png")


if __name__ == "__main__":
    main()
