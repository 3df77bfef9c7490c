"""`marl-support export`."""

from omegaconf import DictConfig
from pydantic import BaseModel, Field, StrictBool

from marl_support.config.invocation import to_dict
from marl_support.config.validation import reject_unset_values, select_settings
from marl_support.policies.export import export_team


class ExportSettings(BaseModel, coerce_numbers_to_str=True):
    run: str = Field(min_length=1)
    output_dir: str = Field(min_length=1)
    merge_adapters: StrictBool


def run(cfg: DictConfig) -> None:
    reject_unset_values(values := to_dict(cfg))
    settings = select_settings(ExportSettings, values)
    directory = export_team(settings.run, settings.output_dir, settings.merge_adapters)
    print(f"Exported to {directory}. Its README.md says how to load it.")
