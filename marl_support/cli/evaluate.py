"""`marl-support evaluate`."""

from omegaconf import DictConfig

from marl_support.api import run_evaluation
from marl_support.config.invocation import read_invocation
from marl_support.evaluation.resume import STAGING_DIRECTORY
lazy from marl_support.cli.scorecards import print_evaluation


def run(cfg: DictConfig) -> None:
    result = run_evaluation(read_invocation("evaluate", cfg))
    print_evaluation(result.evaluation)
    if result.output_directory.name == STAGING_DIRECTORY:
        print(f"This repeat is incomplete, so {result.output_directory.parent} keeps its earlier result.")
    print(f"Stored in {result.output_directory}")
