"""Reading the command that a user gives to be recorded: `agent.py`, `python -m x` or `pytest`.

The program runs inside agentdb's own Python. So a command is never executed: it is traced back to
its Python source, and refused if it has none or belongs to another environment.
"""

import os
from collections.abc import Sequence

from agentdb.launch.commands.python_options import is_python, read_python_line
from agentdb.launch.starting import check_program
from agentdb.protocol.boot import new_hash_seed
from agentdb.protocol.plan import Program


def program_from(
    words: Sequence[str],
    *,
    is_module: bool = False,
    if_missing: str = "For a module, use -m MODULE.",
) -> Program:
    """Return the program that these words start. `if_missing` is the hint if they name nothing."""
    first, *args = words
    program = Program("script", first, args, os.getcwd(), new_hash_seed())
    if is_module:
        program.kind = "module"
    elif not _is_plainly_a_script(first):
        # Every `agentdb run agent.py` would wait for these imports.
        from agentdb.launch.commands import finding

        if is_python(first):
            finding.check_interpreter(words)
            line = read_python_line(args)
            program.kind, program.target, program.args = line.kind, line.target, line.args
            program.python, program.python_options = first, line.options
        else:
            finding.fill_in_command(program, if_missing)
    check_program(program)
    return program


def _is_plainly_a_script(word: str) -> bool:
    if os.path.isdir(word):
        # A folder named `llm` does not hide the command `llm`, unless Python could run it.
        return os.sep in word or os.path.isfile(os.path.join(word, "__main__.py"))
    return word.endswith((".py", ".pyw", ".pyc", ".pyz", ".zip")) and os.path.exists(word)
