"""Compose groups and overrides into typed settings."""

from marl_support.config.defaults import register_defaults
from marl_support.config.resolvers import register_resolvers

register_defaults()
register_resolvers()
