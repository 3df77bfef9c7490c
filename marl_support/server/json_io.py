"""JSON request bodies, responses and errors, shared by the environment server and the team server."""

from typing import Any, Self

import msgspec
from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

type Json = dict[str, Any]
MAX_REPORTED_ERRORS = 5


class RequestError(Exception):
    """A rejected request, which has changed nothing. `status` is its HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @classmethod
    def from_validation_error(cls, error: ValidationError, status: int = 422) -> Self:
        problems = (
            f"{'.'.join(map(str, each['loc'])) or 'body'}: {each['msg'].removeprefix('Value error, ')}"
            for each in error.errors()[:MAX_REPORTED_ERRORS]
        )
        return cls(status, "; ".join(problems))


async def read_json_body(request: Request, error_status: int = 422) -> Json:
    """The content type is ignored, since curl's default is a form."""
    try:
        return msgspec.json.decode(await request.body() or b"{}", type=dict[str, Any])
    except (ValueError, msgspec.DecodeError, RecursionError, ClientDisconnect) as error:
        raise RequestError(error_status, f"The body must be a JSON object. {error}") from None


def make_json_response(content: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")
