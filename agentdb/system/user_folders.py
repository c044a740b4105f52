"""Where agentdb keeps its own files outside any project."""

import os

from agentdb.system.scratch import temporary_folder


def _users_folder(variable: str, default: str) -> str:
    chosen = os.environ.get(variable, "")
    folder = chosen if os.path.isabs(chosen) else os.path.expanduser(default)
    nearest = folder
    while not os.path.exists(nearest) and os.path.isabs(nearest):
        nearest = os.path.dirname(nearest)
    if not os.access(nearest, os.W_OK):  # a container's user may have no home
        user = os.getuid() if hasattr(os, "getuid") else ""
        return os.path.join(temporary_folder(), f"agentdb-{user}", os.path.basename(default))
    return os.path.join(os.path.realpath(folder), "agentdb")


def cache_folder() -> str:
    return _users_folder("XDG_CACHE_HOME", "~/.cache")


def state_folder() -> str:
    """For what must not be cleaned away, even by `git clean`: journals and spares."""
    return _users_folder("XDG_STATE_HOME", "~/.local/state")
