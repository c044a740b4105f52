"""What holds for every kind of private view."""

import os
import socket
import sqlite3
import tempfile
import threading
from contextlib import closing

from support.file_agents import assert_repeats, record, record_commands
from support.views import contents_of


def rows(path, sql):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(sql).fetchall()


def make_shop(project, mode="WAL"):
    with closing(sqlite3.connect(project.path / "shop.db")) as db:
        db.executescript(f"PRAGMA journal_mode = {mode}; CREATE TABLE sold (n)")


def test_a_subprocess_finds_contents_modes_links_and_folders_as_they_were(viewed):
    viewed.write("n.txt", "0\n")
    viewed.write("old/deep/a.txt", "a\n")
    look = "find . -path ./.agentdb -prune -o -path ./.git -prune -o -printf '%p %M %l\\n' | sort"
    said = record_commands(
        viewed,
        "echo 1 >> n.txt; chmod 700 n.txt; ln -s n.txt link; mkdir -p empty/inner",
        "mv old new; rm link; mkdir link; echo x > link/x",
        f"{look}; cat n.txt new/deep/a.txt; rm -r new empty link; echo 2 > n.txt",
    )
    assert "./new/deep/a.txt" in said
    assert_repeats(viewed, said, 1, 3, 5, 6)


def test_a_repository_is_as_it_was(viewed):
    viewed.write("src/a.txt", "a\n")
    viewed.execute("sh", "-c", "git init -q && git add src && git commit -qm first")
    said = record_commands(
        viewed,
        "echo b >> src/a.txt && git commit -qam second",
        "git mv src lib && git commit -qm third",
        "git log --format=%s; git status --short -uno; git fsck 2>&1; git reset -q --hard HEAD~2",
    )
    assert said.split() == ["third", "second", "first"]
    assert_repeats(viewed, said, 1, 3, 5)


def test_python_moves_folders_and_replaces_files_from_the_temporary_folder(viewed):
    viewed.write("data/a.txt", "a")
    viewed.write("kept/b.txt", "b")
    said = record(
        viewed,
        """
        import os, tempfile
        pause()
        os.rename("data", "moved")
        os.rename("kept", "away"), os.rename("away", "kept")
        with tempfile.NamedTemporaryFile("w", delete=False) as draft:
            draft.write("new")
        os.replace(draft.name, "state.txt")
        print(bash("cat moved/a.txt kept/b.txt state.txt; ls -d data"))
        """,
    )
    assert said.startswith("abnew")
    assert_repeats(viewed, said, 1, 2)


def test_what_the_run_did_not_change_is_as_it_is_today(viewed):
    viewed.write("policy.txt", "old\n")
    record_commands(viewed, "echo 1 > n.txt", "cat n.txt policy.txt; echo 2 > n.txt")
    viewed.write("policy.txt", "new\n")
    viewed.write("n.txt", "mine\n")
    assert viewed.agentdb("fork", "it", "--at", 3).stdout.split() == ["1", "new"]
    assert viewed.lines("n.txt") == ["mine"]


def test_memory_a_report_and_a_new_folder_need_no_flag(viewed):
    viewed.write("memory.txt", "0")
    source = """
        import os, pathlib
        visits = int(pathlib.Path("memory.txt").read_text()) + 1
        pathlib.Path("memory.txt").write_text(str(visits))
        if visits == 1:
            os.mkdir("reports")
        pause()
        pathlib.Path(f"reports/{visits}.md").write_text("done")
        print(visits, os.listdir("reports"))
    """
    said = record(viewed, source)
    record(viewed, source, "later")
    assert_repeats(viewed, said, 1)


def test_the_home_and_temporary_folders_are_rewound_and_private(viewed, tmp_path):
    scratch = tmp_path / "elsewhere.txt"
    said = record(
        viewed,
        f"""
        import pathlib, tempfile
        count = pathlib.Path.home() / ".cache" / "shop" / "count"
        count.parent.mkdir(parents=True, exist_ok=True)
        count.write_text(count.read_text() + "x" if count.exists() else "x")
        with tempfile.TemporaryDirectory() as folder:
            bash(f"cd {{folder}} && echo made > made.txt; echo 1 >> {scratch}")
            print(count.read_text(), pathlib.Path(folder, "made.txt").read_text())
            print(bash(f"cat {{folder}}/made.txt {scratch}; echo 2 >> {scratch}"))
        """,
    )
    home = contents_of(viewed.home / ".cache")
    assert_repeats(viewed, said, 1, 3)
    assert contents_of(viewed.home / ".cache") == home
    assert scratch.read_text() == "1\n2\n"


