"""mini-swe-agent: a console script whose model edits the project through a shell."""

import json

from support.model_server import call
from support.programs import needs

pytestmark = needs("minisweagent")

COMMANDS = [
    "cat greeting.txt",
    "sed -i s/Helo/Hello/ greeting.txt && mkdir notes && echo fixed > notes/done",
    "cat greeting.txt",
    "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT",
]


def test_a_fork_sees_the_files_as_they_were_at_its_step(trial):
    seen_last = []

    def script(seen):
        seen_last[:] = [json.dumps(result) for _, result in seen.results]
        return [call("bash", command=COMMANDS[len(seen.results)])]

    trial.model.script = script
    trial.project.write("greeting.txt", "Helo, world\n")
    trial.project.env |= {"MSWEA_CONFIGURED": "1", "MSWEA_COST_TRACKING": "ignore_errors"}
    command = ("mini", "-m", "openai/gpt-4o-mini", "-t", "Mend it", "-y", "--exit-immediately")
    trial.record(*command, model_calls=4)
    assert trial.project.lines("greeting.txt") == ["Hello, world"]

    trial.fork(trial.steps("model")[0], "--model", "gpt-4o", model_calls=4)
    assert trial.model.requests[-1]["model"] == "gpt-4o"
    assert "Helo, world" in seen_last[0]
    assert "File exists" not in seen_last[1]
    assert "Hello, world" in seen_last[2]
