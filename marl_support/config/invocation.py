"""One call of a command: its composed settings, and which of them the user gave."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from marl_support.config.key_paths import MISSING, get_value


@dataclass(frozen=True)
class Invocation:
    command: str
    values: dict[str, Any]
    """Every setting, resolved. Values passed from Python are the live objects."""
    given: frozenset[str] = frozenset()
    """The dotted names of the settings that the user gave. These win over a stored run's."""
    groups: Mapping[str, str | None] = frozendict()
    """The choice of each group that the user gave."""
    swept_names: frozenset[str] = frozenset()
    """The settings and groups that have other values in other jobs of a sweep."""

    def is_given(self, name: str) -> bool:
        """Whether the user gave this group or setting, or any setting inside or around it."""
        return name in self.groups or any(
            f"{name}.".startswith(f"{other}.") or other.startswith(f"{name}.") for other in self.given
        )

    def get_given_values(self, sections: Iterable[str] | None = None) -> dict[str, Any]:
        """The given settings by dotted name, in the top-level `sections`. A deleted one is `MISSING`."""
        return {
            name: get_value(self.values, name, MISSING)
            for name in sorted(self.given)
            if sections is None or name.partition(".")[0] in sections
        }


def to_dict(cfg: DictConfig | Mapping[str, Any]) -> dict[str, Any]:
    """The resolved config as plain containers. A required value that is not set stays `???`."""
    if isinstance(cfg, DictConfig):
        return cast(dict[str, Any], OmegaConf.to_container(cfg, resolve=True))
    return dict(cfg)


def expand_section(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A section as its dotted settings. An environment's argument stays whole, even if it is a mapping."""
    is_whole = name.startswith(("env.", "algorithm.")) and not name.startswith(("env.judge", "env.customer"))
    if isinstance(value, Mapping) and not is_whole and (value or "." not in name):
        for key, item in value.items():
            yield from expand_section(f"{name}.{key}", item)
    else:
        yield name, value


def read_invocation(command: str, cfg: DictConfig) -> Invocation:
    """The invocation of the Hydra job that is running."""
    hydra = HydraConfig.get()
    choices, given, groups = hydra.runtime.choices, set[str](), {}
    for override in parse_overrides(list(hydra.overrides.task)):
        name = override.key_or_group
        if name in choices and not isinstance(override.value(), dict):
            groups[name] = choices[name]
        else:
            given.update(key for key, _ in expand_section(name, override.value()))
    return Invocation(command, to_dict(cfg), frozenset(given), groups)


def parse_overrides(overrides: list[str]) -> list[Override]:
    return OverridesParser.create().parse_overrides(overrides)
