"""Runs shell commands that each change one file, and prints the seconds of each."""

import json
import subprocess
import time
from pathlib import Path

import agentdb


@agentdb.tool
def bash(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout


for number in range(json.loads(Path("task.json").read_bytes())):
    began = time.perf_counter()
    bash(f"echo 'MORE = 1' >> package0/module0/file{number}.py")
    print(time.perf_counter() - began)
