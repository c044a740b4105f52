"""A time that a library writes into a step's input is no divergence. Any other change is."""

import time
from datetime import UTC, datetime, timedelta, timezone
from email.utils import format_datetime
from types import SimpleNamespace

import pytest

from agentdb.core.events import Event
from agentdb.core.records.runs import RunStarted
from agentdb.runtime.tape.library_times import LibraryTimes

THEN = datetime(2029, 12, 31, 9, 58, 7, 250000, UTC)
NOW = datetime(2031, 3, 9, 15, 4, 41, 125000, UTC)
FORMATS = [
    *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%Y%m%d", "%Y%m%dT%H%M%S"),
    *("%A, %B %d, %Y", "%d %b %Y", "%B %Y", "%A", "%Y", "%I:%M %p", "%H:%M:%S %Z", "%c"),
    *("%Y-%m-%d_%H-%M-%S", "%Y年%m月%d日 %H時%M分", "%a %d-%b-%Y at %I%p", "%Y-%m-%dT%H:%M:%S%z"),
]
WRITERS = [
    *(lambda moment, form=form: moment.strftime(form) for form in FORMATS),
    *(str, datetime.isoformat, format_datetime, datetime.timestamp),
    lambda moment: int(moment.timestamp() * 1000),
    lambda moment: moment.astimezone(timezone(timedelta(hours=-11))).isoformat(),
    lambda moment: f"{moment.astimezone(timezone(timedelta(hours=13.75))):%A %-d %B %H:%M}",
]


@pytest.fixture
def is_explained(monkeypatch):
    """Compare two texts of a run that was recorded at THEN and is replayed at NOW."""
    then, now = THEN.timestamp(), NOW.timestamp()
    recording = SimpleNamespace(started=RunStarted(at=then - 1, program={"argv": []}))
    step = SimpleNamespace(start=Event("step.started", then + 1), end=None)

    def compare(recorded, today):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: now + 1)
            patch.setattr(time, "localtime", time.gmtime)
            return LibraryTimes(recording, now - 1).mend(step, recorded, today, {}) == recorded

    return compare


@pytest.mark.parametrize("write", WRITERS)
def test_a_reading_in_any_format_is_explained(is_explained, write):
    text = "Order 7 of 2020-01-02 is due at 10:30. It is now {}. Help."
    assert is_explained(text.format(write(THEN)), text.format(write(NOW)))
    other = timedelta(days=402, hours=1, minutes=7)
    assert not is_explained(text.format(write(THEN)), text.format(write(NOW + other)))
    assert not is_explained(text.format(write(THEN - other)), text.format(write(NOW)))
    changed = text.replace("7", "8").format(write(NOW))
    assert not is_explained(text.format(write(THEN)), changed)


@pytest.mark.parametrize(
    ("recorded", "today"),
    [
        ("Refund 31 dollars", "Refund 9 dollars"),
        ("Today is 2029-12-31", "Today is 09/03/2031"),
        ("Today is 2029-12-31", "Today is 2031-03-10"),
        ("At 09:58", "At 16:04"),
        ("Due 2020-01-02, now 2029-12-31", "Due 2020-01-03, now 2031-03-09"),
        ("Now 2029-12-31", "Now 2031-03-09 15:04"),
    ],
)
def test_what_is_no_reading_is_a_difference(is_explained, recorded, today):
    assert not is_explained(recorded, today)


def test_a_replay_and_a_fork_pass_a_librarys_time_and_id(project, tmp_path):
    library = project.write(
        "../site-packages/framework.py",
        """
        import datetime, uuid
        def prompt(text):
            return f"{text} Session {uuid.uuid4()}. The time is {datetime.datetime.now()}."
        """,
    )
    project.env["PYTHONPATH"] = str(library.parent.resolve())
    agent = """
        import agentdb, framework
        ask = agentdb.tool(lambda text: len(text))
        ask(framework.prompt("Be kind."))
        ask(framework.prompt("Go on."))
    """
    project.write("agent.py", agent)
    project.agentdb("run", "--name", "r", "agent.py")
    project.agentdb("replay", env={"TZ": "EAST-9"})
    project.agentdb("fork", "--at", 2, "--name", "f")
    project.agentdb("replay", "f")
    project.write("agent.py", agent.replace("kind", "rude"))
    assert "Diverged at step 1" in project.agentdb("replay", "r", code=1).stderr


def test_a_date_that_was_changed_in_the_code_diverges(project):
    agent = "import agentdb\nagentdb.tool(lambda text: 1)('Due at {}')"
    # Each is what a clock shows during its run, give or take the time before it began.
    project.write("agent.py", agent.format(f"{datetime.now():%H:%M:%S}.1"))
    project.agentdb("run", "agent.py")
    project.write("agent.py", agent.format(f"{datetime.now():%H:%M:%S}.2"))
    assert "Diverged" in project.agentdb("replay", code=1).stderr
