"""Dask's dashboard behind a login, since it asks for none and loopback is open to every user."""

import secrets
from base64 import b64encode
from typing import Any

from tornado.web import RequestHandler


class AskForLogin(RequestHandler):
    def prepare(self) -> None:
        self.set_status(401)
        self.set_header("WWW-Authenticate", 'Basic realm="hca"')
        self.finish()


def require_login(application: Any, login: str) -> None:
    """``login`` is ``user:password``."""
    expected, find = b"Basic " + b64encode(login.encode()), application.find_handler

    def find_handler(request: Any, **more: Any) -> Any:
        if secrets.compare_digest(request.headers.get("Authorization", "").encode(), expected):
            return find(request, **more)
        return application.get_handler_delegate(request, AskForLogin)

    application.find_handler = find_handler
