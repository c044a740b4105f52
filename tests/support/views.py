"""The ways in which a replay's files are made private, and what a folder holds."""

import os
import shutil
import stat
import subprocess
from functools import cache

from support.project import AGENTDB, Project

# A user with no privileges, even if the tests run as root.
_AS_A_USER = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
_WITHOUT_NAMESPACES = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
VIEWS = {
    "overlay": ([], {}),
    "unprivileged": (_AS_A_USER, {}),
    "journal": ([], {"AGENTDB_VIEW": "journal"}),
    # As on macOS, with no inotify either.
    "portable": ([], {"AGENTDB_VIEW": "journal", "AGENTDB_NO_INOTIFY": "1"}),
    # As in Docker: nobody asks for the journal, and the system refuses a namespace.
    "confined": (
        [
            *("unshare", "--user", "--map-root-user", "sh", "-c", _WITHOUT_NAMESPACES, "sh"),
            *("setpriv", "--bounding-set=-all", "--inh-caps=-all"),
        ],
        {},
    ),
}


@cache
def has_namespaces():
    command = [
        "unshare",
        "--user",
        "--map-root-user",
        "--mount",
        "mount",
        "-t",
        "tmpfs",
        "x",
        "/tmp",
    ]
    return (
        bool(shutil.which("unshare"))
        and not subprocess.run(command, capture_output=True).returncode
    )


class ProjectWithView(Project):
    """Its commands get one kind of view, and a home folder of their own."""

    def __init__(self, path, view):
        super().__init__(path)
        self.view = view
        self.home = path.parent / "home"
        self.home.mkdir()
        self.prefix, variables = VIEWS[view]
        self.env |= variables | {"HOME": str(self.home), "GIT_CONFIG_NOSYSTEM": "1"}
        self.env |= {"XDG_STATE_HOME": "", "XDG_CACHE_HOME": ""}
        (self.home / ".gitconfig").write_text("[user]\nname = A\nemail = a@example.org\n")

    @property
    def is_journaled(self):
        return self.view in ("journal", "portable", "confined")

    def start(self, *command, **options):
        prefix = self.prefix if command[0] == AGENTDB else []
        return super().start(*prefix, *command, **options)

    def contents(self):
        return contents_of(self.path)


def contents_of(folder):
    """Each path's kind, mode and bytes, but for agentdb's own files and bytecode."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [
            name for name in folders if name not in (".agentdb", "__pycache__", "agentdb")
        ]
        for path in (os.path.join(parent, name) for name in (*folders, *files)):
            mode, held = os.lstat(path).st_mode, None
            if stat.S_ISLNK(mode):
                held = os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    held = file.read()
            found[os.path.relpath(path, folder)] = (stat.filemode(mode), held)
    return found
