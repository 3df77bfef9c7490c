"""JSON requests to an environment server, over one connection pool."""

from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

lazy import httpx

from marl_support.errors import CallFailed, UserError
from marl_support.llm.endpoint import is_loopback, read_api_key
from marl_support.llm.redaction import list_private_segments, redact_text, redact_url

KEY_VARIABLE = "MARL_SUPPORT_API_KEY"
KEY_HEADER = "X-API-Key"
CALL_FAILED_ADVICE = "Nothing has changed: send the request again."
"""Ends the server's own 502 message, which distinguishes it from a proxy's."""
TIMEOUT_SECONDS = 600
CONNECTION_COUNT = 16


class ServerClient:
    def __init__(self, url: str) -> None:
        self._url, self.redacted_url = url.rstrip("/"), redact_url(url)
        self._key = read_api_key(KEY_VARIABLE)
        self._secrets = [self._key or "", *list_private_segments(urlsplit(url).path)]

    @cached_property
    def _http(self) -> httpx.Client:
        return httpx.Client(
            headers={KEY_HEADER: self._key} if self._key else {},
            timeout=TIMEOUT_SECONDS,
            # The server closes a connection after 5 s idle, and a request must not race with that.
            limits=httpx.Limits(max_connections=CONNECTION_COUNT, keepalive_expiry=4),
            trust_env=not is_loopback(urlsplit(self._url).hostname or ""),
        )

    def send(self, method: str, path: str, body: Any = None, **query: Any) -> dict[str, Any]:
        """Raises `CallFailed` if an LLM call failed on the server, and `UserError` for any other error."""
        try:
            response = self._http.request(method, self._url + path, params=query, json=body)
            self._check_status(response, path)
            return dict(response.json()) if response.content else {}
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, TypeError) as error:
            cause = redact_text(str(error), self._secrets)
            raise UserError(
                f"No usable response from url={self.redacted_url}: {cause}. Is it marl-support serve?"
            ) from None

    def close(self) -> None:
        if http := self.__dict__.pop("_http", None):
            http.close()

    def _check_status(self, response: httpx.Response, path: str) -> None:
        if response.is_success:
            return
        if response.status_code == httpx.codes.UNAUTHORIZED:
            raise UserError(f"url={self.redacted_url} needs its API key. Set {KEY_VARIABLE}.")
        detail = " ".join(redact_text(response.text, self._secrets).split())[:300]
        if response.status_code == httpx.codes.BAD_GATEWAY and CALL_FAILED_ADVICE in response.text:
            raise CallFailed(detail)
        raise UserError(f"url={self.redacted_url} returned HTTP {response.status_code} for {path}: {detail}")
