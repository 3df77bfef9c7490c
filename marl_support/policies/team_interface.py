"""What a team's roles need to know of their environment, stored so that they can run without it."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from marl_support.envs.built_in import find_built_in_env
from marl_support.envs.protocol import Environment
from marl_support.records.prompt import ChatPrompt
from marl_support.records.run import FORMAT_VERSION, RunFolder, decode, write_atomically

INTERFACE_FILE = "team.json"
SCENARIO_COUNT = 64
"""How many training scenarios are inspected for each role's grammar."""


class RoleInterface(Struct, omit_defaults=True):
    grammar: str | None = None
    """The Lark grammar of the role's actions, if it is the same in every state."""
    takes_messages: bool = False
    """The role's prompts are chat messages, so they pass through the chat template whatever `chat` is."""
    instructions: str | None = None
    """The system prompt that describes the role to a model with no adapter."""


class TeamInterface(Struct):
    format_version: int = FORMAT_VERSION
    chat: bool = True
    stop_strings: tuple[str, ...] = ()
    roles: dict[str, RoleInterface] = {}
    has_private_data: bool = True
    """Prompts quote the user's own data files, so an export holds no example of them."""

    def get_role(self, role: str) -> RoleInterface:
        return self.roles.get(role, RoleInterface())


def describe_team_interface(env: Environment) -> TeamInterface:
    grammars, takes_messages = defaultdict[str, set[str | None]](set), dict[str, bool]()
    for state in _visit_states(env):
        for role in env.movers(state):
            grammars[role].add(env.observe(state, role).grammar)
            if role not in takes_messages:
                takes_messages[role] = isinstance(env.format_prompt(state, role, None), ChatPrompt)
    roles = {
        role: RoleInterface(
            grammars[role].pop() if len(grammars[role]) == 1 else None,
            takes_messages.get(role, any(takes_messages.values())),
            env.get_system_prompt(role).instructions,
        )
        for role in env.roles
    }
    has_unshared_file = bool(env.input_files.keys() - set(env.stored_inputs))
    return TeamInterface(
        chat=env.chat,
        stop_strings=tuple(env.stop_strings),
        roles=roles,
        has_private_data=has_unshared_file or env.get_split_size("train") is not None,
    )


def _visit_states(env: Environment) -> Iterator[Any]:
    """The states of a scripted player's episodes, or only the initial states if there is no such player."""
    player = env.players.get("expert") or next(iter(env.players.values()), None)
    for seed in range(min(SCENARIO_COUNT, env.get_split_size("train") or SCENARIO_COUNT)):
        state, turn = env.start(seed, "train"), 0
        while turn < env.max_turns and (roles := env.movers(state)):
            yield state
            if player is None:
                break
            step = env.step(state, {role: player(env.observe(state, role)) for role in roles})
            state, turn = step.state, turn + step.turn_over


def write_team_interface(run: RunFolder, interface: TeamInterface) -> None:
    write_atomically(run.path / INTERFACE_FILE, msgspec.json.format(msgspec.json.encode(interface)) + b"\n")


def read_team_interface(run: RunFolder) -> TeamInterface:
    path = run.path / INTERFACE_FILE
    if path.exists():
        return decode(path.read_bytes(), TeamInterface, path)
    return _infer_format_1_interface(run.config().get("env", {}))


def _get_default_chat(env_class: type[Environment]) -> bool:
    parameter = inspect.signature(env_class).parameters.get("chat")
    return parameter.default if parameter else env_class.chat


def _infer_format_1_interface(section: Mapping[str, Any]) -> TeamInterface:
    """A stored config never starts code or calls a host, so only a self-contained built-in task is built."""
    env_class = find_built_in_env(section.get("_target_"))
    if env_class is None:
        return TeamInterface()
    if any(map(section.get, env_class.code_settings)):
        return TeamInterface(chat=section.get("chat", _get_default_chat(env_class)))
    arguments = {key: value for key, value in section.items() if key not in ("_target_", "judge", "customer")}
    return describe_team_interface(env_class(**arguments))
