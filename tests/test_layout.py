"""The shape of the code: no import cycles, and a guide that names real files."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def modules():
    """Each module's file, by its dotted name."""
    found = {}
    for base, package in ((ROOT, "agentdb"), (ROOT / "lsp", "agentdb_lsp")):
        for file in (base / package).rglob("*.py"):
            name = ".".join(file.relative_to(base).with_suffix("").parts)
            found[name.removesuffix(".__init__")] = file
    return found


def imported_by(file, known):
    """Also inside functions, and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                yield whole if whole in known else node.module


def test_no_files_import_each_other_in_a_cycle():
    known = modules()
    imports = {name: set(imported_by(file, known)) & known.keys() for name, file in known.items()}
    assert imports["agentdb.runtime.run.recorder"]
    assert len(list(TopologicalSorter(imports).static_order())) == len(known)


def test_the_guide_names_only_files_that_exist():
    guide = (ROOT / "docs" / "architecture.md").read_text()
    paths = re.findall(r"`((?:[\w.]+/)*\w+\.(?:py|sql)|(?:\w+/)+)`", guide)
    assert len(paths) > 50
    assert [
        p for p in paths if not any((top / p).exists() for top in (ROOT, ROOT / "agentdb"))
    ] == []
