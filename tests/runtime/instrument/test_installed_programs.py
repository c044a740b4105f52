"""A program that is installed is an agent too: its clock and chance are taped."""

import sys
import textwrap

import pytest

from agentdb.runtime.instrument.program import _imported_by

SESSION = """
    import random, time, uuid
    from dataclasses import dataclass, field
    from datetime import datetime

    @dataclass
    class Session:
        id: str = field(default_factory=lambda: uuid.uuid4().hex[:6])
        began: datetime = field(default_factory=datetime.now)

    def describe():
        session, start = Session(), time.perf_counter()
        name = "".join(random.choice("abcdefgh") for _ in range(12))
        return f"{name} {session.id} {session.began.microsecond} {time.perf_counter() - start}"
"""
MAIN = """
    import agentdb
    from helper.session import describe

    @agentdb.tool
    def tell(text):
        return text

    print(tell(describe()))
    print(tell(describe()))
"""
# As beartype does, it takes over every import. It rewrites only what has the word OWN.
LOADER = """
    import sys
    from importlib.machinery import FileFinder, SourceFileLoader
    from importlib._bootstrap_external import _get_supported_file_loaders

    class Loader(SourceFileLoader):
        def source_to_code(self, data, path, *args, **options):
            return super().source_to_code(data.replace(b"OWN", b"rewritten"), path)

    loaders = [(Loader, [".py"]), *_get_supported_file_loaders()]
    sys.path_hooks.insert(0, FileFinder.path_hook(*loaders))
    sys.path_importer_cache.clear()
"""


@pytest.fixture
def install(project):
    def write(name, source):
        return project.write(f"../site-packages/{name}", source)

    project.env["PYTHONPATH"] = str(write("helper/__init__.py", "").parent.parent.resolve())
    project.env["PYTHONDONTWRITEBYTECODE"] = ""
    write("helper/session.py", SESSION)
    write("helper/__main__.py", MAIN)
    write("hooking.py", LOADER)
    return write


@pytest.mark.parametrize("start", ["", "import hooking"], ids=["plain", "under another loader"])
def test_its_names_ids_and_durations_are_served(project, install, start):
    install("helper/__init__.py", start)
    first, second = project.agentdb("run", "--name", "r", "-m", "helper").stdout.splitlines()
    assert project.agentdb("replay", "r").stdout.splitlines() == [first, second]
    forked = project.agentdb("fork", "r", "--at", 1).stdout.splitlines()
    assert forked[0] == first
    assert forked[1].split()[0] != second.split()[0]
    assert project.rows("SELECT file FROM events WHERE kind IN ('source', 'lines')") == []


def test_the_cache_follows_the_source_and_is_not_pythons(project, install):
    file = install("helper/session.py", SESSION)
    project.agentdb("run", "-m", "helper")
    assert len(project.python("-m", "helper").stdout.splitlines()) == 2
    install("helper/session.py", SESSION.replace('f"{name}', 'f"new {name}'))
    assert project.agentdb("run", "-m", "helper").stdout.startswith("new ")

    folder = file.parent if sys.pycache_prefix is None else file.parents[-1] / sys.pycache_prefix
    for cache in folder.rglob("session.*agentdb*.pyc"):
        cache.write_bytes(cache.read_bytes()[:100])
    recorded = project.agentdb("run", "-m", "helper").stdout
    assert project.agentdb("replay").stdout == recorded


def test_a_projects_file_is_instrumented_under_another_loader(project, install):
    project.write("drawing.py", "import random\nprint(random.random())")
    project.write("agent.py", "import hooking, drawing")
    recorded = project.agentdb("run", "agent.py").stdout
    assert project.agentdb("replay").stdout == recorded
    assert ("drawing.py",) in project.rows("SELECT file FROM events WHERE kind = 'source'")


def test_another_loaders_rewriting_is_kept(project, install):
    source = "import time\ntime.time()\nprint('OWN')"
    project.write("mine.py", source)
    install("helper/session.py", source)
    install("helper/__main__.py", "import hooking, mine, helper.session")
    assert project.agentdb("run", "-m", "helper").stdout == "rewritten\nrewritten\n"


def test_a_commands_package_is_read_from_its_script():
    script = """
        import sys
        from helper.cli import main
        if __name__ == "__main__":
            sys.exit(main())
    """
    assert _imported_by(textwrap.dedent(script).encode()) == ["sys", "helper.cli"]
