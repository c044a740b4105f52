import os

from agentdb.core.events import RUN_STARTED, Event
from agentdb.store.liveness import Lease
from agentdb.store.runs import list_runs
from agentdb.store.store import Store
from support.project import AGENTDB


def newest(path):
    with Store.open(path) as store:
        return list_runs(store)[0]


def test_a_killed_run_is_crashed_with_its_finished_steps_and_a_live_one_is_not(project):
    source = """
        import os, agentdb

        @agentdb.tool
        def work(n):
            if n == 3:
                print("waiting", flush=True)
                input()
            return n

        for n in range(4):
            work(n)
    """
    project.write("agent.py", source)
    with project.start(AGENTDB, "run", "agent.py") as process:
        try:
            assert process.stdout.readline() == "waiting\n"
            assert [newest(project.db).status for _ in range(3)] == ["running"] * 3
        finally:
            process.kill()
            process.wait()
    assert [newest(project.db).status for _ in range(2)] == ["crashed"] * 2
    assert project.rows("SELECT result FROM tool_calls") == [("0",), ("1",), ("2",), (None,)]
    assert project.rows("SELECT count(*) FROM events WHERE kind = 'run.ended'") == [(1,)]


def test_a_run_is_alive_through_a_link_and_in_its_own_process(store, tmp_path):
    (link := tmp_path / "link.db").symlink_to(store.path)
    lease = Lease(store.path, "a1")
    store.append("a1", [Event(RUN_STARTED, 1.0)])
    assert newest(link).status == "running"
    lease.flag_loss()
    lease.abandon()
    assert (newest(link).status, newest(link).incomplete) == ("incomplete", True)


def test_a_run_id_is_never_taken_for_a_path(store, tmp_path):
    (file := tmp_path / "notes").touch()
    store.append(str(file), [Event(RUN_STARTED, 1.0)])
    assert newest(store.path).status == "crashed"
    assert file.exists()


def test_letting_go_twice_closes_none_of_the_programs_files(store):
    lease = Lease(store.path, "a1")
    lease.abandon()
    with open(os.devnull) as file:
        lease.release()
        assert file.read() == ""
