"""One endpoint's HTTP connection through the OpenAI SDK, which retries transport errors, 429 and 5xx."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

import httpx2
import openai

from marl_support.llm.endpoint import Endpoint, is_loopback

OPENAI_HOST = "api.openai.com"
SDK_BACKOFF = 0.5
"""The SDK's delay in seconds before its first retry."""
_NEUTRAL_HEADERS = ("accept", "content-type", "user-agent")


def is_quota_exhausted(response: httpx2.Response) -> bool:
    status = response.status_code
    return status == 402 or (status == 429 and b"insufficient_quota" in response.content)


class _HttpClient(openai.DefaultAsyncHttpxClient):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(
            # A proxy must not see loopback traffic, and a redirect must not carry headers to another host.
            trust_env=not is_loopback(urlsplit(endpoint.base_url).hostname or ""),
            follow_redirects=False,
        )
        self._attempt_timeout = endpoint.timeout

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            # The SDK's own timeout bounds each read, not the attempt.
            async with asyncio.timeout(self._attempt_timeout):
                response = await super().send(request, **options)
                await response.aread()
        except TimeoutError:
            raise httpx2.ReadTimeout("The attempt timed out.", request=request) from None
        if is_quota_exhausted(response):
            response.headers["x-should-retry"] = "false"
        return response


class Transport(openai.AsyncOpenAI):
    def __init__(self, endpoint: Endpoint, on_retry: Callable[[Any], Any]) -> None:
        super().__init__(
            base_url=endpoint.base_url,
            api_key="set-per-request",  # With no key, the SDK would read OPENAI_API_KEY.
            timeout=endpoint.timeout,
            default_query=endpoint.extra_query,
            http_client=_HttpClient(endpoint),
            on_retry=on_retry,
        )
        self._endpoint = endpoint
        self._omitted_headers: dict[str, openai.Omit] = {}
        if not f".{urlsplit(endpoint.base_url).hostname}".endswith(f".{OPENAI_HOST}"):
            # The SDK adds headers from OPENAI_* variables whatever the host.
            names = (name for name in self.default_headers if name.lower() not in _NEUTRAL_HEADERS)
            self._omitted_headers = dict.fromkeys(names, openai.omit)
        logging.getLogger(httpx2.__name__).addFilter(self._redact_log_record)

    async def post_chat_completion(self, body: Mapping[str, Any], key: str, retries: int) -> httpx2.Response:
        """Returns a response of any status. Raises `openai.APIConnectionError` if there is none."""
        headers = [*self._omitted_headers.items(), ("Authorization", f"Bearer {key}")]
        headers += self._endpoint.extra_headers.items()
        options: Any = {"headers": {name.title(): value for name, value in headers}, "max_retries": retries}
        try:
            return await self.post("/chat/completions", cast_to=httpx2.Response, body=body, options=options)
        except openai.APIStatusError as error:
            return error.response

    async def close(self) -> None:
        logging.getLogger(httpx2.__name__).removeFilter(self._redact_log_record)
        await super().close()

    def _calculate_retry_timeout(self, remaining_retries: int, options: Any, headers: Any = None) -> float:
        """Scale the SDK's schedule to `backoff`, for which it has no parameter. `Retry-After` is kept."""
        delay = super()._calculate_retry_timeout(remaining_retries, options, headers)
        return (
            delay if self._parse_retry_after_header(headers) else delay * self._endpoint.backoff / SDK_BACKOFF
        )

    def _redact_log_record(self, record: logging.LogRecord) -> bool:
        """httpx logs each request's URL, whose path or query may hold a key."""
        if isinstance(record.args, tuple):
            prefix, redacted = str(self.base_url), f"{self._endpoint.redacted_url}/chat/completions"
            record.args = tuple(redacted if str(each).startswith(prefix) else each for each in record.args)
        return True
