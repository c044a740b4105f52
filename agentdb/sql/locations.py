"""Where an export or a cluster is, and how to speak of it without its credentials."""

import re
from urllib.parse import unquote

from agentdb.core.text import shorten

_URL = re.compile(r"[A-Za-z][\w+.:-]*://")
_USER = re.compile(r"(?<=://).*(?=@)")
_PARAMETER = re.compile(r"(?<=[?;&])[^=?;&]+=([^;&]*)")
_SHORTEST = 4  # hiding `1` or `on` wherever it occurs would garble a message


def is_url(location: str) -> bool:
    return bool(_URL.match(location))


def shown(location: str) -> str:
    """Without user, password and parameters, any of which may be a key."""
    if not is_url(location):
        return location
    return re.split("[?;]", _USER.sub("***", location))[0]


def cause(error: object, *locations: str) -> str:
    """A library's message, which may quote any part of the URL that it was given."""
    text = str(error).strip() or type(error).__name__
    for url in filter(is_url, locations):
        users = [part for user in _USER.findall(url) for part in (user, *user.split(":", 1))]
        secrets = {form for it in users + _PARAMETER.findall(url) for form in (it, unquote(it))}
        text = text.replace(url, shown(url))
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST or ":" in secret:
                text = text.replace(secret, "***")
    return shorten(text, 600)
