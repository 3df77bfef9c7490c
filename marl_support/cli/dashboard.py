"""`marl-support dashboard`: save the dashboard as a view of a W&B project."""

import wandb
from omegaconf import DictConfig
from pydantic import BaseModel, Field
from wandb.sdk.lib.service.service_connection import WandbApiFailedError

from marl_support.analysis.dashboard import build_workspace, list_panel_keys
from marl_support.config.env_factory import to_dict
from marl_support.errors import UserError
from marl_support.training.tracking import find_login_problem


class Project(BaseModel, extra="forbid"):
    project: str = Field(min_length=1)
    entity: str | None


class DashboardSettings(BaseModel, extra="forbid"):
    wandb: Project
    name: str = Field(min_length=1)
    roles: list[str] = Field(min_length=1)
    dry_run: bool


def run(cfg: DictConfig) -> None:
    settings = DashboardSettings(**to_dict(cfg))
    view = build_workspace(settings.wandb.entity or "", settings.wandb.project, settings.name, settings.roles)
    if settings.dry_run:
        for section in view.sections:
            print(
                section.name,
                *(f"  {', '.join(list_panel_keys(panel))}" for panel in section.panels),
                sep="\n",
            )
        return
    if problem := find_login_problem():
        raise UserError(f"Cannot use W&B: {problem}. Run `wandb login`, or see the panels with dry_run=true.")
    try:
        view.entity = view.entity or wandb.Api().default_entity or ""
        print(view.save().url)
    except (wandb.Error, WandbApiFailedError) as error:
        raise UserError(
            f"W&B refused the dashboard: {error}. Check wandb.entity and wandb.project."
        ) from error
