"""Decide which runs may be averaged: their settings, environment fingerprints, groups and seeds."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from marl_support.records.hashing import hash_values
from marl_support.records.run import Summary, flatten_config

INCIDENTAL_SETTINGS = ("seed", "output_dir", "resume", "wandb", "env_fingerprint", "input_hashes")
"""Settings that do not make two runs different experiments, and hashes that are compared separately."""
ENV_SETTINGS = ("env", "judge", "customer", "turn_order", "num_turns")
MODEL_SETTINGS = ("model", "nano", "lora")
EVALUATION_STAGES = ("team", "against")
FILE_NAME = re.compile(r".*(/.*|\.[A-Za-z]\w*)")
"""A path, a file name or an import path: the setting does not determine its content."""
HASH_LENGTH = 8
UNSET = "unset"


def get_team_names(config: Mapping[str, Any], summary: Summary) -> dict[str, str]:
    """An evaluation's team for each stage. Format 1 has the names only in its config. Empty for training."""
    return summary.team_names or {
        stage: str(config[stage]) for stage in EVALUATION_STAGES if config.get(stage)
    }


def format_settings(config: Mapping[str, Any], summary: Summary) -> dict[str, str]:
    """Each dotted setting that took effect, as text. One that a resume changed lists all of its values."""
    settings = {name: "null" if value is None else str(value) for name, value in flatten_config(config)}
    team_names = get_team_names(config, summary)
    if team_names and summary.format_version == 1 and "untrained" not in team_names.values():
        # A format 1 evaluation stored the default model settings, which only `untrained` was built from.
        settings = {name: text for name, text in settings.items() if name.split(".")[0] not in MODEL_SETTINGS}
    for change in reversed(summary.setting_changes):
        if change.name != "steps" and change.name in settings:
            settings[change.name] = f"{change.before} to step {change.step}, then {settings[change.name]}"
    return settings


def derive_fingerprint(settings: Mapping[str, str], summary: Summary, path: Path) -> str:
    """A substitute for the `env_fingerprint` that format 1 lacks. It never equals a stored one.

    Format 1 did not hash input files. If a setting names one, the scripted players' results stand for its
    content, and an evaluation, which has no such results, is comparable only with itself.
    """
    env_settings = {name: text for name, text in settings.items() if name.split(".")[0] in ENV_SETTINGS}
    reads_files = any(
        FILE_NAME.fullmatch(text)
        for name, text in env_settings.items()
        if name.startswith("env.") and name != "env._target_"
    )
    content = str(path) if "team" in settings else msgspec.to_builtins(summary.baselines)
    return hash_values("format 1", env_settings, content if reads_files else None)


def get_env_name(target: str) -> str:
    """The package's name for a built-in environment, and the import path for any other."""
    match = re.match(r"marl_support\.envs\.(\w+)\.", target)
    return match[1] if match else target


def list_varied_settings(settings: pd.DataFrame) -> list[str]:
    differing = settings.columns[settings.nunique() > 1]
    return [name for name in differing if name.split(".")[0] not in INCIDENTAL_SETTINGS]


def name_groups(
    settings: pd.DataFrame, summaries: Mapping[str, Summary], fingerprints: Mapping[str, str]
) -> dict[str, str]:
    """Each run's group. A name has the environment if that varies, then enough settings to be unique."""
    varied = sorted(
        list_varied_settings(settings),
        key=lambda name: (
            name not in EVALUATION_STAGES,
            "hash" in name,
            not name.endswith("name"),
            name.count("."),
        ),
    )
    hashes = pd.DataFrame(
        [
            {f"sha256({name})": digest[:HASH_LENGTH] for name, digest in summaries[run].input_hashes.items()}
            for run in settings.index
        ],
        index=settings.index,
    )
    columns = settings[varied].join(hashes.fillna(UNSET))
    columns["env_fingerprint"] = [fingerprints[run][:HASH_LENGTH] for run in settings.index]
    if "env._target_" in varied:
        columns = columns.drop(columns="env", errors="ignore")
        columns.insert(0, "env", columns["env._target_"].map(get_env_name))
    distinguishing: list[str] = []
    group_count = 1
    for name in columns:
        count = len(columns[[*distinguishing, name]].drop_duplicates())
        if count > group_count:
            distinguishing, group_count = [*distinguishing, str(name)], count
    return {
        run: " ".join(f"{name}={columns.at[run, name]!s}" for name in distinguishing) or "all runs"
        for run in settings.index
    }


def find_duplicates(
    groups: Mapping[str, str], seeds: Mapping[str, str], summaries: Mapping[str, Summary]
) -> dict[str, str]:
    """Map each run that repeats a seed of its group to the most complete run with that seed."""
    counted: dict[tuple[str, str], str] = {}
    for run in sorted(groups, key=lambda run: (summaries[run].status != "finished", -summaries[run].steps)):
        counted.setdefault((groups[run], seeds[run]), run)
    originals = {run: counted[groups[run], seeds[run]] for run in groups}
    return {run: original for run, original in originals.items() if run != original}
