"""Fuzz one of agentdb's parsers: python tests/fuzz TARGET --seconds 120

With atheris installed, coverage guides the search. Add each case that is printed to
faults/TARGET.jsonl, where the test suite runs it.
"""

import argparse
import json
import os
import resource
import sys
import tempfile
import time
from contextlib import ExitStack, chdir, nullcontext, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from random import Random

sys.path[0] = str(Path(__file__).parents[1])

from fuzz.campaign import TARGETS, Campaign, prepared  # noqa: E402 - it needs that path

MEMORY = 3 << 30


def guide(campaign, folder, seed, is_over, finish):
    """Hand over to libFuzzer, which never returns."""
    import atheris

    def execute(data):
        if is_over():
            os._exit(finish())
        if data:
            campaign.execute(json.loads(data))

    def mutate(data, most, seed):
        with suppress(RecursionError):
            case = json.loads(data) if data else campaign.seeds[0]
            mutant = json.dumps(campaign.mutator.mutate(case, Random(seed))).encode()
            if len(mutant) <= most:
                return mutant
        return data

    (corpus := folder / "corpus").mkdir()
    for nth, case in enumerate(campaign.seeds):
        (corpus / str(nth)).write_text(json.dumps(case))
    flags = [f"-seed={seed}", "-max_len=60000", "-cross_over=0", "-verbosity=0", "-rss_limit_mb=0"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], execute, custom_mutator=mutate)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser("python tests/fuzz", description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=Random().randrange(1, 2**31))
    parser.add_argument("--blind", action="store_true", help="do without atheris")
    options = parser.parse_args()
    # The control socket's code runs in another process, where atheris sees nothing.
    guided = not options.blind and options.target != "control" and find_spec("atheris")
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))

    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fuzz-")))
        cleanup.enter_context(chdir(folder))
        watching = guided and import_module("atheris").instrument_imports(include=["agentdb"])
        with watching or nullcontext():
            campaign = Campaign(*cleanup.enter_context(prepared(options.target, folder)))
        deadline = time.monotonic() + options.seconds

        def is_over():
            return time.monotonic() > deadline

        def finish():
            for kind, (message, case) in campaign.faults.items():
                print(f"{kind}: {message}\n{case}")
            print(
                f"{options.target}, seed {options.seed}: {campaign.executions:,} executions, "
                f"{len(campaign.faults)} kinds of fault",
                flush=True,
            )
            cleanup.close()
            return 1 if campaign.faults else 0

        if guided:
            guide(campaign, folder, options.seed, is_over, finish)
        random = Random(options.seed)
        while not is_over():
            campaign.try_a_mutant(random)
        return finish()


if __name__ == "__main__":
    sys.exit(main())
