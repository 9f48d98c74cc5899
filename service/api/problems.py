"""Every error as an RFC 9457 problem document."""

import logging
import time
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from polyevo._core.errors import Error
from polyevo.service.documents import Problem

MEDIA_TYPE = "application/problem+json"
OF_A_BODY = {400: "The body is not JSON.", 413: "The body is too large.", 415: "The body is not sent as JSON."}
_MAX_FAULTS = 8
_MAX_NAME = 60
_REPEAT_SECONDS = 60  # before a cause is logged again: in an outage every request has it

_log = logging.getLogger(__name__)


def respond(problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    return Response(problem.model_dump_json(exclude_none=True), problem.status, headers, MEDIA_TYPE)


def too_many(detail: str) -> HTTPException:
    return HTTPException(429, detail, {"Retry-After": "1"})


def documented(descriptions: Mapping[int, str]) -> dict[int | str, dict[str, Any]]:
    """A route's problems, for OpenAPI."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": description, "content": content} for status, description in descriptions.items()}


def install(app: FastAPI) -> None:
    last_cause, last_logged = "", 0.0

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        problem = Problem.of(error.status_code, error.detail)
        if problem.detail == problem.title:  # the router's own
            detail = f"there is no route {request.method} {request.url.path}; /openapi.json lists those that exist"
            problem = Problem.of(error.status_code, detail)
        return respond(problem, error.headers)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        faults = dict(map(_fault, error.errors()))
        return respond(Problem.of(422, "; ".join(f"{at}: {why}" for at, why in list(faults.items())[:_MAX_FAULTS])))

    @app.exception_handler(Error)
    async def unavailable(request: Request, error: Error) -> Response:
        """The database or the C compiler has gone. The cause names this machine's files, so it stays in the log."""
        nonlocal last_cause, last_logged
        if str(error) != last_cause or time.monotonic() > last_logged + _REPEAT_SECONDS:
            last_cause, last_logged = str(error), time.monotonic()
            _log.error("%s", error)
        return respond(Problem.of(503, "the server cannot do this now; its log says why"), {"Retry-After": "2"})

    @app.exception_handler(Exception)
    async def broken(request: Request, error: Exception) -> Response:
        return respond(Problem.of(500, "a fault in polyevo; the server's log has the details"))


def _fault(error: Mapping[str, Any]) -> tuple[str, str]:
    """Where a request is wrong, and how. The value is not repeated, since it can be of any size."""
    origin, *path = error["loc"]
    why = "unknown field" if error["type"] == "extra_forbidden" else error["msg"][0].lower() + error["msg"][1:]
    # Pydantic reports each arm of a union apart, under a name of its own making.
    if path[:1] == ["layouts"] and origin == "body":
        return "layouts", 'should be like {"X": [1, 0]}, or like [[1, 0], [0, 1]] for all the inputs'
    if error["type"] == "string_pattern_mismatch":
        why = "should be whole numbers, as in shapes=500x26x72,500x26x72&constants=2,-7&layouts=0x1x2,0x2x1"
    if path[:1] == ["pin"] and len(path) > 2:
        path, why = path[:2], "should be a gene's name, with a boolean, an integer or a string as its value"
    return ".".join(str(step)[:_MAX_NAME] for step in path) or origin, why
