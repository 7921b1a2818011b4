"""What every request passes before it is parsed, and what every response is sent with."""

import asyncio
import hmac
import re
from contextlib import suppress

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fairseq_mmi_nat.service import limits, page
from fairseq_mmi_nat.service.access import is_loopback
from fairseq_mmi_nat.service.logs import log_failure
from fairseq_mmi_nat.service.refusals import Refusal

SWAGGER_FILES = "/docs/files"
_PUBLIC = {*page.FILES, "/health", "/docs", "/openapi.json"}  # a browser opens them without a key
_POLICY = (
    "default-src 'none'; script-src 'self'{inline}; style-src 'self'{inline}; "
    "img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


class Guard:
    """ASGI middleware. It sends no CORS header, so other sites' pages can post no JSON here."""

    def __init__(self, app: ASGIApp, key: str | None) -> None:
        self.app = app
        self.key = key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        inline = " 'unsafe-inline'" if scope["path"] == "/docs" else ""  # Swagger UI starts so

        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["Content-Security-Policy"] = _POLICY.format(inline=inline)
                headers["X-Content-Type-Options"] = "nosniff"
                headers["Cache-Control"] = "no-store"
            await send(message)

        try:
            with suppress(ClientDisconnect):
                await self._pass_on(Request(scope, receive), send_with_policy)
            return
        except Refusal as error:
            refusal = error
        except Exception as error:
            log_failure(error)
            refusal = Refusal("the server failed, and its log says where", status=500)
        await refusal.response()(scope, receive, send_with_policy)

    async def _pass_on(self, request: Request, send: Send) -> None:
        if self.key is None:
            _check_host(request)
        elif not _is_public(request):
            _check_key(request, self.key)
        unread = []
        if request.method == "POST":
            unread.append({"type": "http.request", "body": await _json_body(request)})

        async def receive() -> Message:
            return unread.pop() if unread else await request.receive()

        await self.app(request.scope, receive, send)


def _is_public(request: Request) -> bool:
    path = request.scope["path"]
    return path in _PUBLIC or path.startswith(f"{SWAGGER_FILES}/")


def _check_host(request: Request) -> None:
    """A web page can make its own name lead to this machine, but its requests keep that name."""
    host = re.sub(r":\d+$", "", request.headers.get("host", "")).strip("[]").lower()
    if not is_loopback(host):
        raise Refusal(
            "without an API key this server answers only as localhost or a loopback address",
            status=403,
        )


def _check_key(request: Request, key: str) -> None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if not (
        hmac.compare_digest(given.strip().encode(), key.encode()) and scheme.lower() == "bearer"
    ):
        message = "the API key is missing or wrong: send the header Authorization: Bearer KEY"
        raise Refusal(message, status=401, code="invalid_api_key")


async def _json_body(request: Request) -> bytes:
    """Read the body here, since Starlette's own limit answers in plain text and has no deadline."""
    if request.headers.get("content-type", "").split(";")[0].strip().lower() != "application/json":
        raise Refusal("send JSON, with the header Content-Type: application/json", status=415)
    _check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(limits.BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                _check_size(len(body))
    except TimeoutError:
        message = f"the body did not arrive within {limits.BODY_SECONDS} seconds"
        raise Refusal(message, status=408) from None
    return bytes(body)


def _check_size(size: int) -> None:
    if size > limits.BODY_BYTES:
        raise Refusal(f"the body has more than {limits.BODY_BYTES:,} bytes: send less", status=413)
