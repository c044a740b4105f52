"""A private view made by Linux: a mount namespace, with overlayfs over the real folders.

Paths are what they are outside. Whatever this process and its children write lands in a scratch
folder, and nobody else sees it. Without privileges, a user namespace is entered first.
"""

import ctypes
import os
import re
import stat
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import Final

from agentdb.system.scratch import locked_folder
from agentdb.workspace.places import is_under

_NEW_MOUNTS: Final = 0x20000
_NEW_USER: Final = 0x10000000
_BIND: Final = 0x1000
_RECURSIVE: Final = 0x4000
_SLAVE: Final = 0x80000
_DETACH: Final = 2
_NO_FILES: Final = ("/proc", "/sys", "/dev", "/run")
_AS_A_PLACE: Final = getattr(os, "O_PATH", 0)


class Overlay:
    def __init__(self, real_root: int, is_privileged: bool) -> None:
        self._real_root = real_root
        # Only then can the system rename a folder that is not yet private.
        self.is_privileged = is_privileged
        self._covered: list[str] = []
        self._held = ExitStack()  # the scratch folder's lock, until the process ends

    def covers(self, path: str) -> bool:
        return any(is_under(path, folder) for folder in self._covered)

    def real(self, path: str) -> str:
        """A path by which this process still reaches the real file."""
        return f"/proc/self/fd/{self._real_root}{path}"

    def cover(self, root: str, folders: list[str], shared: list[str]) -> None:
        scratch = locked_folder(self._held)
        if not _takes_overlays(scratch, self.is_privileged):
            _mount("tmpfs", scratch, "tmpfs", 0, "mode=700")
        sockets = _sockets()
        shared = [*shared, *sockets, scratch]
        with ExitStack() as stack:
            # Once a folder is covered, its path no longer leads to the real one.
            real = {path: stack.enter_context(_Place(path)) for path in (*folders, *shared)}
            for number, folder in enumerate(folders):
                with suppress(OSError):
                    layers = f"{real[scratch]}/{number}"
                    _mount_overlay(real[folder], folder, layers, self.is_privileged)
                    self._covered.append(folder)
            try:
                if not self.covers(root):
                    raise OSError(f"overlayfs cannot cover {root}")
                for path in filter(self.covers, shared):
                    with suppress(OSError if path in sockets else FileNotFoundError):
                        _mount(real[path], path, None, _BIND | _RECURSIVE)
            except OSError:
                for folder in reversed(self._covered):
                    _library().umount2(os.fsencode(folder), _DETACH)
                raise


def enter(
    root: str, paths: Collection[str], wanted: Iterable[str], shared: Iterable[str]
) -> Overlay | None:
    """Give this process, which must have one thread, a private view. None where it cannot.

    `root` has to be covered and `paths` writable. `wanted` are other folders that may be written.
    `shared` are agentdb's own files and folders, which stay the real ones.
    """
    if sys.platform != "linux" or not os.path.isdir("/proc/self/fd"):
        return None
    here, real_root = os.getcwd(), os.open("/", _AS_A_PLACE)
    is_privileged = _library().unshare(_NEW_MOUNTS) == 0
    try:
        # First, as inside a user namespace every other owner looks like `nobody`.
        folders = _folders_to_cover([root, *wanted], is_privileged)
        if not is_privileged:
            _check_that_a_user_namespace_will_do(root, paths)
            _enter_user_namespace()
        _mount("none", "/", None, _RECURSIVE | _SLAVE)
        overlay = Overlay(real_root, is_privileged)
        overlay.cover(root, folders, list(shared))
        return overlay
    except OSError:
        os.close(real_root)
        return None
    finally:
        os.chdir(here)
        if not is_privileged and os.getuid() != 0:
            _drop_capabilities()


def _check_that_a_user_namespace_will_do(root: str, paths: Collection[str]) -> None:
    """A child tries, as there is no way back. Ubuntu lets one be entered, but not used."""
    inside = {os.path.dirname(path) for path in paths if is_under(path, root) and path != root}
    if not all(map(_is_ours, filter(os.path.exists, {root, *paths, *inside}))):
        raise OSError("a user namespace cannot copy the files of another user or group")
    child = os.fork()
    if child == 0:
        status = 1
        try:
            _enter_user_namespace()
            _mount("tmpfs", root, "tmpfs", 0)
            status = 0
        finally:
            os._exit(status)
    if os.waitpid(child, 0)[1] != 0:
        raise OSError("user namespaces are not allowed")


def _enter_user_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    _checked(_library().unshare(_NEW_USER | _NEW_MOUNTS))
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def _drop_capabilities() -> None:
    """A new namespace grants them all, and a read-only file would no longer be read-only."""
    header = (ctypes.c_uint32 * 2)(0x20080522, 0)
    _library().capset(header, (ctypes.c_uint32 * 6)())


