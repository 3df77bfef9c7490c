"""Clients that live as long as their owner, so that an environment can report every call made for it."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from marl_support.llm.client import Client
from marl_support.llm.endpoint import Endpoint

_CLIENTS: WeakKeyDictionary[object, dict[str, Client]] = WeakKeyDictionary()


def get_client(owner: object, name: str, settings: Mapping[str, Any]) -> Client:
    """The owner's client for the config section `name`. It is rebuilt only if `settings` have changed."""
    clients, endpoint = _CLIENTS.setdefault(owner, {}), Endpoint.from_settings(settings, name)
    if name not in clients or clients[name].endpoint != endpoint:
        clients[name] = Client(endpoint, name)
    return clients[name]


def get_client_usage(owner: object) -> dict[str, float]:
    """The running totals of all the owner's clients, by metric name."""
    clients = list(_CLIENTS.get(owner, {}).values())
    return {name: count for client in clients for name, count in client.get_usage().items()}
