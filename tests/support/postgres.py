"""A real PostgreSQL server on loopback, in a folder of its own."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from glob import glob
from pathlib import Path

PASSWORD = "hunter2-of-me"
# Read now, as the tests run without any AGENTDB_ variable.
_GIVEN = os.environ.get("AGENTDB_TEST_POSTGRES")


def find_programs():
    """The folder with `initdb`, if there is one."""
    folders = [_GIVEN, f"{_GIVEN}/bin"] if _GIVEN else []
    folders += [*os.get_exec_path(), *sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    initdb = shutil.which("initdb", path=os.pathsep.join(folders))
    return initdb and Path(initdb).resolve().parent


@contextmanager
def running_postgres(programs, *, durable=False):
    """Gives the URL of its `postgres` database."""
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
        probe.close()
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def run(program, *options):
            command = [programs / program, *options, "-D", "data"]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        login = ["-A", "password", "-U", "me", "--pwfile", "password"]
        run("initdb", "--no-sync", "-E", "UTF8", "--no-locale", *login)
        options = f"-h 127.0.0.1 -p {port} -k '' {'' if durable else '-F'}"
        run("pg_ctl", "start", "-l", "log", "-o", options)
        try:
            yield f"postgresql://me:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def new_database(url):
    """The URL of an empty database on the same server."""
    import psycopg

    name = f"team_{os.urandom(4).hex()}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{url.rpartition('/')[0]}/{name}"
