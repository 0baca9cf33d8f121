"""Answer only the server's own page, under its own name."""

import ipaddress
import socket

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob:; media-src 'self' blob:; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def is_own_name(name: str, host: str) -> bool:
    """A foreign site can point its own name at this machine, but it cannot make a browser send one of these."""
    if name in ("localhost", host.lower()):
        return True
    exposed = host not in ("localhost", "127.0.0.1", "::1")
    try:
        return ipaddress.ip_address(name).is_loopback or exposed
    except ValueError:
        return exposed and name == socket.gethostname().lower()


def guarded(app: ASGIApp, host: str) -> ASGIApp:
    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        refusal = JSONResponse({"detail": "This server answers only its own page, under its own name."}, 403)
        await (refusal if scope["type"] == "http" and _is_foreign(scope, host) else app)(scope, receive, with_headers)

    return answer


def _is_foreign(scope: Scope, host: str) -> bool:
    """Another site may link to the page, and do nothing else."""
    headers = Headers(scope=scope)
    address = headers.get("host", "").lower()
    name = address[1:].partition("]")[0] if address.startswith("[") else address.partition(":")[0]
    return (
        not is_own_name(name, host)
        or (headers.get("sec-fetch-site") == "cross-site" and scope["path"] != "/")
        or (scope["method"] == "POST" and headers.get("origin", f"//{address}").partition("//")[2] != address)
    )