def _is_ours(path: str) -> bool:
    status = os.stat(path)
    return (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())


def _folders_to_cover(wanted: list[str], is_privileged: bool) -> list[str]:
    """Outer ones first. Every folder at the top that can be written, and those that are wanted."""
    mounts = _mount_points()
    wanted = [folder for folder in wanted if os.path.isdir(folder)]
    folders = set(_split_at_mounts("/", mounts))
    for folder in sorted(wanted, key=len):
        outer = max((each for each in folders if is_under(folder, each)), key=len, default=None)
        if outer is None or not (is_privileged or _is_ours_down_to(outer, folder)):
            folders.update(_split_at_mounts(folder, mounts))
    return sorted(folders)


def _is_ours_down_to(outer: str, folder: str) -> bool:
    """A write copies the folders above it, which needs their owners to be in the namespace."""
    while folder != outer:
        if not _is_ours(folder):
            return False
        folder = os.path.dirname(folder)
    return True


def _split_at_mounts(folder: str, mounts: set[str]) -> Iterator[str]:
    """An overlay would hide what is mounted inside its folder. The parts beside that are taken."""
    if folder != "/" and not any(each != folder and is_under(each, folder) for each in mounts):
        if os.access(folder, os.W_OK):
            yield folder
        return
    with suppress(OSError):
        for entry in list(os.scandir(folder)):
            # Another file system may be remote and hang, so it is covered only if it is wanted.
            is_apart = entry.path in mounts or entry.path in _NO_FILES
            if not is_apart and entry.is_dir(follow_symlinks=False):
                yield from _split_at_mounts(entry.path, mounts)


def _mount_points() -> set[str]:
    with open("/proc/self/mountinfo", "rb") as table:
        escaped = [line.split()[4] for line in table]
    plain = (re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), e) for e in escaped)
    return set(map(os.fsdecode, plain))


def _sockets() -> set[str]:
    """A server's socket cannot be reached through an overlay, so each is put back in its place."""
    with suppress(OSError), open("/proc/net/unix", "rb") as table:
        rows = (line.rstrip(b"\n").split(None, 7) for line in table)
        named = {os.fsdecode(row[7]) for row in rows if row[7:] and row[7].startswith(b"/")}
        return set(map(os.path.realpath, named))
    return set()


def _takes_overlays(folder: str, is_privileged: bool) -> bool:
    """A container's own file system is an overlay, which cannot hold another's changes."""
    name = "trusted.overlay.opaque" if is_privileged else "user.overlay.opaque"
    trial = os.path.join(folder, "trial")
    try:
        os.makedirs(f"{trial}/lower")
        os.setxattr(trial, name, b"y")
        _mount_overlay(f"{trial}/lower", f"{trial}/lower", f"{trial}/layers", is_privileged)
    except OSError:
        return False
    return _library().umount2(os.fsencode(f"{trial}/lower"), _DETACH) == 0  # type: ignore[no-any-return]


def _mount_overlay(lower: str, target: str, layers: str, is_privileged: bool) -> None:
    upper, work, status = f"{layers}/upper", f"{layers}/work", os.stat(lower)
    os.makedirs(upper)
    os.makedirs(work)
    with suppress(OSError):  # the top of an overlay takes these from its upper layer
        os.chown(upper, status.st_uid, status.st_gid)
    os.chmod(upper, stat.S_IMODE(status.st_mode))
    os.utime(upper, ns=(status.st_atime_ns, status.st_mtime_ns))
    # By descriptor, since a comma or a colon in a path would end the option.
    with _Place(lower) as below, _Place(upper) as above, _Place(work) as beside:
        options = f"lowerdir={below},upperdir={above},workdir={beside},volatile,"
        options += "redirect_dir=on,metacopy=off" if is_privileged else "userxattr"
        _mount("overlay", target, "overlay", 0, options)


class _Place:
    """Holds on to what a path leads to now, and gives a path that goes on leading there."""

    def __init__(self, path: str) -> None:
        self._descriptor = -1
        with suppress(OSError):
            self._descriptor = os.open(path, _AS_A_PLACE)

    def __enter__(self) -> str:
        return f"/proc/self/fd/{self._descriptor}"

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):
            os.close(self._descriptor)


def _mount(source: str, target: str, kind: str | None, flags: int, options: str = "") -> None:
    words = (os.fsencode(source), os.fsencode(target), kind and kind.encode())
    _checked(_library().mount(*words, ctypes.c_ulong(flags), options.encode() or None))


def _library() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
