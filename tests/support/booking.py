"""The model behind tests/agents. A run has eight steps, of which 1, 3, 6 and 8 are its own."""

import shutil
from pathlib import Path

from support.model_server import call

AGENTS = Path(__file__).parent.parent / "agents"


def install_agents(project, server):
    for file in AGENTS.glob("*.py"):
        shutil.copy(file, project.path)
    project.env.update(server.env)


def booking_script(seen):
    city, results = seen.user[0], dict(seen.results)
    if "Do not book." in (*seen.user, seen.system):
        return "Not booked."
    if "find_fare" not in results:
        return [call("find_fare", city=city)]
    if "count_seats" not in results:
        return [call("count_seats", city=city, cabin=cabin) for cabin in ("economy", "first")]
    if "book" in results:
        return f"Booked for {results['book']['paid']}."
    if "book" not in seen.tools:
        return "I cannot book."
    return [call("book", city=city, fare=results["find_fare"]["fare"])]
