"""`env.policy=FILE.yaml`: the user's own limits, windows and drift events."""

from marl_support.envs.support.domain import Domain
from marl_support.envs.support.domain_validation import apply_policy
from marl_support.envs.support.policy import Policy
from marl_support.envs.support.yaml_file import ContentError, KeyPath, YamlFile
from marl_support.envs.text_files import normalize_name, read_text

MAX_MEGABYTES = 1


def apply_policy_file(domain: Domain, file: str) -> Domain:
    """Return `domain` with the sections that `file` sets."""
    source = YamlFile(file, read_text(file, "env.policy", MAX_MEGABYTES), _normalize)
    try:
        return apply_policy(domain, source.validate(Policy, source.values))
    except ContentError as error:
        raise source.make_error(error.key_path, error.cause) from None


def _normalize(key_path: KeyPath, text: str, is_key: bool) -> str:
    """Keys and drift kinds match whatever their case. Currencies are upper case."""
    parent = key_path[-1] if key_path else None
    if is_key:
        return normalize_name(text).upper() if parent in ("limits", "cap") else normalize_name(text)
    return normalize_name(text) if parent == "kind" else text
