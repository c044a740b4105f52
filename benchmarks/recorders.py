"""agentdb and its peers, each with the commands that its own manual gives for a faithful replay."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import click

from benchmarks.harness import Scratch
from tests.support.model_server import ModelServer

AGENTS = Path(__file__).with_name("agents")
AGENT = "agent.py"
_UPSTREAMS = ("OPENAI", "ANTHROPIC", "GOOGLE", "DEFAULT")


@dataclass(frozen=True)
class Recorder:
    name: str
    record: Sequence[str]
    replay: Sequence[str]
    # How it says that a replay left the recording. Some say so and still exit 0.
    objection: str
    # What it needs for a prompt that holds a time and a UUID: words to put before both commands,
    # and a command to run between them.
    clock_prefix: Sequence[str] = ()
    clock_command: Sequence[str] = ()
    decorates: bool = False

    def adapt(self, source: str, tools: Sequence[str]) -> str:
        """The agent as this recorder needs it."""
        if not (self.decorates and tools):
            return source
        source = source.replace("from openai ", "import reeltime\nfrom openai ", 1)
        definitions = rf"^(?=(async )?def ({'|'.join(tools)})\()"
        return re.sub(definitions, "@reeltime.tool\n", source, flags=re.MULTILINE)


AGENTDB = Recorder("agentdb", ["agentdb", "run", AGENT], ["agentdb", "replay", "last"], "Diverged")
REELTIME = Recorder(
    "reeltime",
    ["tape", "run", "python", AGENT],
    # Without --strict, a changed prompt gets the old answer and a note.
    ["tape", "replay", "last", "--strict"],
    "no recorded .* event matches|drifted content|never requested",
    clock_prefix=["env", "REELTIME_PATCH=random,uuid,time,datetime"],
)
DECORATED = replace(REELTIME, name="reeltime, decorated", decorates=True)
TIMEFORK = Recorder(
    "timefork",
    ["timefork", "record", "--", "python", AGENT],
    ["timefork", "replay", "last", "--on-diverge", "block", "--pace"],
    "diverged at step",
    clock_command=["timefork", "ignore", "--ids", "--pattern", r"\d{4}-\d\d-\d\dT[\d:.]+"],
)


def versions() -> str:
    names = ("agentdb-trace", "reeltime", "timefork", "openai")
    try:
        return ", ".join(f"{name} {version(name)}" for name in names)
    except PackageNotFoundError as error:
        raise click.ClickException(f"{error.name} is missing: pip install '.[peers]'") from None


def execute(
    words: Sequence[str], project: Scratch, server: ModelServer, *, check: bool = True
) -> subprocess.CompletedProcess[str]:
    """Run a command in the project, where every model URL, a proxy's too, leads to `server`."""
    settings = ("AGENTDB_", "REELTIME_", "TAPE_", "TIMEFORK_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(settings)}
    env |= server.env | {f"TIMEFORK_UPSTREAM_{name}": server.url for name in _UPSTREAMS}
    env |= {
        "AGENTDB_DB": str(project.store),
        "TAPE_DIR": str(project.folder / ".tape"),
        "TIMEFORK_TAPE": str(project.folder / ".timefork"),
        "NO_PROXY": "127.0.0.1",
        "NO_COLOR": "1",
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
    }
    done = subprocess.run(
        words, cwd=project.folder, env=env, capture_output=True, text=True, timeout=300
    )
    if check and done.returncode:
        raise RuntimeError(f"{words} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done
