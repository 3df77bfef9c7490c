"""Read a user's YAML file into a pydantic model. Every error names the line and the key."""

import re
from collections.abc import Callable
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from marl_support.errors import UserError

type KeyPath = tuple[str | int, ...]

MAX_DEPTH = 7
MAX_NODES = 200_000
"""Aliases can expand a small file without bound."""
_AMBIGUOUS_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")


class ContentError(Exception):
    """A value that has the right type but contradicts the rest of its file."""

    def __init__(self, key_path: KeyPath, cause: str) -> None:
        super().__init__(f"{'.'.join(map(str, key_path))}: {cause}.")
        self.key_path, self.cause = key_path, cause


class YamlFile:
    """Reads nodes, not values, to keep line numbers and to stop YAML reading `010` as 8 or `no` as false.

    `normalize` takes the path of a key's or a scalar's parent, its text, and whether it is a key.
    """

    def __init__(
        self, file: str, text: str, normalize: Callable[[KeyPath, str, bool], str] | None = None
    ) -> None:
        self.file = file
        self._normalize = normalize or (lambda key_path, text, is_key: text)
        self._lines: dict[KeyPath, int] = {}
        self._node_count = 0
        try:
            root = yaml.compose(text, yaml.SafeLoader)
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            location = f"{file}, line {mark.line + 1}" if mark else file
            problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
            raise UserError(f"{location}: this is not YAML: {problem}.") from None
        if not isinstance(root, yaml.MappingNode):
            raise UserError(f"{file} must be a YAML mapping of section names to their values.")
        self.values: dict[str, Any] = self._convert(root, ())

    def validate[Model: BaseModel](self, model: type[Model], values: dict[str, Any]) -> Model:
        try:
            return model.model_validate(values)
        except ValidationError as error:
            # A misspelt key also leaves a required key missing. The misspelling is the cause.
            detail = min(error.errors(), key=lambda detail: detail["type"] == "missing")
            if detail["type"] == "extra_forbidden":
                cause = "there is no such setting"
            else:
                cause = detail["msg"].removeprefix("Value error, ")
                cause += f", not {detail['input']!r}" if isinstance(detail["input"], str) else ""
            raise self.make_error(tuple(key for key in detail["loc"] if key != "[key]"), cause) from None

    def make_error(self, key_path: KeyPath, cause: str) -> UserError:
        prefixes = (key_path[:depth] for depth in range(len(key_path), -1, -1))
        line = next(self._lines[prefix] for prefix in prefixes if prefix in self._lines)
        setting = f"{'.'.join(map(str, key_path))}: " if key_path else ""
        return UserError(f"{self.file}, line {line}: {setting}{cause}.")

    def _convert(self, node: yaml.Node, key_path: KeyPath) -> Any:
        self._lines.setdefault(key_path, node.start_mark.line + 1)
        self._node_count += 1
        if len(key_path) > MAX_DEPTH:
            raise self.make_error(key_path, "no setting is nested this deep")
        if self._node_count > MAX_NODES:
            raise self.make_error(key_path, f"the file expands to more than {MAX_NODES} values")
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*key_path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, key_path)
        if _AMBIGUOUS_THOUSANDS.fullmatch(node.value):
            cause = f"{node.value} is ambiguous. Write it without a thousands separator"
            raise self.make_error(key_path, cause)
        return None if node.tag.endswith(":null") else self._normalize(key_path, node.value, False)

    def _convert_mapping(self, node: yaml.MappingNode, key_path: KeyPath) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.make_error(key_path, "a key must be plain text. Quote text that starts with {")
            name = self._normalize(key_path, key.value, True)
            self._lines[*key_path, name] = key.start_mark.line + 1
            if name in values:
                raise self.make_error((*key_path, name), "this is set twice")
            values[name] = self._convert(value, (*key_path, name))
        return values
