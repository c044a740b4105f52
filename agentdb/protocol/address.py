"""Where the sockets of a user's running programs are."""

import _socket
import errno
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Final

from agentdb.core.errors import Refused
from agentdb.core.wording import command

MAX_MESSAGE: Final = 2**20  # bytes of one request
LAUNCHER: Final = "the launcher"  # holds a program that was started stopped, until a driver comes


def sockets_path() -> str:
    """Where the sockets' folder is, whether or not it can be used."""
    user = os.getuid() if hasattr(os, "getuid") else ""
    return os.environ.get("AGENTDB_SOCKETS") or f"/tmp/agentdb-{user}"


def sockets_folder(*, create: bool = True) -> Path:
    """Not beside the store, since a socket's path may be only about 100 bytes long."""
    if not hasattr(_socket, "AF_UNIX") or not hasattr(os, "getuid"):
        raise Refused(
            "Attaching needs Unix sockets, which this system does not have.",
            f"Runs are recorded all the same. Step through one with `{command('debug', 'RUN')}`.",
        )
    folder = Path(sockets_path())
    try:
        if create:
            folder.mkdir(mode=0o700, exist_ok=True)
        elif not os.path.lexists(folder) and os.access(f"{folder.parent}/", os.W_OK):
            return folder.absolute()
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


def process_exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except (OSError, OverflowError):
        pass
    return True


def remove_dead_sockets() -> None:
    """Those of killed programs. One in another container has no process here, but answers."""
    folder = sockets_folder()
    for name in os.listdir(folder):
        pid, _, suffix = name.partition(".")
        if suffix == "sock" and pid.isdecimal() and not process_exists(int(pid)):
            probe = _socket.socket(_socket.AF_UNIX)
            probe.setblocking(False)
            with suppress(OSError):
                if probe.connect_ex(str(folder / name)) == errno.ECONNREFUSED:
                    os.unlink(folder / name)
            probe.close()


def listening_pids() -> list[int]:
    """Found without asking any of them, or making the folder."""
    names = (path.stem for path in sockets_folder(create=False).glob("*.sock"))
    return sorted(int(name) for name in names if name.isdecimal() and process_exists(int(name)))


def attach_is_off() -> bool:
    return os.environ.get("AGENTDB_NO_ATTACH", "") not in ("", "0")
