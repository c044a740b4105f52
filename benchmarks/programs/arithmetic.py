"""A tight loop. Prints the seconds that it took and the process's peak memory."""

import json
import resource
import time
from pathlib import Path


def total_of(iterations: int) -> int:
    total = 0
    for number in range(iterations):
        square = number * number
        total += square % 7
    return total


iterations = json.loads(Path("task.json").read_bytes())
began = time.perf_counter()
total_of(iterations)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
