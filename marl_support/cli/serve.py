"""`marl-support serve`: an environment, or with `team=` a trained team."""

import uvicorn
from omegaconf import DictConfig
from starlette.types import ASGIApp

from marl_support.config.env_factory import build_runner, normalize_invocation, reject_unused_runner_settings
from marl_support.config.invocation import Invocation, read_invocation
from marl_support.config.validation import select_settings
from marl_support.envs.protocol import Environment
from marl_support.errors import UserError
from marl_support.rollout.env_runner import EnvRunner
from marl_support.server.listener import create_server, run_server
from marl_support.server.settings import TEAM_SETTINGS, ServerSettings
lazy from marl_support.config.server_settings import describe_runner
lazy from marl_support.policies.loaded_team import load_team
lazy from marl_support.server.app import create_env_app
lazy from marl_support.server.team_app import create_team_app


def run(cfg: DictConfig) -> None:
    run_server(build_server(read_invocation("serve", cfg)))


def build_server(invocation: Invocation) -> uvicorn.Server:
    settings = select_settings(ServerSettings, invocation.values)
    settings.read_api_key()  # Fail before any model loads.
    given = {name.partition(".")[0] for name in (*invocation.given, *invocation.groups)}
    if settings.team is None:
        if unused := sorted(given & set(TEAM_SETTINGS)):
            raise UserError(f"{unused[0]} has no effect without team=RUN.")
        return create_server(_create_env_app(normalize_invocation(invocation), settings), settings)
    if unused := sorted(given - (ServerSettings.model_fields.keys() - {"idle_seconds"})):
        raise UserError(f"{unused[0]} has no effect with team=, which serves models and no environment.")
    team = load_team(settings.team, device=settings.device, step=settings.step)
    return create_server(create_team_app(team, settings), settings)


def _create_env_app(invocation: Invocation, settings: ServerSettings) -> ASGIApp:
    values = invocation.values
    runner = build_runner(values)
    reject_unused_runner_settings(invocation, runner)

    def make_task_runner(env: Environment) -> EnvRunner:
        return EnvRunner(env, values["external"], runner.passthrough, values["num_turns"], runner.shared_view)

    return create_env_app(runner, make_task_runner, settings, describe_runner(values, runner))
