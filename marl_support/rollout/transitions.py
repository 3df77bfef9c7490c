"""Load an external transition, bind its arguments and check its result."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from marl_support.envs import plugins
from marl_support.errors import UserError
from marl_support.records.prompt import ChatPrompt

BUILT_IN_PACKAGE = "marl_support.external"
DEFAULT_MODE = "hierarchy"


def list_built_in_modes() -> list[str]:
    return sorted(
        module.name for module in pkgutil.iter_modules(importlib.import_module(BUILT_IN_PACKAGE).__path__)
    )


def calls_no_model(mode: Any) -> bool:
    """Whether `mode` is a built-in transition that makes no API call. Those that do are coroutines."""
    return mode in list_built_in_modes() and not plugins.is_async(load_transition(mode))


def load_transition(mode: str | Callable[..., Any]) -> Callable[..., Any]:
    modes = list_built_in_modes()
    if mode in modes:
        return plugins.load(f"{BUILT_IN_PACKAGE}.{mode}.transition", "external.mode")
    if isinstance(mode, str) and "." not in mode:
        raise UserError(f"external.mode={mode} is unknown. Use {', '.join(modes)} or module.function.")
    return plugins.load(mode, "external.mode")


class Transition:
    """`settings` is the `external` section: `mode`, and options for a function that declares them."""

    def __init__(self, settings: Mapping[str, Any], role_count: int) -> None:
        self.options = dict(settings)
        self.function = load_transition(self.options.pop("mode", DEFAULT_MODE))
        self.parameters = plugins.get_parameters(self.function)
        self.is_async = plugins.is_async(self.function)
        self._role_count = role_count

    def bind_arguments(self, standard: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
        """`**kwargs` receives CoMLRL's `standard` arguments. The others must be declared by name."""
        declared = {
            name: value for name, value in (self.options | dict(extra)).items() if name in self.parameters
        }
        return declared | plugins.select_arguments(self.function, standard, self.parameters)

    def call(self, arguments: Mapping[str, Any]) -> list[str]:
        with plugins.wrap_user_errors(self.function):
            return self._validate_prompts(self.function(**arguments))

    async def call_async(self, arguments: Mapping[str, Any]) -> list[str]:
        with plugins.wrap_user_errors(self.function):
            return self._validate_prompts(await self.function(**arguments))

    def _validate_prompts(self, returned: Any) -> list[str]:
        if isinstance(returned, list | tuple) and len(returned) == self._role_count:
            prompts = [ChatPrompt(item) if _is_chat(item) else item for item in returned]
            if all(isinstance(prompt, str) for prompt in prompts):
                return prompts
        raise UserError(
            f"{plugins.get_qualified_name(self.function)} returned {returned!r:.200}. It must return a list "
            f"of {self._role_count} prompts, one for each role, as text or as chat messages."
        )


def _is_chat(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(message, Mapping) and {"role", "content"} <= message.keys() for message in value)
    )
