"""Pass a joint action to a user's function, by TRL's convention or by CoMLRL's."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from types import SimpleNamespace
from typing import Any

from marl_support.envs import plugins
from marl_support.envs.custom.prompts import export_prompt
from marl_support.envs.protocol import Split
from marl_support.errors import UserError

ARGUMENT_NAMES = ("prompts", "completions", "batch_items", "roles", "step", "split", "turn", "trainer_state")


@dataclass(frozen=True, slots=True)
class ScoringInput:
    """One joint action. `prompts` and `completions` follow the order of the roles."""

    row: Mapping[str, Any]
    prompts: Sequence[str]
    completions: Sequence[str]
    step: int
    split: Split
    turn: int


class BoundFunction:
    """Decides once, from the signature, how `function` takes its arguments.

    `layout` is one of:
    - `named`: TRL's. `completions`, `prompts` and each column have one entry per role.
    - `per_role`: a one-item list for each role, under the role's name or by position.
    - `prompts_first`: the same by position, after the prompts.
    - `nested`: one list that holds those lists.
    """

    def __init__(
        self, function: plugins.UserFunction, setting: str, roles: Sequence[str], columns: Collection[str]
    ) -> None:
        self.function, self.roles = function, tuple(roles)
        self.name = plugins.get_qualified_name(function)
        self.parameters = plugins.get_parameters(function)
        # As in TRL, the `prompt` column arrives as `prompts`.
        self.columns = [name for name in columns if name not in ("prompt", "prompts", "completions")]
        self.known_names = {*ARGUMENT_NAMES, *self.columns}
        self.layout, self.positional_names = self._select_layout()
        self._check_signature(setting)

    def _select_layout(self) -> tuple[str, list[str]]:
        """The layout, and the parameters that receive its positional arguments."""
        parameters, role_count = self.parameters.values(), len(self.roles)
        kinds = {parameter.kind for parameter in parameters}
        positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD and p.name != "batch_items"]
        names = [p.name for p in positional]
        required = [p.name for p in positional if p.default is p.empty]
        unknown = [name for name in required if name not in self.known_names]
        takes_kwargs = Parameter.VAR_KEYWORD in kinds
        if Parameter.VAR_POSITIONAL in kinds:
            return "per_role", names[:role_count]
        if set(self.roles) <= set(self.parameters) and set(unknown) <= set(self.roles):
            return "per_role", list(self.roles)
        is_trl_style = any(name in self.parameters for name in (*self.columns, "roles")) or (
            takes_kwargs and "batch_items" not in self.parameters
        )
        if len(names) == 1 < role_count and (unknown or not is_trl_style):
            return "nested", names
        if not unknown and (
            "completions" in self.parameters or (takes_kwargs and names in ([], ["prompts"]))
        ):
            return "named", []
        if (
            len(unknown) == role_count
            and "completions" not in required
            and required[0] in (*unknown, "prompts")
        ):
            return "per_role", unknown
        if len(required) == role_count + 1 and required[-1] != "prompts":
            return "prompts_first", required
        return "per_role", names[:role_count]

    def _check_signature(self, setting: str) -> None:
        kinds = {parameter.kind for parameter in self.parameters.values()}
        required = [
            name
            for name, p in self.parameters.items()
            if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
        # Binding by position must not contradict a parameter's name.
        first = self.positional_names[:1]
        is_misbound = (
            (self.layout == "prompts_first" and first == ["completions"])
            or (self.layout == "per_role" and "prompts" in self.positional_names)
            or (
                self.layout != "nested"
                and len(self.roles) > 1
                and "completions" in self.positional_names
                and (Parameter.VAR_KEYWORD in kinds or first == ["prompts"])
            )
        )
        bound = () if is_misbound else self.positional_names
        missing = [name for name in required if name not in self.known_names and name not in bound]
        is_short = (
            self.layout == "per_role"
            and len(self.positional_names) < len(self.roles)
            and Parameter.VAR_POSITIONAL not in kinds
        )
        if missing or is_misbound or is_short:
            cause = f"its parameter {missing[0]!r} is unknown" if missing else "its parameters do not fit"
            raise UserError(
                f"{setting}: cannot call {self.name}, since {cause}. Take one argument for each of the "
                f"{len(self.roles)} roles, or use these names: {', '.join([*ARGUMENT_NAMES, *self.columns])}."
            )

    def __call__(self, sample: ScoringInput) -> Any:
        """Call the function with its own copy of the row."""
        count = len(self.roles) if self.layout == "named" else 1
        rows = [copy.deepcopy(sample.row) for _ in range(count)]
        prompts = list(map(export_prompt, sample.prompts[:count]))
        per_role: list[Any] = [[completion] for completion in sample.completions]
        offered = {
            "step": sample.step,
            "split": sample.split,
            "turn": sample.turn,
            "trainer_state": SimpleNamespace(global_step=sample.step),
            "roles": list(self.roles),
            **{name: [row.get(name) for row in rows] for name in self.columns},
            "prompts": prompts,
            "batch_items": rows,
        }
        if self.layout == "named" or "completions" in self.parameters:
            is_chat = isinstance(sample.row.get("prompt"), list | tuple)
            offered["completions"] = [
                [{"role": "assistant", "content": text}] if is_chat else text for text in sample.completions
            ]
        values = {
            "named": [],
            "per_role": per_role,
            "prompts_first": [prompts, *per_role],
            "nested": [per_role],
        }
        positional = values[self.layout]
        keywords = plugins.select_arguments(self.function, offered, self.parameters)
        keywords |= zip(self.positional_names, positional, strict=False)
        arguments = [
            keywords.pop(name)
            for name, parameter in self.parameters.items()
            if parameter.kind is Parameter.POSITIONAL_ONLY and name in keywords
        ]
        if any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in self.parameters.values()):
            arguments = positional
            # `f(*args, **kwargs)` may forward to a CoMLRL function, which knows only these two keywords.
            declared = [name for name, p in self.parameters.items() if p.kind is p.KEYWORD_ONLY]
            allowed = {"prompts", "batch_items", *declared}
            keywords = {name: value for name, value in keywords.items() if name in allowed}
        return self.function(*arguments, **keywords)
