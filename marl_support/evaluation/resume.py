"""Store an evaluation batch by batch, so that it can resume, and never replace a result by a lesser one."""

import itertools
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from marl_support.errors import UserError
from marl_support.records.run import RunFolder, Summary, flatten_config
from marl_support.records.tree import Tree

type EpisodeSource = Callable[[Sequence[int], int | None], Iterable[Tree]]
"""Runs these seeds in this trial. The trial is None when there is only a greedy one."""

STAGING_DIRECTORY = ".repeat"


def open_output_directory(output: RunFolder, config: Mapping[str, Any]) -> RunFolder:
    """The directory to write to: `output`, or a staging directory if `output` holds a complete result."""
    if output.config_file.exists():
        stored, given = dict(flatten_config(output.config())), dict(flatten_config(config))
        if changed := sorted(name for name in stored | given if stored.get(name) != given.get(name)):
            raise UserError(
                f"{output.path} holds results for other settings ({', '.join(changed[:5])}). "
                "Choose another output_dir."
            )
    else:
        owned = (output.summary_file, output.evaluation_file, output.conversations_file, output.rollouts)
        if existing := [path.name for path in owned if path.exists()]:
            raise UserError(f"{output.path} already holds {existing[0]}. Choose another output_dir.")
    if output.exists() and is_complete(output.summary()):
        output = RunFolder(output.path / STAGING_DIRECTORY)
    output.write_config(config)
    if not output.exists():
        output.write_summary(Summary())
    return output


def is_complete(summary: Summary) -> bool:
    return summary.status == "finished" and not any(r.errors or r.unjudged for r in summary.eval.values())


def promote_result(staging: RunFolder, output: RunFolder) -> None:
    """Move a complete result over the earlier one, which has the same file names."""
    for path in sorted(staging.path.rglob("*")):
        if path.is_file():
            path.replace(output.path / path.relative_to(staging.path))
    shutil.rmtree(staging.path)


def run_stored_batches(
    output: RunFolder, stage: str, source: EpisodeSource, seeds: Sequence[int], trials: int, batch_size: int
) -> Iterator[list[Tree]]:
    """Each batch's episodes. Only those that are missing, or that had a failed call, are run."""
    stored = {(tree.step, tree.seed): tree for tree in output.trees(stage)}
    batches = itertools.product(range(trials), itertools.batched(seeds, batch_size, strict=False))
    for number, (trial, batch) in enumerate(batches):
        trees = {seed: stored.get((number, seed)) for seed in batch}
        missing = [seed for seed, tree in trees.items() if tree is None or tree.failed or tree.unjudged]
        for tree in source(missing, trial if trials > 1 else None):
            if not tree.failed or trees[tree.seed] is None:
                trees[tree.seed] = tree
        finished = [tree for tree in trees.values() if tree]
        if missing:
            output.write_trees(stage, number, finished)
        yield finished