def test_a_script_that_writes_in_the_home_folder_is_covered(viewed):
    viewed.write("count.sh", "cd; mkdir -p .config/app; echo x | tee -a .config/app/n .cache/n")
    said = record_commands(
        viewed,
        "sh count.sh; git config --global a.b 1",
        "sh count.sh; git config a.b; cd; find .config .cache/n -type f | xargs wc -l",
        "git config --global a.b 2",
    )
    before = contents_of(viewed.home / ".config"), (viewed.home / ".gitconfig").read_text()
    assert_repeats(viewed, said, 1, 3)
    assert (
        contents_of(viewed.home / ".config"),
        (viewed.home / ".gitconfig").read_text(),
    ) == before


def test_a_subprocess_in_another_folder_is_covered(viewed, tmp_path):
    (other := tmp_path / "other").mkdir()
    (other / "n").write_text("0\n")
    said = record(
        viewed,
        f"""
        for command in ("echo 1 >> n", "cat n; echo 2 >> n"):
            done = subprocess.run(command, shell=True, cwd={str(other)!r}, capture_output=True)
        print(done.stdout)
        """,
    )
    assert_repeats(viewed, said, 1, 2)
    assert (other / "n").read_text() == "0\n1\n2\n"


def test_compiled_code_is_seen_without_notice(viewed):
    viewed.write("n.txt", "0")
    said = record(
        viewed,
        """
        import ctypes
        libc = ctypes.CDLL(None)

        @agentdb.tool
        def write(text):
            descriptor = libc.open(b"n.txt", 1)
            libc.write(descriptor, text.encode(), 1), libc.close(descriptor)

        for text in "123":
            print(open("n.txt").read())
            write(text)
        """,
    )
    assert said.split() == ["0", "1", "2"]
    assert_repeats(viewed, said, 2, 3)


def test_writes_to_an_environment_stay_private(viewed):
    viewed.write("env/pyvenv.cfg", "")
    viewed.write("node_modules/left/index.js", "1")
    record_commands(viewed, "true")
    before = viewed.contents()
    command = '{"command": "echo 2 > node_modules/left/index.js; touch env/new; cat */left/*"}'
    assert viewed.agentdb("fork", "it", "--at", 1, "--args", command).stdout == "2\n"
    assert viewed.contents() == before


def test_an_open_database_follows_the_steps(viewed):
    make_shop(viewed)
    said = record(
        viewed,
        """
        import sqlite3
        db = sqlite3.connect("shop.db")

        @agentdb.tool
        def sell(n):
            with db:
                db.execute("INSERT INTO sold VALUES (?)", (n,))

        for n in (1, 2, 3):
            sell(n)
            with db:
                db.execute("INSERT INTO sold VALUES (?)", (-n,))
            print(db.execute("SELECT * FROM sold").fetchall())
        """,
    )
    assert_repeats(viewed, said, 1, 2, 3)
    assert len(rows(viewed.path / "shop.db", "SELECT * FROM sold")) == 6


def test_a_tool_inside_a_transaction_or_a_query_runs_again(viewed):
    make_shop(viewed, "DELETE")
    said = record(
        viewed,
        """
        import sqlite3
        db = sqlite3.connect("shop.db")

        @agentdb.tool
        def sell(n, commit):
            db.execute("INSERT INTO sold VALUES (?)", (n,))
            if commit:
                db.commit()

        sell(1, False), sell(2, False), sell(3, False), db.commit()
        for (n,) in db.execute("SELECT n FROM sold WHERE n < 10"):
            sell(n * 10, True)
        pause()
        print(db.execute("SELECT * FROM sold").fetchall())
        """,
    )
    assert_repeats(viewed, said, 2, 5, 7)


def test_an_open_log_has_the_lines_of_served_tools_in_their_places(viewed):
    said = record(
        viewed,
        """
        log = open("run.log", "w")

        @agentdb.tool
        def work(n):
            log.write(f"tool {n}\\n")

        for n in range(3):
            log.write(f"before {n}\\n")
            work(n)
        log.close()
        print(open("run.log").read())
        """,
    )
    assert said.split()[:4] == ["before", "0", "tool", "0"]
    assert_repeats(viewed, said, 2)


def test_an_attached_database_is_covered_however_it_is_named(viewed):
    make_shop(viewed, "DELETE")
    source = """
        import sqlite3
        db = sqlite3.connect(":memory:", isolation_level=None)
        db.execute("ATTACH ? AS shop", ["shop.db"])

        @agentdb.tool
        def sell(n):
            db.execute("INSERT INTO shop.sold VALUES (?)", (n,))

        sell(1), sell(2)
        print(db.execute("SELECT * FROM shop.sold").fetchall())
    """
    assert_repeats(viewed, record(viewed, source), 2)


