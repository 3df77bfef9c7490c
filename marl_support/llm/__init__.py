"""The client for OpenAI-compatible servers."""

from marl_support.llm.client import Client
from marl_support.llm.endpoint import Endpoint, validate_endpoint_settings
from marl_support.llm.event_loop import event_loop_scope
from marl_support.llm.pool import get_client, get_client_usage
from marl_support.llm.prompts import Message, Reply, build_data_messages
from marl_support.llm.redaction import redact_secrets, redact_url

__all__ = [
    "Client",
    "Endpoint",
    "Message",
    "Reply",
    "build_data_messages",
    "event_loop_scope",
    "get_client",
    "get_client_usage",
    "redact_secrets",
    "redact_url",
    "validate_endpoint_settings",
]
