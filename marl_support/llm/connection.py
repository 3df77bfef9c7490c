"""Send a request with key failover, and decide when further calls to an endpoint are pointless."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

lazy import httpx2
lazy import openai

from marl_support.errors import CallFailed, UserError
from marl_support.llm.chat_format import AttemptError, get_error_message
from marl_support.llm.endpoint import Endpoint
from marl_support.llm.event_loop import register_close_callback
from marl_support.llm.redaction import REDACTED, redact_text
lazy from marl_support.llm.transport import Transport, is_quota_exhausted

NO_KEY = "no-key-needed"
MAX_CAUSE_LENGTH = 400


class Connection:
    """`name` is the endpoint's config section, for error messages. `counts` receives the usage counters."""

    def __init__(self, endpoint: Endpoint, name: str, counts: Counter[str]) -> None:
        self._endpoint, self._name, self._counts = endpoint, name, counts
        self.keys = endpoint.read_keys()
        self._usable_keys = list(self.keys or [NO_KEY])
        self._transport: Transport | None = None
        self._has_responded = False
        self._has_accepted_key = False
        self._pending_count = 0
        self._consecutive_failures = 0
        self._fatal_error: str | None = None

    async def close(self) -> None:
        transport, self._transport = self._transport, None
        if transport is not None:
            await transport.close()

    async def post(self, request: Mapping[str, Any]) -> Any:
        """The decoded response body. Raises `AttemptError`, or `UserError` after a fatal error."""
        self._pending_count += 1
        try:
            response = await self._post_with_failover(request)
        finally:
            self._pending_count -= 1
        return _decode_body(response)

    def record_success(self) -> None:
        self._consecutive_failures = 0

    def record_failure(self, error: AttemptError) -> Exception:
        """Count a failed call, and return the exception to raise for it."""
        self._counts["failures"] += 1
        self._consecutive_failures += 1
        cause = self._redact(str(error))
        if self._consecutive_failures >= self._endpoint.max_consecutive_failures:
            self._set_fatal_error(f"{self._consecutive_failures} calls in a row failed. Last cause: {cause}.")
        return UserError(self._fatal_error) if self._fatal_error else CallFailed(f"{self._name}: {cause}")

    async def _post_with_failover(self, request: Mapping[str, Any]) -> httpx2.Response:
        """Each key gets one attempt, and the last one gets the retries too."""
        error = AttemptError("every key was rejected")
        for key in (keys := list(self._usable_keys)):
            if self._fatal_error:
                break
            response = await self._send(request, key, self._endpoint.retries if key == keys[-1] else 0)
            if isinstance(response, AttemptError):
                error = response
            elif response.is_success:
                self._has_accepted_key = True
                return response
            else:
                error = self._handle_error_status(response, key, is_last_key=key == keys[-1])
                if response.status_code < 500 and response.status_code not in (401, 402, 403, 408, 409, 429):
                    break
        raise UserError(self._fatal_error) if self._fatal_error else error

    async def _send(
        self, request: Mapping[str, Any], key: str, retries: int
    ) -> httpx2.Response | AttemptError:
        if self._transport is None:
            self._transport = Transport(self._endpoint, self._count_retry)
            register_close_callback(self.close)
        try:
            response = await self._transport.post_chat_completion(request, key, retries)
        except openai.APIConnectionError as error:
            timed_out = isinstance(error, openai.APITimeoutError)
            cause = f"no reply within {self._endpoint.timeout:g} s" if timed_out else "the connection failed"
            if not self._has_responded and retries == self._endpoint.retries:
                name = self._name
                self._set_fatal_error(
                    f"{cause}. Start the server, or check {name}.base_url and {name}.timeout."
                )
            return AttemptError(cause)
        self._has_responded = True
        return response

    async def _count_retry(self, _: object) -> None:
        self._counts["retries"] += 1

    def _handle_error_status(self, response: httpx2.Response, key: str, is_last_key: bool) -> AttemptError:
        status, name = response.status_code, self._name
        cause = f"HTTP {status}: {self._redact(get_error_message(_decode_body(response)))}"
        variables = ", ".join(self._endpoint.api_key_env) or f"{name}.api_key_env"
        if status == 401 or is_quota_exhausted(response):
            problem = "was accepted" if status == 401 else "has credit left"
            self._usable_keys = [other for other in self._usable_keys if other != key]
            if not self._usable_keys:
                self._set_fatal_error(f"no key {problem} (HTTP {status}). Check {variables}.")
        elif status in (403, 429):
            self._usable_keys.sort(key=lambda other: other == key)
            # A 403 may concern one flagged prompt. It is fatal only if no other call can prove the key valid.
            if status == 403 and is_last_key and not self._has_accepted_key and self._pending_count == 1:
                self._set_fatal_error(f"no key was accepted ({cause}). Check {variables}.")
        elif status == 404:
            self._set_fatal_error(f"{cause}. Check {name}.base_url and {name}.model.")
        return AttemptError(cause)

    def _redact(self, text: str) -> str:
        text = redact_text(text, [*self.keys, *self._endpoint.list_private_values()])
        # Servers also quote the two ends of a key, around a mask.
        return re.sub(r"\S*(\*{3}|\w\.{3}\w)\S*", REDACTED, text[: 2 * MAX_CAUSE_LENGTH])[:MAX_CAUSE_LENGTH]

    def _set_fatal_error(self, reason: str) -> None:
        endpoint = self._endpoint
        self._fatal_error = (
            self._fatal_error or f"{self._name} ({endpoint.model} at {endpoint.redacted_url}): {reason}"
        )


def _decode_body(response: httpx2.Response) -> Any:
    try:
        return response.json()
    except ValueError, RecursionError:
        return response.text
