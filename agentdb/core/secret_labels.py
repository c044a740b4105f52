"""The label inside a placeholder, which tells secrets apart without giving any of them away.

| placeholder | stands for |
|---|---|
| `[secret:env:NAME]`, `[secret:path:NAME]` | this machine's variable or path |
| `[secret:` and 14 hex digits | 6 that name a key, then 8 of a hash under that key |
| `[secret:` and 8 hex digits | the start of a plain SHA-256, in recordings of format 1 and 2 |

The key is the user's own. It is in no store and no export, so whoever gets those cannot test a
guess against a label. Reading it is the only I/O in `core`.
"""

import hashlib
import os
import re
from contextlib import suppress
from functools import cache
from typing import Final

from agentdb.core.events import digest

PLACEHOLDER = re.compile(
    r"\[secret:((?:env|path):[\w.-]{1,200}|[0-9a-f]{8}(?:[0-9a-f]{6})?)(:json2?|:url)?\]"
)
# With a label after it, the name of a variable that says what the placeholder stands for.
SUPPLY: Final = "AGENTDB_SECRET_"

KEY_ID_DIGITS: Final = 6
_HASH_DIGITS: Final = 8
_KEY_BYTES: Final = 32


def key_path() -> str:
    folder = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(folder):
        folder = os.path.expanduser("~/.local/state")
    return os.path.join(folder, "agentdb", "placeholder.key")


@cache
def key() -> bytes:
    """Return the user's key, which is made at first use.

    Where none can be kept, as in a container without a home folder, this process has one of its
    own. Its runs are then matched like those of another machine.
    """
    path, fresh = key_path(), os.urandom(_KEY_BYTES)
    with suppress(OSError):
        if not os.path.exists(path):
            _create(path, fresh)
        with open(path, "rb") as file:
            kept = file.read(_KEY_BYTES)
        if len(kept) == _KEY_BYTES:
            return kept
    return fresh


def _create(path: str, content: bytes) -> None:
    """Link a whole file into place, so that processes which start together agree on one key."""
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    draft = f"{path}.{os.urandom(6).hex()}"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)
    try:
        with suppress(FileExistsError):
            os.link(draft, path)
    finally:
        os.unlink(draft)


@cache
def _key_id() -> str:
    return hashlib.blake2s(b"id", key=key()).hexdigest()[:KEY_ID_DIGITS]


def keyed(plain_hash: str) -> str:
    """Hide a plain hash under the user's key. The result has the key's id in front.

    It takes the hash rather than the secret, so that an old recording's labels can be converted.
    """
    hidden = hashlib.blake2s(plain_hash.encode(), key=key()).hexdigest()
    return _key_id() + hidden[: len(plain_hash)]


def is_ours(keyed_hash: str) -> bool:
    return keyed_hash.startswith(_key_id())


def plain_label_of(secret: str) -> str:
    return digest(secret.encode(errors="surrogatepass"))[:_HASH_DIGITS]


def label_of(secret: str) -> str:
    return keyed(plain_label_of(secret))


def is_plain(label: str) -> bool:
    return len(label) == _HASH_DIGITS and ":" not in label


def is_foreign(label: str) -> bool:
    """Whether it was made with another key, so that nothing here can be checked against it."""
    return ":" not in label and not is_plain(label) and not is_ours(label)


def current(label: str) -> str:
    """Return the label that the same secret gets today, if this one is an old recording's."""
    return keyed(label) if is_plain(label) else label


def variable_for(label: str) -> str:
    """Return the name of the variable that supplies this secret."""
    return label.removeprefix("env:") if label.startswith("env:") else SUPPLY + label


def without_keyed_labels(text: str) -> str:
    """Return a text that is the same under any key."""
    return re.sub(r"(?<=\[secret:)[0-9a-f]{14}", "", text)


def with_current_labels(text: str) -> str:
    return PLACEHOLDER.sub(lambda found: f"[secret:{current(found[1])}{found[2] or ''}]", text)
