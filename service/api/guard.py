"""What every request passes before its route: who sent it, how often, and whether its body is JSON of a fair size."""

import hashlib
import hmac
import ipaddress
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import pydantic_core
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from polyevo.service.api import accounts, problems, rates
from polyevo.service.documents import Problem
from polyevo.service.intake.submission import MAX_BODY_BYTES

_READING_METHODS = ("GET", "HEAD")
_PROXY_HEADERS = "forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip"


@dataclass(frozen=True)
class Tokens:
    write: str | None = field(default=None, repr=False)
    read: str | None = field(default=None, repr=False)


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class RequestGuard:
    def __init__(self, app: ASGIApp, tokens: Tokens, account: int | None, is_public: Callable[[str], bool]) -> None:
        """`is_public` says which paths anyone may read."""
        self._app = app
        self._tokens, self._account, self._is_public = tokens, account, is_public
        self._reads, self._changes = rates.Allowance(rates.READS), rates.Allowance(rates.CHANGES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        try:
            self._check_sender(request)
            self._check_rate(request)
            body = await _json_body(request)
        except HTTPException as error:
            return await problems.respond(Problem.of(error.status_code, error.detail), error.headers)(
                scope, receive, send
            )
        except ClientDisconnect:
            return None
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, replay, send)

    def _check_sender(self, request: Request) -> None:
        has_tokens = self._tokens.write or self._tokens.read
        if not has_tokens:
            _check_local(request.headers)
        if request.scope["path"] == "/healthz" or self._is_public(request.scope["path"]):
            return
        if has_tokens:
            _check_token(request, self._tokens)
        elif self._account is not None:
            _check_account(request, self._account)

    def _check_rate(self, request: Request) -> None:
        """After the token, so that a stranger behind the same proxy uses up nobody's allowance."""
        is_read, path = _only_reads(request), request.scope["path"]
        # Health must be known under load, and a whole cluster behind one address may look its kernels up at once.
        is_lookup = path in ("/regions", "/lookups") or (
            path.startswith("/kernels/") and path.endswith(("/best", "/survey"))
        )
        if is_read and (path == "/healthz" or is_lookup):
            return
        allowance, what = (self._reads, "reads") if is_read else (self._changes, "changes")
        if not allowance.take(request.client.host if request.client else ""):
            raise problems.too_many(f"one address may send {allowance.rate.per_second:,} {what} a second; slow down")


def _only_reads(request: Request) -> bool:
    """Many lookups at once are too long for a URL."""
    return request.method in _READING_METHODS or request.scope["path"] == "/lookups"


def _check_local(headers: Headers) -> None:
    """A page in the user's browser can reach loopback, but gives itself away by its Origin or, rebound, its Host."""
    host = headers.get("host", "")
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        name = ""
    if not is_loopback(name):
        raise HTTPException(403, "the Host header is not a loopback name; set POLYEVO_TOKEN to serve under others")
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        raise HTTPException(403, "the Origin header names another site, whose pages may not use this server")


def _check_account(request: Request, account: int) -> None:
    """A proxy's socket is its own account's, whoever stands behind it."""
    if any(name in request.headers for name in _PROXY_HEADERS):
        raise HTTPException(403, "the request came through a proxy; start the server with POLYEVO_TOKEN to allow that")
    if not request.client or accounts.owner_of(request.client, request.scope["server"]) != account:
        detail = "this server answers only the account that runs it; start it with POLYEVO_TOKEN to let others in"
        raise HTTPException(403, detail)


def _check_token(request: Request, tokens: Tokens) -> None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    may_write, may_read = (
        token and scheme.lower() == "bearer" and hmac.compare_digest(_digest(given.strip()), _digest(token))
        for token in (tokens.write, tokens.read)
    )
    if not (may_write or may_read):
        detail = "the token is missing or wrong; set POLYEVO_TOKEN, or send `Authorization: Bearer TOKEN`"
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
    if not may_write and not _only_reads(request):
        raise HTTPException(403, "this token may only read; changes need the server's POLYEVO_TOKEN")


def _digest(token: str) -> bytes:
    """Of one length, which the time of a comparison then cannot give away."""
    return hashlib.sha256(token.encode()).digest()


async def _json_body(request: Request) -> bytes:
    too_large = HTTPException(413, f"the body is larger than {MAX_BODY_BYTES:,} bytes")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise too_large
    if body:
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HTTPException(415, "the body must be JSON, sent with `Content-Type: application/json`")
        try:
            # Unlike the standard parser, this refuses lone surrogates, NaN and bottomless nesting, and says where.
            pydantic_core.from_json(bytes(body), allow_inf_nan=False)
        except ValueError as error:
            raise HTTPException(400, f"the body is not valid JSON in UTF-8: {error}") from None
    return bytes(body)
