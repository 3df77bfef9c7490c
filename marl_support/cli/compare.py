"""`marl-support compare`."""

import os
from pathlib import Path

from omegaconf import DictConfig

from marl_support.analysis import compare, load
from marl_support.analysis.comparison_output import FILE_NAMES, format_cells, write_comparison
from marl_support.cli.study_output import print_blocks, reject_existing_output
from marl_support.config.invocation import to_dict
from marl_support.config.validation import validate_settings
from marl_support.errors import UserError
from marl_support.evaluation.study_settings import CompareSettings


def run(cfg: DictConfig) -> None:
    settings = validate_settings(CompareSettings, to_dict(cfg))
    if not settings.run:
        raise UserError("Name a sweep: marl-support compare run=DIRECTORY")
    directories = [settings.run] if isinstance(settings.run, str) else settings.run
    # Only the `comparison/` directory inside a single sweep is rewritten unasked.
    parent = os.path.commonpath([Path(directory).expanduser().resolve() for directory in directories])
    output_directory = Path(settings.output_dir or Path(parent, "comparison")).expanduser()
    if settings.output_dir or len(directories) > 1:
        reject_existing_output(settings.model_copy(update={"output_dir": output_directory}), FILE_NAMES)
    comparison = compare(load(*directories), settings.baseline, settings.metric, settings.group_by)
    print_blocks([format_cells(comparison), *comparison.notes])
    write_comparison(comparison, output_directory)
    print(f"Stored in {output_directory}: {', '.join(FILE_NAMES)}")
