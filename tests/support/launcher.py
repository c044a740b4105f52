"""Starts any `agentdb` command by forking a process that has done its imports.

A command then costs a few hundredths of a second, and all of that time is its own work.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile

_SERVER = """
import atexit, gc, importlib, json, os, pkgutil, signal, socket, sys, tomllib
import agentdb.sql.duckdb_engine, agentdb.runtime.start.api, agentdb.runtime.start.main
import agentdb.cli.main, agentdb.store.migrate, sqlalchemy.dialects.sqlite
for name in ("importing", "prune", "run", "runs", "secrets", "show", "sql", "verify"):
    importlib.import_module(f"agentdb.cli.{name}")
for package in ("formats.readers", "runtime.tools", "runtime.hooks.processes"):
    for found in pkgutil.iter_modules(importlib.import_module(f"agentdb.{package}").__path__):
        importlib.import_module(f"agentdb.{package}.{found.name}")
gc.freeze()
link = socket.socket(fileno=int(sys.argv[1]))
while True:
    message, streams, *_ = socket.recv_fds(link, 2**16, 3)
    order = json.loads(message or sys.exit())
    if not streams:
        link.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(order, 0)[1]))
    elif pid := os.fork():
        link.send(b"%d" % pid)
        for stream in streams:
            os.close(stream)
    else:
        break
link.close()
signal.alarm(150)  # nothing outlives its test
for number, stream in enumerate(streams):
    os.dup2(stream, number)
    os.close(stream)
os.chdir(order["cwd"])
os.environ.update(order["env"])
sys.argv[1:] = order["args"]
os.execve = lambda path, command, env: (os.environ.update(env), sys.exit("become"))
try:
    try:
        agentdb.cli.main.main()
    except SystemExit as end:
        if end.code != "become":
            raise
    agentdb.runtime.start.main.main()
    sys.exit()
except SystemExit as end:  # without taking all those modules apart, which would be most of the time
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(end.code or 0)
"""


class Launcher:
    def __init__(self):
        self._link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._server = subprocess.Popen(
                [sys.executable, "-c", _SERVER, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,  # as each command's will be
            )

    def close(self):
        self._link.close()
        self._server.communicate()

    def ask(self, order, streams=()):
        socket.send_fds(self._link, [json.dumps(order).encode()], streams)
        return int(self._link.recv(100))

    def start(self, project, *args):
        return Command(self, {"cwd": str(project.path), "env": project.env, "args": args})

    def run(self, project, *args, code=0):
        command = self.start(project, *args).finish()
        assert command.code == code, command.output + command.errors
        return command


class Command:
    def __init__(self, launcher, order):
        self._launcher = launcher
        (its_in, self._stdin), (out, its_out) = os.pipe(), os.pipe()
        self._stdout, self._stderr = os.fdopen(out), tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.pid = launcher.ask(order, [its_in, its_out, self._stderr.fileno()])
        os.close(its_in)
        os.close(its_out)
        self.output = ""

    def read_until(self, wanted):
        for line in self._stdout:
            self.output += line
            if line == f"{wanted}\n":
                return
        raise AssertionError(f"It ended before {wanted!r}: {self.finish().errors}")

    def go_on(self):
        os.write(self._stdin, b"\n")

    def signal(self, number):
        os.kill(self.pid, number)
        return self

    def finish(self):
        os.close(self._stdin)
        with self._stdout, self._stderr:
            self.output += self._stdout.read()
            self.code = self._launcher.ask(self.pid)
            self._stderr.seek(0)
            self.errors = self._stderr.read()
        return self
