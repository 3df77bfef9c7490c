"""Build the environment and the runner that a config describes."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig

from marl_support.config.invocation import Invocation, to_dict
from marl_support.config.key_paths import MISSING, replace_values
from marl_support.config.validation import (
    describe_unknown_setting,
    reject_unset_values,
    select_settings,
    validate_endpoints,
)
from marl_support.envs import plugins
from marl_support.envs.protocol import Environment
from marl_support.errors import UserError
from marl_support.records.live_objects import to_stored_value
from marl_support.rollout.env_runner import EnvRunner
from marl_support.rollout.fingerprint import is_built_in
from marl_support.rollout.global_random import seed_global_generators
from marl_support.rollout.settings import RunnerSettings
from marl_support.rollout.stored_config import TARGET_KEY, has_target

LINKED_KEYS = ("turn_order", "num_turns", "judge", "customer")
"""Top-level settings that an `env` section may repeat. Both places always hold the same value."""


def normalize_invocation(invocation: Invocation) -> Invocation:
    """Make the linked settings agree, and drop group defaults that a user's own class does not take."""
    if not isinstance(invocation.values.get("env"), Mapping):
        return invocation
    changes, given = dict[str, Any](), set(invocation.given)
    for name, value in invocation.get_given_values(["env"]).items():
        linked = name.removeprefix("env.")
        if linked.partition(".")[0] in LINKED_KEYS and value is not MISSING:
            if invocation.get_given_values().get(linked, value) != value:
                raise UserError(f"{name} and {linked} are the same setting, with two values. Give {linked}.")
            changes[linked] = value
            given = given - {name} | {linked}
    values = link_env_settings(replace_values(invocation.values, changes))
    if invocation.is_given(f"env.{TARGET_KEY}") and TARGET_KEY in values["env"]:
        accepted = _list_accepted_keys(values["env"], has_group="env" in invocation.groups)
        unused = [key for key in values["env"] if key not in accepted and f"env.{key}" not in given]
        values = replace_values(values, {f"env.{key}": MISSING for key in unused})
    return dataclasses.replace(invocation, values=values, given=frozenset(given))


def link_env_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    return replace_values(values, {f"env.{key}": values[key] for key in LINKED_KEYS if key in values["env"]})


def _list_accepted_keys(section: Mapping[str, Any], has_group: bool) -> set[str]:
    """A subclass of a built-in task takes its group's keys. Any other takes the linked ones it names."""
    if isinstance(section[TARGET_KEY], Environment):
        return {TARGET_KEY}
    factory = plugins.load(section[TARGET_KEY], f"env.{TARGET_KEY}")
    parameters = plugins.get_parameters(factory)
    bases = inspect.getmro(factory) if inspect.isclass(factory) else ()
    if has_group or any(base is not Environment and is_built_in(base) for base in bases):
        return {TARGET_KEY, *plugins.select_arguments(factory, section, parameters)}
    return {TARGET_KEY, *(key for key in LINKED_KEYS if key in parameters)}


def build_env(cfg: DictConfig | Mapping[str, Any]) -> Environment:
    values = to_dict(cfg)
    reject_unset_values(values)
    validate_endpoints(values)
    arguments = dict(values["env"])
    target = arguments.pop(TARGET_KEY, None)
    if isinstance(target, Environment):
        if arguments:
            raise UserError(f"env.{next(iter(arguments))} has no effect on an Environment that is built.")
        env = target
    else:
        env = _call_factory(plugins.load(target, f"env.{TARGET_KEY}"), arguments)
    if not isinstance(env, Environment):
        raise UserError(f"env.{TARGET_KEY} must name a subclass of marl_support.envs.protocol.Environment.")
    for attribute in ("roles", "max_turns"):
        if not getattr(env, attribute, None):
            raise UserError(f"{type(env).__name__} must set `{attribute}`.")
    for name in ("judge", "customer"):
        if values[name].get("kind") == "llm" and name not in arguments:
            raise UserError(f"{name} has no effect: {type(env).__name__} takes no `{name}` argument.")
    return env


def _call_factory(factory: plugins.UserFunction, arguments: dict[str, Any]) -> Any:
    parameters = plugins.get_parameters(factory)
    if unknown := arguments.keys() - plugins.select_arguments(factory, arguments, parameters).keys():
        raise UserError(describe_unknown_setting(f"env.{min(unknown)}", (f"env.{key}" for key in parameters)))
    with plugins.wrap_user_errors(factory), seed_global_generators(0):
        return factory(**{name: _instantiate_section(value) for name, value in arguments.items()})


def _instantiate_section(value: Any) -> Any:
    try:
        return instantiate(value, _convert_="all") if has_target(value) else value
    except InstantiationException as error:
        raise error.__cause__ or error from None


def build_runner(cfg: DictConfig | Mapping[str, Any]) -> EnvRunner:
    values = to_dict(cfg)
    settings = select_settings(RunnerSettings, values)
    arguments = {key: value for key, value in settings.env.items() if key != TARGET_KEY}
    is_instance = isinstance(settings.env.get(TARGET_KEY), Environment)
    runner = EnvRunner(
        build_env(values),
        dict(settings.external),
        settings.external_prompt_passthrough,
        settings.num_turns,
        settings.shared_view,
        None if is_instance else arguments,
    )
    for option in settings.external.model_extra or ():
        if option not in runner.transition.parameters:
            mode = to_stored_value(settings.external.mode)
            raise UserError(f"external.{option} has no effect: the transition {mode} has no such parameter.")
    return runner


def reject_unused_runner_settings(invocation: Invocation, runner: EnvRunner) -> None:
    """Reject a given setting that this environment or transition would ignore."""
    env, given = runner.env, invocation.get_given_values()
    actual_order = "sequential" if env.sequential else "simultaneous"
    if len(env.roles) > 1 and given.get("turn_order", actual_order) != actual_order:
        raise UserError(
            f"turn_order={given['turn_order']} has no effect: the roles of {type(env).__name__} are always "
            f"{actual_order}."
        )
    if (given.get("num_turns") or 0) > env.max_turns:
        raise UserError(
            f"num_turns={given['num_turns']} has no effect: {type(env).__name__} has at most "
            f"{env.max_turns} turns."
        )
