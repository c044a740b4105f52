"""Where the server may listen, and whom it answers."""

import hashlib
import hmac
import ipaddress
import os
import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from agentdb.core.errors import BadInput
from agentdb.core.text import decode_file

TOKEN_VARIABLE: Final = "AGENTDB_SERVE_TOKEN"
_TOKEN = re.compile(r"[!-~]{16,1000}")
_HOST = re.compile(r"\[(.+)\](?::\d+)?|([^:]+)(?::\d+)?")


class Refusal(Exception):
    """A request is answered with an error."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.message, self.headers = status, message, headers


def read_token(file: str | None) -> str | None:
    try:
        token = decode_file(Path(file).read_bytes()) if file else os.environ.get(TOKEN_VARIABLE)
    except OSError as error:
        raise BadInput(f"Cannot read the token in {file}: {error.strerror}.") from None
    except UnicodeError:
        token = ""  # which is refused like any other that is not ASCII
    if token is not None and not _TOKEN.fullmatch(token := token.strip()):
        raise BadInput(
            f"The token in {file or TOKEN_VARIABLE} must be 16 to 1,000 ASCII characters, "
            "without spaces.",
            "`openssl rand -hex 24` makes one.",
        )
    return token


def _is_loopback(host: str) -> bool:
    """No name is looked up, since its owner could change the answer."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_address(host: str, token: str | None) -> None:
    if token is None and not _is_loopback(host):
        raise BadInput(
            f"{host!r} is not a loopback address, so serving on it needs a token.",
            f"Set {TOKEN_VARIABLE}, or pass --token-file PATH.",
        )


def listen(host: str, port: int, token: str | None) -> socket.socket:
    check_address(host, token)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    address = "127.0.0.1" if host.lower() == "localhost" else host
    try:
        return socket.create_server((address, port), family=family)
    except (OSError, TypeError) as error:  # the second is for a name that cannot be encoded
        why = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise BadInput(
            f"Cannot listen on {host}, port {port}: {why}.", "Choose another --host or --port."
        ) from None


def check_request(headers: Mapping[str, str], token: str | None) -> None:
    if "Origin" in headers:
        raise Refusal(403, "Requests from web pages are not accepted.")
    if token is None:
        # A page whose name has been pointed at this machine still sends that name.
        host = _HOST.fullmatch(headers.get("Host", ""))
        if not (host and _is_loopback(host[1] or host[2])):
            raise Refusal(403, "Without a token, the Host must be localhost or a loopback address.")
        return
    scheme, _, given = headers.get("Authorization", "").partition(" ")
    if (
        not hmac.compare_digest(_hashed(given.strip()), _hashed(token))
        or scheme.lower() != "bearer"
    ):
        message = "Send the server's token, as `Authorization: Bearer TOKEN`."
        raise Refusal(401, message, {"WWW-Authenticate": "Bearer"})


def _hashed(token: str) -> bytes:
    """So that the time of a comparison does not give away the length either."""
    return hashlib.sha256(token.encode(errors="surrogatepass")).digest()
