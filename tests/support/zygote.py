"""Starts the agent's process by forking one that has done its imports, which is much quicker."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from agentdb.protocol.plan import Verdict

_SERVER = """
import asyncio, concurrent.futures.thread, gc, json, os, signal, sys, tomllib, uuid
import agentdb.runtime.start.api, agentdb.runtime.start.main, anyio._backends._asyncio, httpx2
httpx2.AsyncClient(verify=False)
gc.freeze()
for line in sys.stdin:
    if os.fork() == 0:
        break
    os.wait()
    print(flush=True)
else:
    sys.exit()
order = json.loads(line)
signal.alarm(60)  # a program that hangs must not hold up the next
os.chdir(order["cwd"])
os.environ.update(order["env"])
for descriptor, name in ((1, "out"), (2, "err")):
    os.dup2(os.open(order[name], os.O_WRONLY | os.O_CREAT), descriptor)
agentdb.runtime.start.main.main()
"""


class Zygote:
    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen([sys.executable, "-c", _SERVER], text=True, **pipes)
        self.env = {}
        self.stdout = self.stderr = ""

    def close(self):
        self._process.kill()
        self._process.communicate()

    def execute(self, plan, *_, **__):
        """In place of `agentdb.launch.process.execute`."""
        with tempfile.TemporaryDirectory() as folder:
            files = {name: f"{folder}/{name}" for name in ("out", "err", "verdict")}
            plan.verdict_file = files["verdict"]
            order = {"cwd": plan.program.cwd, "env": plan.environment() | self.env, **files}
            print(json.dumps(order), file=self._process.stdin, flush=True)
            self._process.stdout.readline()
            self.stdout, self.stderr, verdict = (Path(f).read_text() for f in files.values())
        return Verdict.parse(verdict)
