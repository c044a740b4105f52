"""Recording, replaying and forking someone else's program, and checking what that leaves alone."""

from importlib.util import find_spec

import pytest


def _is_installed(name):
    try:
        return find_spec(name) is not None
    except ModuleNotFoundError:  # its parent is missing
        return False


def needs(*packages):
    """A mark that skips without them. It imports nothing, as some take many seconds."""
    missing = [name for name in packages if not _is_installed(name)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


class Trial:
    def __init__(self, project, home, model):
        self.project, self.home, self.model = project, home, model

    def files(self):
        """The bytes of every file in the project and the home, but for agentdb's and Python's."""
        found = (file for folder in (self.project.path, self.home) for file in folder.rglob("*"))
        return {
            file: file.read_bytes()
            for file in found
            if file.is_file() and not {".agentdb", "__pycache__"}.intersection(file.parts)
        }

    def record(self, *command, model_calls, **options):
        """Record the run `r`, and check that it replays with no model call and no file changed."""
        done = self.project.agentdb("run", "--name", "r", *command, **options)
        assert len(self.model.requests) == model_calls
        before = self.files()
        self.project.agentdb("replay", "r")
        assert len(self.model.requests) == model_calls
        assert self.files() == before
        return done

    def steps(self, kind, name="*"):
        """The numbers of the run's steps of that kind and name."""
        query = "SELECT step FROM steps WHERE run_id = ? AND kind = ? AND name GLOB ? ORDER BY 1"
        return [step for (step,) in self.project.rows(query, self.project.run_id("r"), kind, name)]

    def fork(self, at, *edits, model_calls):
        """Fork the run, and check that the user's files stay as they are."""
        before, calls = self.files(), len(self.model.requests)
        done = self.project.agentdb("fork", "r", "--at", at, *edits)
        assert len(self.model.requests) - calls == model_calls
        after = self.files()
        # What a fork appends to a log also reaches the real one.
        logs = [file for file in before if file.suffix == ".log" and file in after]
        assert all(after.pop(log).startswith(before.pop(log)) for log in logs)
        assert after == before
        return done
