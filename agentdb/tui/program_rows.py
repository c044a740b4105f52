"""The panels about the program: its source, variables, stack, branches and guards."""

from dataclasses import replace

from agentdb.core.errors import AgentdbError
from agentdb.core.limits import ROOT
from agentdb.core.values import JsonObject
from agentdb.debug.inline import values_by_line
from agentdb.render import phrases
from agentdb.render.session_text import branch_text, guard_text
from agentdb.render.styled import Text
from agentdb.source.lines import split_lines
from agentdb.source.outline import MODULE
from agentdb.tui.changes import asking, editing
from agentdb.tui.desk import Desk, Loaded
from agentdb.tui.rows import Action, Listing, Row


def listings(desk: Desk, loaded: Loaded) -> dict[str, Listing]:
    where = desk.where
    found = {"branches": _branches(desk), "guards": _guards(desk)}
    if where["state"] in ("running", "asking"):
        return found | ({"source": _source(desk, loaded, where, [])} if where["file"] else {})
    stack = desk.session.stack(desk.branch) if desk.branch else where["stack"]
    frame: JsonObject = stack[desk.frame] if desk.frame < len(stack) else {}
    for scope in ("globals", "locals"):
        try:
            variables = desk.session.variables(desk.frame, scope, (), desk.branch) if frame else []
            found[scope] = _variables(desk, stack, scope, variables)
        except AgentdbError as error:
            variables, found[scope] = [], Listing.of([], error.message)
    source = _source(desk, loaded, frame, variables)
    return found | {"stack": _stack(desk, stack), "source": source}


def _source(desk: Desk, loaded: Loaded, frame: JsonObject, variables: list[JsonObject]) -> Listing:
    file, here = frame.get("file") or "", frame.get("line") or 0
    if file not in loaded.sources:
        has_ended = desk.where["state"] == "ended"
        return Listing.of(
            [], "The program has ended." if has_ended else "No source for this point."
        )
    source = loaded.sources[file]
    lines, marked = (
        split_lines(source.rstrip("\n")) or [""],
        desk.navigator.stops.lines(file, source),
    )
    values = values_by_line(source, here, {each["name"]: each["value"] for each in variables})
    arrow = (
        "▶" if desk.where["state"] == "running" else " " if desk.where["reason"] == "end" else "→"
    )

    def row(index: int) -> Row:
        line, is_here = index + 1, index + 1 == here
        text = Text("●" if line in marked else " ", "red") + Text(
            arrow if is_here else " ", "yellow"
        )
        text += Text(f"{line:>{len(str(len(lines)))}} ", "dim")
        text += Text(lines[index].expandtabs(4), "bold" if is_here else "")
        text += Text("".join(f"  · {value}" for value in values.get(line, ())), "green")
        return Row(text, [Action("b", "breakpoint", lambda _: desk.toggle(file, line))])

    return Listing(len(lines), row, file, here - 1, (desk.moment, file))


def _variables(
    desk: Desk, stack: list[JsonObject], scope: str, variables: list[JsonObject]
) -> Listing:
    if not variables:
        return Listing.of([], "No variables.")
    function, is_global = stack[desk.frame]["function"], scope == "globals"
    pending = {e["name"]: e["value"] for e in desk.where["pending"] if e["op"] == "set-local"}
    # An edit finds its variable by name, innermost first, so one that is hidden takes none.
    is_hidden = bool(desk.branch) or any(f["function"] == function for f in stack[: desk.frame])
    has_locals = is_global and function != MODULE
    hiding = desk.session.variables(desk.frame, "locals", (), desk.branch) if has_locals else []
    hidden = {each["name"] for each in hiding}

    def row(variable: JsonObject) -> Row:
        name = variable["name"]
        is_plain = desk.frame == 0 and not has_locals
        target = name if is_plain else f"{function.rpartition('.')[2]}.{name}"
        value = Text(variable["value"])
        actions = [Action("v", "view", lambda _: desk.evaluate(name, is_global=is_global))]
        if not is_hidden and name not in hidden:
            words = f"set the {'global' if is_global or function == MODULE else 'variable'} {name}"
            actions.insert(
                0, asking(desk, "enter", "set", words, "set-local", "value", name=target)
            )
            if target in pending:
                value = Text(f"{phrases.preview(pending[target])} (pending)", "yellow")
        return Row(Text(name, "cyan") + " = " + value, actions)

    return Listing.of([row(each) for each in variables])


def _stack(desk: Desk, stack: list[JsonObject]) -> Listing:
    def row(number: int, frame: JsonObject) -> Row:
        text = Text("→ " if number == desk.frame else "  ", "yellow") + frame["function"]
        look = Action("enter", "look", lambda _: desk.look_at(number, desk.branch))
        return Row(text + Text(f" {frame['file']}:{frame['line']}", "dim"), [look])

    note = f"of step {desk.branch}" if desk.branch else ""
    return Listing.of([row(*each) for each in enumerate(stack)], "No frames.", note=note)


def _branches(desk: Desk) -> Listing:
    def row(branch: JsonObject) -> Row:
        step = branch["step"]
        is_open = step == desk.branch
        look = Action("enter", "look", lambda _: desk.look_at(0, None if is_open else step))
        words = f"give the branch {step} ({branch['name']}) a result"
        end = asking(desk, "e", "give a result", words, "set-branch-result", "value", branch=step)
        return Row(
            Text("→ " * is_open, "yellow") + branch_text(branch),
            [
                replace(look, label="leave") if is_open else look,
                *[end] * (branch["kind"] != "model"),
            ],
        )

    return Listing.of([row(each) for each in desk.where["branches"]], "No step is in flight.")


def _guards(desk: Desk) -> Listing:
    edited = {edit.get("guard") for edit in desk.where["pending"]}

    def row(guard: JsonObject) -> Row:
        name = guard["guard"]
        words = f"give the guard {name} a new budget"
        actions = [
            asking(desk, "enter", "budget", words, "set-guard-limit", "amount", guard=name),
            editing(desk, "e", "disarm", f"disarm the guard {name}", "disarm-guard", guard=name),
        ]
        text = Text(guard_text(guard)) + Text(" (pending)" * (name in edited), "yellow")
        return Row(text, actions * (name != ROOT))

    return Listing.of([row(each) for each in desk.where["guards"]], "No guard is in force.")
