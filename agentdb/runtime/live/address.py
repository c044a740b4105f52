"""Where the sockets of a user's running programs are."""

import _socket
import os
import stat
from pathlib import Path
from typing import Final

from agentdb.core.errors import Refused

MAX_MESSAGE: Final = 2**20  # bytes of one request


def sockets_folder() -> Path:
    """Not beside the store, since a socket's path may be only about 100 bytes long."""
    if not hasattr(_socket, "AF_UNIX") or not hasattr(os, "getuid"):
        raise Refused(
            "Attaching needs Unix sockets, which this system does not have.",
            "Runs are recorded all the same. Step through one with `agentdb debug RUN`.",
        )
    folder = Path(os.environ.get("AGENTDB_SOCKETS") or f"/tmp/agentdb-{os.getuid()}")
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
    except OSError as error:
        problem = str(error.strerror)
    else:
        # Whoever can reach a socket can do all that the program can.
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o77:
            return folder.absolute()
        problem = "it is not a folder that only you can enter"
    raise Refused(
        f"Cannot keep sockets in {folder}: {problem}.", "Name another folder in AGENTDB_SOCKETS."
    )


def socket_of(pid: int) -> Path:
    return sockets_folder() / f"{pid}.sock"


def attach_is_off() -> bool:
    return os.environ.get("AGENTDB_NO_ATTACH", "") not in ("", "0")
