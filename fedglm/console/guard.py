"""Who may use the console: the browser that opened its link, and only from the console's pages."""

import base64
import hashlib
import secrets

from flask import Flask, Response, make_response, render_template, request

LOOPBACK_NAMES = ("127.0.0.1", "localhost")
_COOKIE = "fedglm"
_CELL_STYLE = base64.b64encode(hashlib.sha256(b"text-align:left").digest()).decode()
_HEADERS = {
    # The hash allows the one inline style that a result's tables have.
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; "
    f"style-src-attr 'unsafe-hashes' 'sha256-{_CELL_STYLE}'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # under no-referrer, a form's Origin would be "null"
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Its secrets are new at each start, and are stored nowhere.

    A browser sends a host's cookies to every port of that host, where another user's server may
    listen. So all pages lie under a path that cannot be guessed, and the cookie is for that path.
    """

    def __init__(self, port: int) -> None:
        self._key, self._cookie, self._token = (secrets.token_urlsafe(32) for _ in range(3))
        self.root = f"/{secrets.token_hex(16)}/"
        self.link = f"http://{LOOPBACK_NAMES[0]}:{port}/?key={self._key}"
        suffix = "" if port == 80 else f":{port}"
        self._hosts = [name + suffix for name in LOOPBACK_NAMES]

    def protect(self, app: Flask) -> None:
        app.before_request(self._check)
        app.after_request(_with_headers)
        app.jinja_env.globals["token"] = self._token

    def _check(self) -> Response | None:
        # Against DNS rebinding: an outsider's host name that resolves to this machine is refused.
        if (host := request.headers.get("Host")) not in self._hosts:
            return _refusal("The console answers only at the address in its link.")
        if request.path == "/" and request.method == "GET":
            return self._enter() if _same(request.args.get("key"), self._key) else _refusal()
        if not any(_same(cookie, self._cookie) for cookie in request.cookies.getlist(_COOKIE)):
            return _refusal()
        own, is_reading = f"http://{host}", request.method in ("GET", "HEAD")
        origin = request.headers.get("Origin", own if is_reading else None)
        sender = request.headers.get("Sec-Fetch-Site", "none")  # "none": typed, or a bookmark
        if origin != own or sender not in ("same-origin", "none"):
            return _refusal("The console takes no requests from other pages.")
        if not is_reading and not _same(request.form.get("token"), self._token):
            return _refusal("This form is not from the running console. Load its page again.")
        return None

    def _enter(self) -> Response:
        """Sets the cookie, with a page that then opens the console.

        An HTTP redirect would not do: after a link on another site, it omits a Strict cookie.
        """
        response = make_response(render_template("enter.html", root=self.root))
        response.set_cookie(_COOKIE, self._cookie, path=self.root, httponly=True, samesite="Strict")
        return response


def _same(given: str | None, secret: str) -> bool:
    return secrets.compare_digest((given or "").encode(), secret.encode())


def _refusal(why: str = "Open the link that `fedglm console` printed when it started.") -> Response:
    return Response(why, 403, mimetype="text/plain")


def _with_headers(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response
