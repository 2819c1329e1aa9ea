"""ASGI middleware that checks the API key, and logs and counts each reply."""

import base64
import hmac
import logging
import time
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from handrail.server.replies import error_response
from handrail.server.service import Service
from handrail.wire.errors import WireError

log = logging.getLogger("handrail.server")

_PUBLIC_PATHS = ("/health", "/v1/health")
_CLIENT_LEFT = 499


class AccessMiddleware:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started_at, status = time.perf_counter(), _CLIENT_LEFT

        async def send_and_record(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            if self._is_authorised(scope):
                await self._app(scope, receive, send_and_record)
            else:
                message = "Send the API key as 'Authorization: Bearer KEY'."
                response = error_response(WireError(message, None, "invalid_api_key", 401))
                if scope["path"] == "/":  # A browser then asks for the key, as a password.
                    response.headers["www-authenticate"] = 'Basic realm="Handrail", charset="UTF-8"'
                await response(scope, receive, send_and_record)
        finally:
            route = getattr(scope.get("route"), "path", "other")  # Never the client's own path.
            self._service.metrics.count_reply(route, status)
            if scope["method"] == "POST":
                log.info("%s %d %.2f s", route, status, time.perf_counter() - started_at)

    def _is_authorised(self, scope: Scope) -> bool:
        if (key := self._service.config.api_key) is None or scope["path"] in _PUBLIC_PATHS:
            return True
        headers = dict(scope["headers"])
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        # A browser adds the password to other sites' requests too, but those cannot have a header of ours.
        if scheme.lower() == b"basic" and (scope["path"] == "/" or b"x-handrail-page" in headers):
            with suppress(ValueError):
                return hmac.compare_digest(base64.b64decode(given).partition(b":")[2], key.encode())
        return scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), key.encode())
