"""Every error as one sentence, in the shape that OpenAI's clients read."""

import json
from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from fairseq_mmi_nat.errors import UserError

_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_FAULTS = {  # pydantic's, where its own words speak of Python
    "extra_forbidden": "is no parameter of this endpoint: /docs lists them",
    "missing": "is missing",
    "model_type": "must be a JSON object",
    "model_attributes_type": "must be a JSON object",
    "too_long": "has more than {max_length} items: give fewer",
    "too_short": "is empty",
    "string_too_long": "has more than {max_length} characters: shorten it",
    "string_too_short": "is empty",
    "string_unicode": "holds half a character: encode it again",
    "value_error": "{error}",
    "unserved": "cannot be honoured by this model: leave it out",
}
LONGEST_NAME = 80  # of a parameter, which may be anything that a caller has sent


class Problem(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class Failure(BaseModel):
    error: Problem


class Refusal(UserError):
    """A `UserError` that knows its HTTP status, and the parameter that is at fault."""

    def __init__(
        self, message: str, param: str | None = None, status: int = 400, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        kind = _TYPES.get(status, "invalid_request_error")
        self.problem = Problem(message=message, type=kind, param=param, code=code)

    def response(self) -> Response:
        body = json.dumps({"error": dict(self.problem)})  # escapes half a character too
        return Response(body, self.status, _HEADERS.get(self.status), "application/json")


def _invalid(fault: Mapping[str, Any]) -> Refusal:
    kind, context = fault["type"], fault.get("ctx", {})
    if kind == "json_invalid":
        return Refusal(f"the body is not valid JSON: {context['error'].lower()}")
    path = [*fault["loc"][1:], *filter(None, [context.get("parameter")])]
    param = "".join(f"[{x}]" if isinstance(x, int) else f".{x}" for x in path)[1:LONGEST_NAME]
    said = _FAULTS[kind].format(**context) if kind in _FAULTS else fault["msg"]
    return Refusal(f"{param or 'the body'} {said.removeprefix('Input ')}", param or None)


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = _invalid(error.errors()[0])
    return (error if isinstance(error, Refusal) else Refusal(str(error))).response()


async def _refuse_route(_: Request, error: HTTPException) -> Response:
    message = f"{error.detail.lower()}: /docs lists the endpoints and what they take"
    response = Refusal(message, status=error.status_code).response()
    response.headers.update(error.headers or {})
    return response


HANDLERS = {UserError: _refuse, RequestValidationError: _refuse, HTTPException: _refuse_route}
