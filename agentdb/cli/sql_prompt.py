"""The SQL prompt: statements and dot commands, typed or piped in."""

import difflib
from collections.abc import Collection
from typing import Final

import click

from agentdb.cli.results import loading_bar, print_result, print_schema
from agentdb.core.errors import AgentdbError, BadInput
from agentdb.core.text import count, printable
from agentdb.render.output import print_table, remark
from agentdb.sql import statements
from agentdb.sql.catalogue import VIEWS
from agentdb.sql.engines import ENGINES, query
from agentdb.sql.result import Result
from agentdb.sql.spark_engine import Cluster
from agentdb.store.connection import locate
from agentdb.store.store import Store

# Each command's purpose, and the words that may follow it.
COMMANDS: Final[dict[str, tuple[str, Collection[str]]]] = {
    ".tables": ("List the views.", ()),
    ".schema": ("Describe the columns of every view, or of the one named.", VIEWS),
    ".engine": ("Show the engine, or change to duckdb or sqlite.", ENGINES),
    ".mode": ("Show the output's form, or change to table, json or csv.", ("table", "json", "csv")),
    ".help": ("List these commands.", ()),
    ".quit": ("Leave. So does Ctrl-D.", ()),
}
_LEAVING: Final = (".exit", ".q", "exit", "quit", "\\q")


class Prompt:
    def __init__(self, source: Store | Cluster, engine: str, form: str) -> None:
        self._source = source
        self._engine = "spark" if isinstance(source, Cluster) else engine
        self._form = form
        self._pending = ""  # a statement that has no semicolon yet
        self._interactive = False
        self._done = False

    def answer(self, sql: str) -> None:
        if isinstance(self._source, Cluster):
            result = self._source.query(sql)
        else:
            with loading_bar() as progress:
                result = query(self._source, sql, engine=self._engine, progress=progress)
        print_result(result, self._form)
        if self._interactive and self._form == "table":
            click.secho(f"({count(len(result), 'row')})", dim=True, err=True)

    def run_script(self, script: str) -> None:
        """Stops at the first error. The last statement needs no semicolon."""
        if statements.is_blank(script):
            raise BadInput(
                "There is no query, and no terminal for a prompt.",
                'For example: agentdb sql "SELECT * FROM runs"',
            )
        for line in script.replace("\r\n", "\n").split("\n"):
            self._take(line)
            if self._done:
                return
        if self._pending:
            self.answer(self._pending)

    def converse(self) -> None:
        from agentdb.archive.secrets.beside import history_of
        from agentdb.cli.sql_editor import Editor  # importing readline alters the terminal

        path = self._source.path if isinstance(self._source, Store) else locate(None)
        choices = {name: words for name, (_, words) in COMMANDS.items()}
        editor = Editor(history_of(path), choices)
        self._interactive = True
        remark("End a statement with `;`. Tab completes, .help lists commands, Ctrl-D leaves.")
        while not self._done:
            try:
                label = "...> " if self._pending else f"{self._engine}> "
                line = editor.read(label.rjust(len(self._engine) + 2), self._pending)
                entry = self._pending + line
                if self._is_command(line) or not statements.split(entry)[1]:
                    editor.remember(entry)
                if isinstance(self._source, Store):
                    self._source.mark_crashed()
                self._take(line)
            except EOFError:
                click.echo(err=True)
                return
            except KeyboardInterrupt:
                self._pending = ""
                click.echo(err=True)
            except (AgentdbError, UnicodeError) as error:
                self._pending = ""
                label = click.style("error:", "red", bold=True)
                click.echo(f"{label} {printable(str(error))}", err=True)

    def _is_command(self, line: str) -> bool:
        word = line.strip().rstrip(";").lower()
        return not self._pending and (word.startswith(".") or word in _LEAVING)

    def _take(self, line: str) -> None:
        if self._is_command(line):
            self._command(*line.strip().rstrip(";").lower().split(maxsplit=1))
            return
        complete, self._pending = statements.split(f"{self._pending}{line}\n")
        for sql in complete:
            self.answer(sql)

    def _command(self, name: str, word: str = "") -> None:
        name = ".quit" if name in _LEAVING else name
        _check(name, COMMANDS, f"There is no command {name}.")
        if word:
            _check(word, COMMANDS[name][1], f"{name} does not take {word!r}.")
        match name:
            case ".tables":
                views = [(view.name, view.description) for view in VIEWS.values()]
                print_result(Result(("view", "description"), views), self._form)
            case ".schema":
                print_schema([VIEWS[word]] if word else VIEWS.values(), self._form)
            case ".engine" if word and isinstance(self._source, Cluster):
                raise BadInput("With --on, the engine is Spark.", "Start again without --on.")
            case ".engine" if word:
                self._engine = word
            case ".mode" if word:
                self._form = word
            case ".engine" | ".mode":
                click.echo(self._engine if name == ".engine" else self._form)
            case ".help":
                rows = [(command, purpose) for command, (purpose, _) in COMMANDS.items()]
                print_table(("command", "what it does"), rows)
            case ".quit":
                self._done = True


def _check(word: str, known: Collection[str], message: str) -> None:
    if word not in known:
        close = difflib.get_close_matches(word, known, 1)
        raise BadInput(message, f"Did you mean `{close[0]}`?" if close else "Try .help.")
