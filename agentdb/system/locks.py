"""Locks that outlast a run, and which a forked child may therefore come to take."""

import os
import threading


def process_lock() -> "threading.RLock":
    """A child starts with it free: the thread that held it in the parent is not there."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock
