"""`env.domain=NAME|FILE`: find and read a domain file."""

from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from marl_support.envs.support.domain import Domain
from marl_support.envs.support.domain_schema import DomainSpec
from marl_support.envs.support.domain_validation import build_domain
from marl_support.envs.support.yaml_file import ContentError, YamlFile
from marl_support.envs.text_files import read_text
from marl_support.errors import UserError

DEFAULT_DOMAIN = "shop"
MAX_MEGABYTES = 5
_PACKAGE_DIRECTORY = Path(__file__).parent


def find_domain_file(domain: str | Path) -> Path:
    """Return the path of a built-in domain's name, or of the user's file."""
    built_in = {path.stem: path for path in sorted((_PACKAGE_DIRECTORY / "domains").glob("*.yaml"))}
    path = built_in.get(str(domain)) or Path(str(domain)).expanduser()
    if not path.is_file():
        raise UserError(f"env.domain={domain} is neither a file nor one of: {', '.join(built_in)}.")
    return path


def load_domain(domain: str | Path = DEFAULT_DOMAIN) -> Domain:
    file = str(find_domain_file(domain))
    return _parse_domain(file, read_text(file, "env.domain", MAX_MEGABYTES))


@cache
def _read_defaults() -> dict[str, Any]:
    path = _PACKAGE_DIRECTORY / "domain_defaults.yaml"
    return YamlFile(str(path), path.read_text(encoding="utf-8")).values


@lru_cache(maxsize=16)
def _parse_domain(file: str, text: str) -> Domain:
    source, defaults = YamlFile(file, text), _read_defaults()
    values = defaults | source.values
    if isinstance(values["templates"], dict):
        values["templates"] = defaults["templates"] | values["templates"]
    try:
        return build_domain(source.validate(DomainSpec, values))
    except ContentError as error:
        raise source.make_error(error.key_path, error.cause) from None
