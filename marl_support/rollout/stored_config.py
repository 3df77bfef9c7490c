"""What a stored config may decide. A run can come from anyone, so it runs no code unasked."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from marl_support.envs.built_in import find_built_in_env
from marl_support.errors import UserError
from marl_support.records.run import RunFolder
from marl_support.rollout.transitions import calls_no_model

TARGET_KEY = "_target_"
RUNNER_KEYS = ("turn_order", "num_turns", "external_prompt_passthrough", "shared_view", "external")


def list_code_settings(config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The environment's and the transition's settings that name Python code, with their values."""
    env = config["env"]
    env_class = find_built_in_env(env[TARGET_KEY])
    if env_class is None:
        yield f"env.{TARGET_KEY}", env[TARGET_KEY]
    for name, value in env.items():
        is_code = env_class is not None and name in env_class.code_settings and value is not None
        if is_code or (name != TARGET_KEY and has_target(value)):
            yield f"env.{name}", value
    if not calls_no_model(mode := config["external"]["mode"]):
        yield "external.mode", mode


def has_target(value: Any) -> bool:
    """Whether `value` holds a section that Hydra would instantiate."""
    if isinstance(value, Mapping):
        return TARGET_KEY in value or any(map(has_target, value.values()))
    return isinstance(value, list) and any(map(has_target, value))


def find_input_copies(run: RunFolder) -> dict[str, Path]:
    """The run's own copy of each input file that it keeps, by the name of the setting."""
    return {path.parent.name: path for path in sorted(run.inputs.glob("*/*"))}


def get_env_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The `env` section. Raises `UserError` if it names code."""
    for name, _ in list_code_settings(config):
        if name.startswith("env."):
            raise UserError(f"This run's {name} names Python code, which a stored config never runs unasked.")
    return dict(config["env"])


def get_runner_settings(config: Mapping[str, Any], mode: str | None = None) -> dict[str, Any]:
    """The turn order and the transition. `mode` is a transition that the user has named."""
    stored = config["external"]
    if mode is None and not calls_no_model(stored["mode"]):
        raise UserError(
            "This run's transition runs code or calls a model, which a stored config never starts. "
            f"If you trust it, give external.mode={stored['mode']} yourself."
        )
    settings = {name: config.get(name, False) for name in RUNNER_KEYS}
    return settings | {"external": {"mode": mode or stored["mode"], "sandbox_slice": stored["sandbox_slice"]}}
