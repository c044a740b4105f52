"""The commands that are installed in the environment that agentdb runs in."""

import os
import site
import sys


def command_folders() -> list[str]:
    """The folders in which installers put this environment's commands."""
    import sysconfig  # only a run of a command waits for this

    folders = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable)]
    if site.ENABLE_USER_SITE:
        folders.append(sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")))
    return folders


def installed_command(name: str) -> str | None:
    """Return the file of this environment's command of that name, if it has one."""
    files = (os.path.join(folder, name) for folder in command_folders())
    return next(filter(os.path.isfile, files), None)


def is_installed(script: str) -> bool:
    """Whether a script is one of this environment's commands, and so no part of the project."""
    folder = os.path.dirname(os.path.realpath(script))
    if os.path.basename(folder) not in ("bin", "Scripts"):
        return False
    return folder in map(os.path.realpath, command_folders())
