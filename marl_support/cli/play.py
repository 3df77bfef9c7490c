"""`marl-support play`: teams side by side in a local page, where you can play one role."""

from omegaconf import DictConfig
from pydantic import BaseModel, Field

from marl_support.config.env_factory import normalize_invocation
from marl_support.config.invocation import read_invocation
from marl_support.config.teams import build_team, find_run, resolve_teams
from marl_support.config.validation import select_settings
from marl_support.errors import UserError
lazy from marl_support.demo.page import build_page, launch_page


class PlaySettings(BaseModel, coerce_numbers_to_str=True):
    run: str | None
    teams: list[str] = Field(min_length=1, max_length=3)
    port: int | None = Field(ge=1, le=65535)


def run(cfg: DictConfig) -> None:
    invocation = normalize_invocation(read_invocation("play", cfg))
    settings = select_settings(PlaySettings, invocation.values)
    if settings.run is None:
        setups = resolve_teams(invocation, settings.teams)
        teams = {setup.name: (setup.runner, build_team(setup)) for setup in setups}
    elif invocation.is_given("teams"):
        raise UserError("teams has no effect with run. To compare a run with others, list it in teams.")
    elif find_run(settings.run) is None:
        raise UserError(f"run={settings.run} is not a directory. Give the output_dir of a training run.")
    else:
        (setup,) = resolve_teams(invocation, [settings.run])
        stages = {"base model": False, "trained": True}
        teams = {name: (setup.runner, build_team(setup, trained=trained)) for name, trained in stages.items()}
    blocks = build_page(teams)
    print(f"Playing on {launch_page(blocks, settings.port)} (Ctrl+C stops it)", flush=True)
    blocks.block_thread()
