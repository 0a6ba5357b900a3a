"""Why a member cannot reach the coordinator, found step by step, since gRPC does not say."""

import base64
import http.client
import os
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from cryptography import x509

from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.service.credentials import CERTIFICATE_FILE, KEY_FILE, Credentials, format_time
from fedglm.common.service.membership import dial, greet
from fedglm.common.service.settings import SETTINGS_FILE, MemberSettings, proxy_for, split_address

_SECONDS = 10
_CLOCKS_MAY_DIFFER = 60  # seconds
# OpenSSL's X509_V_ERR_ codes.
_OUT_OF_DATE, _WRONG_HOST = (9, 10), (62, 64)


class Diagnosis(NamedTuple):
    check: str
    passed: bool
    text: str


def finding(check: str, look: Callable[[], str]) -> Diagnosis:
    try:
        return Diagnosis(check, True, look())
    except FedglmError as error:
        return Diagnosis(check, False, f"{error.message} {error.private}".strip())


def check_connection(
    directory: Path, settings: MemberSettings, credentials: Credentials
) -> Iterator[Diagnosis]:
    """Stops at the first step that fails, since each rests on those before."""
    yield finding("key", lambda: check_private(directory / KEY_FILE))
    route = _Route(directory, settings, credentials)
    steps = {
        "certificate": route.certificate,
        "proxy": route.proxy,
        "address": route.address,
        "tls": route.tls,
        "membership": route.membership,
        "clock": route.clock,
    }
    for check, look in steps.items():
        yield (found := finding(check, look))
        if not found.passed:
            return


def check_private(path: Path) -> str:
    if os.name != "posix":
        return "Not checked: this system does not show who may read it."
    if path.stat().st_mode & 0o077:
        raise bad_settings(f"Other users may read {path}. Run `chmod 600` on it.")
    return "Only its owner can read it."


class _Route:
    def __init__(self, directory: Path, settings: MemberSettings, credentials: Credentials) -> None:
        self._directory = directory
        self._settings = settings
        self._credentials = credentials
        self._host, self._port = split_address(settings.coordinator)
        self._ahead = 0.0

    def certificate(self) -> str:
        self._credentials.check_unexpired()
        return f"Valid until {format_time(self._credentials.identity.expires)}; it renews itself."

    def proxy(self) -> str:
        url = proxy_for(self._settings.coordinator, self._settings.proxy)
        self._proxy = proxy = urlsplit(url or "")
        if not proxy.hostname:
            return "None is used." if not self._settings.proxy else "no_proxy rules it out."
        where = f"{proxy.hostname}:{proxy.port}"  # without any password
        try:
            socket.create_connection((proxy.hostname, proxy.port or 0), _SECONDS).close()
        except OSError as error:
            raise bad_settings(
                f"The proxy {where} does not answer ({error}). Check `proxy` in {SETTINGS_FILE}, "
                "or https_proxy in the environment."
            ) from None
        return f"{where} answers."

    def address(self) -> str:
        address = self._settings.coordinator
        try:
            self._connect().close()
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            remedy = (
                "Ask for the proxy to allow CONNECT to it, and check any password."
                if self._proxy.hostname
                else "Check the address, that the coordinator runs, and the firewall."
            )
            raise bad_settings(f"{address} cannot be reached ({error}). {remedy}") from None
        return f"{address} answers."

    def tls(self) -> str:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            context.load_verify_locations(cadata=self._credentials.authority.decode())
            context.load_cert_chain(self._directory / CERTIFICATE_FILE, self._directory / KEY_FILE)
            self._shake_hands(context)
        except ssl.SSLCertVerificationError as error:
            raise bad_settings(self._why_distrusted(error.verify_code)) from None
        except (OSError, UnicodeError) as error:
            raise bad_settings(
                f"The TLS handshake failed ({error}). Another program may have the port, or a "
                "firewall may be cutting the connection."
            ) from None
        return "The coordinator's own certificate arrives, so nothing inspects the traffic."

    def membership(self) -> str:
        with dial(self._settings, self._credentials) as channel:
            greeting = greet(channel)
        self._ahead = time.time() - greeting.time
        return "The coordinator accepts this key."

    def clock(self) -> str:
        way = "ahead of" if self._ahead > 0 else "behind"
        text = f"{abs(self._ahead):.0f} s {way} the coordinator's."
        if abs(self._ahead) > _CLOCKS_MAY_DIFFER:
            raise bad_settings(f"{text} Deadlines and certificates need both set right, as by NTP.")
        return text

    def _why_distrusted(self, code: int) -> str:
        if code in _WRONG_HOST:
            return (
                f"The certificate is not for '{self._host}'. Use the invitation's address, or have "
                "the coordinator's operator add this name to `other_hosts` and restart it."
            )
        if code in _OUT_OF_DATE:
            return f"The certificate is not valid at {format_time(time.time())}. Check this clock."
        unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # only to read the issuer's name
        unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
        try:
            issuer = x509.load_der_x509_certificate(self._shake_hands(unchecked)).issuer
            signer = issuer.rfc4514_string()[:200]
        except (OSError, ValueError):
            signer = "somebody else"
        return (
            f"The certificate was issued by {signer}, not by this consortium. If that is your "
            f"network's TLS inspection, have {self._settings.coordinator} exempted from it. "
            "If not, another server has the address."
        )

    def _shake_hands(self, context: ssl.SSLContext) -> bytes:
        context.set_alpn_protocols(["h2"])
        with closing(self._connect()) as connection:
            assert connection.sock is not None
            with context.wrap_socket(connection.sock, server_hostname=self._host) as secure:
                return secure.getpeercert(binary_form=True) or b""

    def _connect(self) -> http.client.HTTPConnection:
        """A TCP connection, which speaks HTTP only to a proxy."""
        proxy = self._proxy
        if proxy.hostname:
            connection = http.client.HTTPConnection(proxy.hostname, proxy.port, _SECONDS)
            login = base64.b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode())
            headers = {"Proxy-Authorization": f"Basic {login.decode()}"} if proxy.username else {}
            connection.set_tunnel(self._host, self._port, headers)
        else:
            connection = http.client.HTTPConnection(self._host, self._port, _SECONDS)
        connection.connect()
        return connection
