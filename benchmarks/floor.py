"""agentdb beside raw SQLite and its peers, on the same work. Ends with two Markdown tables."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.util import find_spec

from benchmarks import conversation, tool_step, whole_process
from benchmarks.harness import Ratio
from benchmarks.keepers import NO_LINES, PEERS, RAW, REDBG, WITH_LINES, Keeper

ROUNDS = 400
KILLED_AFTER = 200  # steps

Row = Sequence[str]


def measure() -> Iterator[Ratio]:
    keepers = [NO_LINES, WITH_LINES, *(peer for peer in PEERS if peer.version)]
    steps = {ratio.label: ratio for ratio in tool_step.against_raw(keepers)}
    label = "a tool step (`--no-lines`), against raw SQLite"
    targets = [ours := replace(steps[NO_LINES.name], label=label)]
    if theirs := steps.get(REDBG.name):
        targets.append(Ratio("the same, against redbg", ours.value / theirs.value, "", aim=1))
    yield from targets
    for taking, needs in _TIMED:
        if missing := [name for name in needs if not find_spec(name)]:
            print(f"  {taking.__name__}: skipped, as {missing[0]} is not installed")
            continue
        for ratio in taking():
            targets.append(ratio)
            yield ratio

    # Sizes do not depend on the machine's load, so these share its cores.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        memory = pool.submit(whole_process.memory)
        chats = {each.name: pool.submit(each.chat_bytes, ROUNDS) for each in reversed(keepers)}
        disks = [pool.submit(_disk, workload) for workload in conversation.WORKLOADS[:2]]
        for sized in (*disks, memory):
            targets.append(sized.result())
            yield targets[-1]

    _print_table(("measure", "ratio", "figures", "must reach", "aim"), map(_target_row, targets))
    rows: list[Row] = []
    for keeper in (RAW, NO_LINES, WITH_LINES, *PEERS):
        if keeper.version is None:
            rows.append((keeper.name, "skipped: not installed", "", "", ""))
        else:
            chat = chats[keeper.name].result() if keeper in keepers else None
            rows.append(_keeper_row(keeper, steps.get(keeper.name), chat))
    lost = f"lost of {KILLED_AFTER}"
    _print_table(("", "a tool step", f"{ROUNDS} rounds on disk", lost, "for each step"), rows)


_TIMED: Sequence[tuple[Callable[[], Iterator[Ratio]], Sequence[str]]] = (
    (whole_process.recording, ["openai"]),
    (whole_process.replaying, ["openai"]),
    (whole_process.info, ["openai", "redbg"]),
)


def _disk(workload: conversation.Workload) -> Ratio:
    stored, unique = conversation.converse(workload, ROUNDS)
    label = f"{ROUNDS} rounds on disk ({workload.label}), against unique content"
    detail = f"{stored / 1024:,.0f} KB against {unique / 1024:,.0f} KB"
    return Ratio(label, stored / unique, detail, workload.at_most, aim=2)


def _target_row(ratio: Ratio) -> Row:
    verdicts = (
        f"{target}×: {'met' if ratio.value <= target else 'missed'}" if target else ""
        for target in (ratio.at_most, ratio.aim)
    )
    return ratio.label, _times(ratio.value), ratio.detail, *verdicts


def _keeper_row(keeper: Keeper, step: Ratio | None, chat: tuple[int, int] | None) -> Row:
    return (
        f"{keeper.name} {keeper.version}".strip(),
        f"{_times(step.value)} ({step.detail.partition(' against')[0]})" if step else "1×",
        _times(chat[0] / chat[1]) if chat else "",
        str(keeper.lost_to_kill(KILLED_AFTER)),
        keeper.durability,
    )


def _times(value: float) -> str:
    return f"{value:.3g}×" if value < 100 else f"{value:,.0f}×"


def _print_table(headings: Row, rows: Iterable[Row]) -> None:
    print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
