"""What a server reports of its environment, and whether a client's settings agree with that."""

from collections.abc import Mapping
from typing import Any

from marl_support.config.env_factory import LINKED_KEYS
from marl_support.config.invocation import Invocation
from marl_support.config.teams import TeamSetup, changes_fingerprint
from marl_support.errors import UserError
from marl_support.llm import redact_secrets, redact_url
from marl_support.records.live_objects import to_stored_value
from marl_support.rollout.env_runner import EnvRunner

ALWAYS_COMPARED = (
    *("env._target_", "env.tasks", "turn_order", "num_turns"),
    *("external.mode", "external_prompt_passthrough", "shared_view"),
)


def describe_runner(values: Mapping[str, Any], runner: EnvRunner) -> dict[str, Any]:
    """Settings by dotted name, with no host or key. An input file appears as its hash."""
    described = {f"env.{key}": value for key, value in values["env"].items() if key not in LINKED_KEYS}
    described |= {name: f"sha256:{digest}" for name, digest in runner.input_hashes.items()}
    described |= {key: values[key] for key in ("turn_order", "num_turns", "shared_view")}
    described |= {f"external.{key}": values["external"][key] for key in ("mode", "sandbox_slice")}
    for group in ("judge", "customer"):
        described |= {f"{group}.{key}": values[group].get(key) for key in ("kind", "model")}
    described["external_prompt_passthrough"] = values["external_prompt_passthrough"]
    return redact_secrets(to_stored_value(described)) | {"env_fingerprint": runner.env_fingerprint}


def reject_server_mismatch(
    invocation: Invocation, setup: TeamSetup, url: str, server: Mapping[str, Any]
) -> None:
    """The server's scenarios and judge apply, unless others are given. A run needs its prompt format."""
    differences = []
    for name, value in describe_runner(setup.runner_values, setup.runner).items():
        if name == "env_fingerprint" or server.get(name) == value:
            continue
        is_given = invocation.is_given(name) or name.partition(".")[0] in invocation.groups
        if name in ALWAYS_COMPARED or is_given or _is_prompt_format(setup, name, server.get(name)):
            differences.append(f"{name} is {server.get(name)} there and {value} here")
    if differences:
        raise UserError(
            f"{redact_url(url)} has other settings: {'; '.join(differences)}. Give both the same settings."
        )


def _is_prompt_format(setup: TeamSetup, name: str, server_value: Any) -> bool:
    """Whether a run's environment setting is outside the fingerprint, and so belongs to the team."""
    is_file = name in setup.runner.input_hashes or str(server_value).startswith("sha256:")
    if setup.run is None or is_file or not name.startswith("env.") or isinstance(server_value, dict | list):
        return False
    key = name.removeprefix("env.")
    if key in setup.runner.env.code_settings:
        return False
    return not changes_fingerprint(setup.runner_values, setup.runner, key, {key: server_value})
