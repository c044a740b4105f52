"""The real command without the cost of a process. Beware that `run` replaces its process."""

import pytest

from agentdb.cli.main import agentdb


def in_process(*args):
    """The exit code."""
    with pytest.raises(SystemExit) as end:
        agentdb([str(arg) for arg in args], prog_name="agentdb")
    return end.value.code