def test_a_tool_that_writes_through_an_open_archive_or_shelf_runs_again(viewed):
    source = """
        import gzip, shelve, zipfile

        @agentdb.tool
        def pack(n):
            packed.write(f"{n}\\n")

        @agentdb.tool
        def add(n):
            archive.writestr(str(n), "x")

        @agentdb.tool
        def keep(n):
            shelf[str(n)] = n

        with gzip.open("a.gz", "wt") as packed, zipfile.ZipFile("a.zip", "w") as archive:
            with shelve.open("shelf") as shelf:
                for n in (1, 2):
                    pack(n), add(n), keep(n)
        print(gzip.open("a.gz").read(), zipfile.ZipFile("a.zip").namelist())
        print(sorted(shelve.open("shelf", "r").items()))
    """
    assert_repeats(viewed, record(viewed, source), 4)


def test_parallel_tools_change_a_file_in_the_order_in_which_they_wrote(viewed):
    source = """
        import asyncio, pathlib
        file = pathlib.Path("n.txt")

        @agentdb.tool
        async def add(n):
            for _ in range(n):
                await asyncio.sleep(0)
            file.write_text((file.read_text() if n else "") + str(n))
            for _ in range(20 - 5 * n):
                await asyncio.sleep(0)

        async def main():
            await asyncio.gather(*map(add, range(3)))

        asyncio.run(main())
        print(bash("cat n.txt"))
    """
    assert record(viewed, source) == "012\n"
    assert_repeats(viewed, "012\n", 4)


def test_hard_links_pipes_and_paths_relative_to_a_descriptor_are_covered(viewed):
    viewed.write("lib/real", "old")
    source = """
        import os

        @agentdb.tool
        def work():
            open("lib/real", "w").write("new"), os.link("lib/real", "twin"), os.mkfifo("pipe")
            folder = os.open("lib", os.O_RDONLY)
            os.close(os.open("z", os.O_CREAT | os.O_EXCL | os.O_WRONLY, dir_fd=folder))

        print(open("lib/real").read(), os.listdir("lib"))
        work()
    """
    assert_repeats(viewed, record(viewed, source), 1)
    assert (viewed.path / "twin").samefile(viewed.path / "lib/real")


def test_every_secret_of_a_settings_file_is_left_out_and_put_back(viewed):
    secrets = {
        "SMTP_PASS": "Zebra8unicorn9",
        "DB_PWD": "pw1234",
        "ALERT_WEBHOOK": "https://h/Llama5",
    }
    lines = [f"{name}={value}" for name, value in secrets.items()]
    viewed.write(".env", "\r\n".join([*lines, 'export JWT_SECRET="correct horse" # old', ""]))
    said = record_commands(viewed, "cp .env copy.txt; echo A=1 >> .env", "cksum .env copy.txt")
    assert_repeats(viewed, said, 1, 3)
    stored = b"".join(
        path.read_bytes() for path in viewed.db.parent.glob("agent.db*") if path.is_file()
    )
    assert not [value for value in (*secrets.values(), "correct horse") if value.encode() in stored]


LEDGER = """
    import logging
    logging.basicConfig(filename="audit.log", format="%(message)s")

    @agentdb.tool
    def pay(n):
        print("paid", n, file=open("ledger.txt", "a"))

    for n in (1, 2, 3):
        logging.warning("paying %s", n)
        pay(n)
"""


def test_only_the_live_part_of_a_fork_appends_to_a_real_log(viewed):
    record(viewed, LEDGER)
    viewed.agentdb("replay", "it", "--rerun", "pay")
    assert len(viewed.lines("ledger.txt")) == len(viewed.lines("audit.log")) == 3
    viewed.agentdb("fork", "it", "--at", 2, "--args", '{"n": 9}', "--name", "other")
    assert viewed.lines("ledger.txt")[3:] == ["paid 9", "paid 3"]
    assert viewed.lines("audit.log")[3:] == ["paying 3"]
    viewed.agentdb("fork", "other", "--at", 3)
    assert viewed.lines("ledger.txt")[5:] == ["paid 3"]


def test_a_write_that_another_thread_overtakes_is_not_lost(viewed):
    source = """
        import threading
        announced, overtaken = threading.Event(), threading.Event()

        def hold_back(event, args):
            if event == "open" and args[:2] == ("ledger", "a") and not announced.is_set():
                announced.set()
                overtaken.wait()

        @agentdb.tool
        def pay(whom):
            with open("ledger", "a") as ledger:
                print(whom, file=ledger)

        pause()
        sys.addaudithook(hold_back)
        slow = threading.Thread(target=pay, args=["slow"])
        slow.start()
        announced.wait()
        pay("quick")
        overtaken.set()
        slow.join()
    """
    record(viewed, source)
    viewed.agentdb("fork", "it", "--at", 1)
    assert viewed.lines("ledger") == ["quick", "slow"] * 2


