"""The public surface, and whether it still holds all that surface.json has. To add what is new:

PYTHONPATH=tests python -m released.surface
"""

import dataclasses
import inspect
import json
import os
import shutil
import sys
import tempfile
import typing
from contextlib import chdir, redirect_stdout, suppress
from pathlib import Path

import click

import agentdb
from agentdb.cli import main as cli
from agentdb.sql.catalogue import VIEWS

HERE = Path(__file__).parent
SNAPSHOT = HERE / "surface.json"
REFRESH = "PYTHONPATH=tests python -m released.surface"
JSON_COMMANDS = (
    "ls",
    "info fixed",
    "show bad",
    "show bad 2",
    "show bad 3",
    "grep jpy",
    "diff bad fixed",
    "query",
    "break ls",
    "verify",
    "scan",
    "prune good --dry-run",
    "import runs.jsonl --db other.db",
    "replay good --trust",
    "fork good --at 8 --result 1 --trust",
)


def unpack(fixtures, folder):
    """Make a project of a format's fixtures."""
    shutil.copytree(fixtures, folder, dirs_exist_ok=True)
    (folder / ".git").mkdir(exist_ok=True)
    (folder / ".agentdb").mkdir()
    (folder / "agent.db").rename(folder / ".agentdb" / "agent.db")


def current():
    """Each public name, as `owner > name`, with the traits that callers may rely on."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        unpack(HERE / "format-1", Path(folder))
        return dict([*_api(), *_command(cli.agentdb, "agentdb"), *_sql(), *_outputs()])


def breaks(promised, now):
    """What would stop working for someone who relies on `promised`."""
    for name, traits in promised.items():
        if name not in now:
            yield f"{name} is gone"
            continue
        for trait, was in traits.items():
            found = now[name].get(trait)
            if trait != "required" and not (
                set(was) <= set(found or ()) if isinstance(was, list) else was == found
            ):
                yield f"{name}: {trait} was {was!r} and is {found!r}"
    for name, traits in now.items():
        is_of_old = name.rpartition(" > ")[0] in promised
        if is_of_old and traits.get("required") and not promised.get(name, {}).get("required"):
            yield f"{name} is now required"


def _api():
    seen = set()

    def describe(name, thing):
        if not inspect.isclass(thing):
            yield name, {"async": inspect.iscoroutinefunction(thing)}
            yield from _parameters(name, thing)
            for kind in _classes_in(inspect.signature(thing).return_annotation):
                yield from describe(f"python {kind.__name__}", kind)
        elif thing not in seen:
            seen.add(thing)
            bases = [base.__name__ for base in thing.__mro__[1:-1]]
            yield name, {"bases": bases} if issubclass(thing, BaseException) else {}
            if thing is agentdb.Database:
                for method, function in inspect.getmembers(thing, inspect.isfunction):
                    if not method.startswith("_"):
                        yield from describe(f"{name}.{method}", function)
                return
            fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
            for member in sorted({*vars(thing), *(field.name for field in fields)}):
                if not member.startswith("_"):
                    yield f"{name} > {member}", {}

    for name in agentdb.__all__:
        yield from describe(f"python {name}", getattr(agentdb, name))


def _classes_in(annotation):
    """Our own classes that a function returns."""
    if inspect.isclass(annotation) and annotation.__module__.startswith("agentdb."):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _classes_in(argument)


def _parameters(owner, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, each in enumerate(parameters):
        name, traits = each.name, {}
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            name = "*" if each.kind == each.VAR_POSITIONAL else "**"
        elif each.default is each.empty:
            traits["required"] = True
        else:
            traits["default"] = repr(each.default)
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            traits["position"] = position
        if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD):
            traits["keyword"] = True
        yield f"{owner} > {position if each.kind == each.POSITIONAL_ONLY else name}", traits


def _command(command, path):
    yield path, {}
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for each in command.params:
        traits = {"required": True} if each.required else {}
        if each.multiple or each.nargs == -1:
            traits["many"] = True
        if each.nargs != -1:  # an option that may now be repeated still takes as many each time
            traits["values"] = 0 if getattr(each, "is_flag", False) else each.nargs
        if isinstance(each.type, click.Choice):
            traits["choices"] = list(each.type.choices)
        if isinstance(each.default, str | int | float) and not isinstance(each.default, bool):
            traits["default"] = each.default
        if each in arguments:
            if each.nargs == 1:  # it may come to take more
                del traits["values"]
            yield f"{path} > argument {arguments.index(each) + 1}", traits
        else:
            yield from ((f"{path} > {flag}", traits) for flag in each.opts + each.secondary_opts)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            if not (child := command.get_command(context, name)).hidden:
                yield from _command(child, f"{path} {name}")


def _sql():
    with agentdb.open() as db:
        for view in VIEWS:
            columns = db.sql(f"SELECT * FROM {view} LIMIT 0", engine="sqlite").columns
            yield from ((f"view {view} > {column}", {}) for column in columns)
    for query in _printed("query"):
        yield (owner := f"query {query['name']}"), {}
        for each in query["parameters"]:
            traits = {"required": True} if each["required"] else {"default": each["default"]}
            yield f"{owner} > param {each['name']}", {"type": each["type"], **traits}
        yield from ((f"{owner} > column {each['name']}", {}) for each in query["columns"])


def _outputs():
    for command in JSON_COMMANDS:
        yield from ((f"json {command} > {key}", {}) for key in _keys(_printed(command)))


def _printed(command):
    with tempfile.TemporaryFile("w+") as out:
        with redirect_stdout(out), suppress(SystemExit):
            cli.agentdb([*command.split(), "--json"])
        out.seek(0)
        return json.load(out)


def _keys(value, path="", depth=2):
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, f"{path}[]", depth)
    elif isinstance(value, dict) and depth:
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _keys(item, f"{path}.{key}", depth - 1)


def main():
    os.environ.pop("AGENTDB_DB", None)
    os.environ["OPENAI_BASE_URL"] = "http://127.0.0.1/v1"  # the agent reads it; nothing is sent
    now = current()
    if SNAPSHOT.exists() and (broken := list(breaks(json.loads(SNAPSHOT.read_text()), now))):
        sys.exit("\n".join(["Nothing was written, as these are not additions:", *broken]))
    lines = (f"{json.dumps(name)}: {json.dumps(now[name])}" for name in sorted(now))
    SNAPSHOT.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
