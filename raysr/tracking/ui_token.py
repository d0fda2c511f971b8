"""Keeps the machine's other users out of `raysr ui`."""

import secrets
from typing import Any

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.websockets import WebSocketClose

_REFUSAL = "This needs the token. Open the whole address that `raysr ui` printed.\n"


class TokenGuard:
    """An ASGI application that passes on only requests with the token: in the query, a header or a cookie."""

    def __init__(self, app: Any, port: int) -> None:
        self.token = secrets.token_hex(24)
        self.single_use_token: str | None = secrets.token_hex(24)
        """For starting a browser, whose command line every user can read."""
        self._app = app
        self._cookie = f"raysr-token-{port}"  # a browser shares cookies among the ports of a host

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        answer = self._app if scope["type"] == "lifespan" else self._answer(HTTPConnection(scope))
        await answer(scope, receive, send)

    def _answer(self, request: HTTPConnection) -> Any:
        in_query = request.query_params.get("token", "")
        if request.scope["type"] == "http" and request.scope["path"] == "/":
            if _matches(in_query, self.single_use_token):
                self.single_use_token = None
                return self._first_visit()
            if _matches(in_query, self.token):
                return self._first_visit()
        in_header = request.headers.get("authorization", "").partition(" ")[2]
        offered = (in_query, in_header, request.cookies.get(self._cookie, ""))
        if any(_matches(each, self.token) for each in offered):
            return self._app
        return PlainTextResponse(_REFUSAL, 403) if request.scope["type"] == "http" else WebSocketClose()

    def _first_visit(self) -> Response:
        """Takes the token out of the address bar. The browser keeps the part after `#`."""
        response = RedirectResponse("./", 303)
        response.set_cookie(self._cookie, self.token, httponly=True, samesite="lax")
        return response


def _matches(offered: str, token: str | None) -> bool:
    return token is not None and secrets.compare_digest(offered.encode(errors="replace"), token.encode())