def test_a_live_line_is_not_lost_among_served_ones(viewed):
    """The hook stands for a thread that appends just as agentdb does so for a served step."""
    source = """
        import os, threading, time
        is_live = []

        def append_too(event, args):
            if event == "open" and args[1] is None and str(args[0]).endswith("ledger"):
                if args[2] & os.O_WRONLY and is_live and is_live.pop():
                    with open("ledger", "a") as ledger:
                        print("live", file=ledger)

        @agentdb.tool
        def first():
            time.sleep(0.5)
            with open("ledger", "a") as ledger:
                print("served", file=ledger)

        sys.addaudithook(append_too)
        is_live.append("FORK" in os.environ)
        later = threading.Timer(0.1, pause)
        later.start()
        first()
        later.join()
    """
    record(viewed, source)
    viewed.agentdb("fork", "it", "--at", 2, env={"FORK": "1"})
    assert viewed.lines("ledger") == ["served", "live"]


def test_a_new_file_is_a_log_only_if_it_still_is_one_at_the_end(viewed):
    source = """
        import os
        pause()
        for name in ("kept", "removed"):
            print("line", file=open(f"{name}-{os.environ.get('N')}.log", "a"))
        pause()
        os.remove(f"removed-{os.environ.get('N')}.log")
    """
    record(viewed, source)
    viewed.agentdb("fork", "it", "--at", 1, env={"N": "2"})
    assert sorted(path.name for path in viewed.path.glob("*-2.log")) == ["kept-2.log"]


def test_a_file_that_is_also_read_is_no_log(viewed):
    viewed.write("memory.txt", "")
    said = record(
        viewed, LEDGER.replace("ledger", "memory") + "    print(open('memory.txt').read())"
    )
    viewed.agentdb("replay", "it")
    assert viewed.agentdb("fork", "it", "--at", 2).stdout == said
    assert len(viewed.lines("memory.txt")) == 3


def test_a_fork_of_a_fork_begins_where_the_first_run_did(viewed):
    viewed.write("a.txt", "a\n")
    record_commands(viewed, "echo 1 > n.txt", "rm a.txt", "cat n.txt a.txt")
    edit = ("--args", '{"command": "echo 2 >> n.txt"}')
    said = viewed.agentdb("fork", "it", "--at", 3, *edit, "--name", "other").stdout
    assert said.split() == ["1", "2", "a"]
    viewed.agentdb("prune", "it", "--yes")
    assert_repeats(viewed, said, 3, 5, run="other")


def test_a_secret_is_put_back_and_never_stored(viewed):
    key = "sk-proj-" + "q7Lm" * 12
    viewed.write(".env", f"SHOP_API_KEY={key}\n")
    viewed.execute("git", "init", "-q")
    said = record_commands(
        viewed,
        "echo A=1 >> .env; git add .env",
        "git show :.env | cksum; cksum < .env; echo >> .env",
    )
    assert_repeats(viewed, said, 1, 3)
    shown = viewed.agentdb("files", "it", "--diff").stdout
    assert "+A=1" in shown
    for format in ("jsonl", "html"):
        shown += viewed.agentdb("export", "it", "--to", format).stdout
    assert key not in shown
    kept = [*(viewed.path / ".agentdb").rglob("*"), *viewed.home.rglob("*")]
    assert not [path for path in kept if path.is_file() and key.encode() in path.read_bytes()]


def test_a_servers_socket_can_still_be_reached(viewed):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(path := os.path.join(folder, "s"))
        server.listen()

        def answer():
            for _ in range(2):
                with server.accept()[0] as connection:
                    connection.send(b"hello")

        threading.Thread(target=answer, daemon=True).start()
        source = f"""
            import socket

            @agentdb.tool
            def ask():
                with socket.socket(socket.AF_UNIX) as link:
                    link.connect({path!r})
                    return link.recv(5).decode()

            print(ask())
        """
        record(viewed, source)
        assert viewed.agentdb("fork", "it", "--at", 1).stdout == "hello\n"


def test_eval_sees_the_files_of_its_moment(viewed):
    record_commands(viewed, "echo 1 > n.txt", "echo 2 > n.txt")
    assert viewed.json("eval", "it", "--at", 3, "open('n.txt').read()") == {"value": "1\n"}
    assert viewed.lines("n.txt") == ["2"]


def test_a_store_inside_the_project_under_another_name_gets_the_fork(viewed):
    viewed.env["AGENTDB_DB"] = str(viewed.path / "traces.db")
    said = record_commands(viewed, "echo 1 > n.txt", "cat n.txt; rm n.txt")
    assert viewed.agentdb("fork", "it", "--at", 3).stdout == said
    assert [each["path"] for each in viewed.json("files")] == ["n.txt", "n.txt"]
    assert len(viewed.json("ls")) == 2
