"""Build runners from the shipped configs, as the commands do."""

import hydra

from marl_support.config.env_factory import build_runner


def compose_config(*overrides):
    with hydra.initialize_config_module("marl_support.conf", version_base="1.3"):
        return hydra.compose("audit", list(overrides))


def make_runner(*overrides):
    return build_runner(compose_config(*overrides))


def make_endpoint_overrides(group, preset, server, *settings):
    """Overrides that point a config group at the mock server."""
    fixed = (f"base_url={server.url}", "backoff=0", "retries=0", *settings)
    return [f"{group}={preset}", *(f"{group}.{setting}" for setting in fixed)]
