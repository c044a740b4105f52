"""One interface for debugging a live process and a recorded run. Every front end uses it."""

from agentdb.debug.session.link import Ended, list_programs
from agentdb.debug.session.session import Session

__all__ = ["Ended", "Session", "list_programs"]
