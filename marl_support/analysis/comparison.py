"""Compare the variants of a sweep on their held-out episodes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

import pandas as pd

from marl_support.analysis.comparison_statistics import Estimate, estimate_difference, estimate_mean
from marl_support.analysis.grouping import ENV_SETTINGS, HASH_LENGTH
from marl_support.analysis.runs import Runs, load
from marl_support.errors import UserError
from marl_support.evaluation.episodes import compute_outcome
from marl_support.records.run import RunFolder, read_trees

type Metric = Literal["success", "score"]

FINAL_STAGES = ("trained", "team")
RECOMMENDED_SEED_COUNT = 5


class VariantResult(NamedTuple):
    """Intervals are 95%. The last five fields are None for a baseline and for a variant without one."""

    variant: str
    env_fingerprint: str
    seed_count: int
    scenario_count: int
    seed_means: tuple[float, ...]
    mean: float
    low: float | None
    high: float | None
    is_baseline: bool = False
    baseline: str | None = None
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None
    probability_better: float | None = None


@dataclass(frozen=True)
class Comparison:
    metric: Metric
    rows: list[VariantResult]
    notes: list[str]
    """Sentences on what was left out, and on too few seeds."""

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows, columns=list(VariantResult._fields))


class _Variant(NamedTuple):
    name: str
    runs: list[str]
    environment: tuple[str, str]
    """The fingerprint and the split. Only variants that share both are subtracted."""
    outcomes: pd.DataFrame
    """A row per seed, and a column for each scenario that all of them have."""


def compare(
    runs: Runs | str | Path,
    baseline: str | None = None,
    metric: Metric | None = None,
    group_by: Literal["settings", "directory"] = "settings",
    strict: bool = True,
) -> Comparison:
    """Each variant's mean over seeds, and its paired difference from the baseline of its environment.

    `baseline` is a variant's name, some of its settings (`joint_mode=aligned`, or `aligned`), or one of its
    directories. By default it is the first variant. `metric` defaults to success where every run defines it.
    With `strict`, it is an error if no run has a result, or if equal settings gave unlike environments.
    """
    if metric not in (None, "success", "score") or group_by not in ("settings", "directory"):
        raise UserError("metric must be success or score, and group_by must be settings or directory.")
    runs = runs if isinstance(runs, Runs) else load(runs)
    stages, notes = _select_stages(runs)
    if strict:
        if not stages:
            raise UserError(f"There is no held-out result to compare. {' '.join(notes[:3])}")
        _check_environments(runs, list(stages))
    lacks_success = [run for run, stage in stages.items() if runs.summaries[run].eval[stage].success is None]
    if metric == "success" and lacks_success:
        raise UserError(f"The task of {lacks_success[0]} does not define success. Use metric=score.")
    metric = metric or ("score" if lacks_success else "success")
    variants = []
    for name, members in _group_runs(runs, list(stages), group_by).items():
        by_seed = {
            runs.seeds[run]: _read_outcomes(runs.directories[run], stages[run], metric) for run in members
        }
        outcomes = pd.DataFrame(by_seed).T.sort_index()
        complete = outcomes.dropna(axis="columns")
        if missing_count := outcomes.shape[1] - complete.shape[1]:
            notes.append(
                f"{name}: {missing_count} scenarios are left out, since a seed has no result on them."
            )
        if complete.empty:
            notes.append(f"{name} is left out, since its seeds have no stored episodes in common.")
        else:
            variants.append(_Variant(name, members, _get_environment(runs, members[0]), complete))
    baselines = _select_baselines(runs, variants, baseline)
    if len({variant.environment for variant in variants}) > 1:
        notes.append(
            "The variants differ in their environment or split. No difference is taken across those."
        )
    rows = [_make_row(variant, baselines.get(variant.environment), metric, notes) for variant in variants]
    return Comparison(metric, rows, notes + _describe_seed_counts(rows))


def _select_stages(runs: Runs) -> tuple[dict[str, str], list[str]]:
    """The final stage of each run that counts, and a note for each that does not."""
    stages, notes = {}, []
    for run in sorted(
        runs.summaries, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
    ):
        summary = runs.summaries[run]
        stage = next((stage for stage in FINAL_STAGES if stage in summary.eval), None)
        if summary.status != "finished":
            notes.append(f"{run} is left out, since its status is {summary.status}.")
        elif stage is None:
            notes.append(f"{run} is left out, since it has no held-out result.")
        elif run in runs.duplicates:
            notes.append(f"{run} is left out, since it repeats the seed of {runs.duplicates[run]}.")
        else:
            stages[run] = stage
    return stages, notes


def _get_environment(runs: Runs, run: str) -> tuple[str, str]:
    return runs.fingerprints[run], str(runs.settings.loc[run].get("eval.split", "test"))


def _check_environments(runs: Runs, names: Sequence[str]) -> None:
    """Fingerprints may differ only where a setting of the environment was swept."""
    columns = [name for name in runs.settings.columns if name.split(".")[0] in ENV_SETTINGS]
    first_runs: dict[tuple[str, ...], str] = {}
    for run in names:
        first = first_runs.setdefault(tuple(str(runs.settings.at[run, name]) for name in columns), run)
        if runs.fingerprints[first] != runs.fingerprints[run]:
            before, after = runs.summaries[first].input_hashes, runs.summaries[run].input_hashes
            changed = [name for name in before if before[name] != after.get(name)]
            raise UserError(
                f"{first} and {run} have equal environment settings, but env_fingerprint "
                f"{runs.fingerprints[first][:HASH_LENGTH]} and {runs.fingerprints[run][:HASH_LENGTH]}: "
                f"{', '.join(changed) or 'the code or the data'} changed between them. Compare them apart."
            )


def _group_runs(runs: Runs, names: Sequence[str], group_by: str) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for run in names:
        groups[runs.groups[run] if group_by == "settings" else PurePosixPath(run).parts[0]].append(run)
    for name, members in groups.items():
        if len({runs.groups[run] for run in members}) > 1:
            raise UserError(f"The runs in {name} differ by more than their seed. Use group_by=settings.")
    return groups


def _read_outcomes(directory: RunFolder, stage: str, metric: Metric) -> pd.Series[float]:
    """The mean over trials, by scenario. An evaluation has a file per batch, and training one per step."""
    files = directory.tree_files(stage)
    trees = [tree for file in (files[-1:] if stage == "trained" else files) for tree in read_trees(file)]
    scored = [tree for tree in trees if not tree.failed and (metric == "success" or not tree.unjudged)]
    values = [compute_outcome(tree)[0 if metric == "success" else 1] for tree in scored]
    return pd.Series(values, index=[tree.seed for tree in scored], dtype=float).groupby(level=0).mean()


def _select_baselines(
    runs: Runs, variants: Sequence[_Variant], baseline: str | None
) -> dict[tuple[str, str], _Variant]:
    if baseline is None:
        return {variant.environment: variant for variant in reversed(variants)}
    matches = [variant for variant in variants if variant.name == baseline] or [
        variant for variant in variants if _matches_baseline(runs, variant, baseline)
    ]
    baselines = {variant.environment: variant for variant in matches}
    if not matches or len(baselines) < len(matches):
        names = "; ".join(variant.name for variant in matches or variants)
        cause = "matches several variants" if matches else "matches none of the variants"
        raise UserError(f"baseline={baseline} {cause}: {names}.")
    return baselines


def _matches_baseline(runs: Runs, variant: _Variant, baseline: str) -> bool:
    settings = {name: runs.settings.at[variant.runs[0], name] for name in runs.settings.columns}
    terms = {
        f"{name.removesuffix(suffix)}={value!s}"
        for name, value in settings.items()
        for suffix in ("", ".name")
    }
    terms |= {term.rpartition("=")[2] for term in variant.name.split()}
    terms |= {name for run in variant.runs for name in (run, PurePosixPath(run).parts[0])}
    known = {_normalize_term(term) for term in terms}
    return baseline in terms or all(_normalize_term(term) in known for term in re.split(r"[\s,]+", baseline))


def _normalize_term(term: str) -> tuple[str, str | float]:
    """`1e-3` equals `0.001`, and `true` equals `True`."""
    name, _, value = term.casefold().rpartition("=")
    try:
        return name, float(value)
    except ValueError:
        return name, value


def _make_row(
    variant: _Variant, baseline: _Variant | None, metric: Metric, notes: list[str]
) -> VariantResult:
    outcomes = variant.outcomes.to_numpy()
    mean = estimate_mean(outcomes, metric == "success")
    row = VariantResult(
        *(variant.name, variant.environment[0], len(outcomes), outcomes.shape[1]),
        *(tuple(outcomes.mean(axis=1).tolist()), mean.mean, *_get_bounds(mean)),
        is_baseline=baseline is variant,
    )
    if baseline is None or baseline is variant:
        return row
    paired, reference = variant.outcomes.align(baseline.outcomes, join="inner", axis=1)
    if (count := paired.shape[1]) < max(outcomes.shape[1], baseline.outcomes.shape[1]):
        notes.append(f"{variant.name} is paired with its baseline on the {count} scenarios that both have.")
    if not count:
        return row
    same_seeds = paired.index.equals(reference.index)
    difference = estimate_difference(paired.to_numpy(), reference.to_numpy(), metric == "success", same_seeds)
    low, high = _get_bounds(difference)
    return row._replace(
        baseline=baseline.name,
        difference=difference.mean,
        difference_low=low,
        difference_high=high,
        probability_better=difference.probability_positive,
    )


def _get_bounds(estimate: Estimate) -> tuple[float | None, float | None]:
    return estimate.interval or (None, None)


def _describe_seed_counts(rows: Sequence[VariantResult]) -> list[str]:
    notes = []
    if single := [row.variant for row in rows if row.seed_count == 1]:
        notes.append(f"Too few seeds for an interval, which needs at least 2: {'; '.join(single)}.")
    if few := [row.variant for row in rows if 1 < row.seed_count < RECOMMENDED_SEED_COUNT]:
        notes.append(
            f"Too few seeds for a reliable interval, which needs {RECOMMENDED_SEED_COUNT} or more: "
            f"{'; '.join(few)}."
        )
    if constant := [row.variant for row in rows if row.seed_count > 1 and row.low is None]:
        notes.append(
            f"No interval, since there is no spread between scenarios to measure: {'; '.join(constant)}."
        )
    return notes
