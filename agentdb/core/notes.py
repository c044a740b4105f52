"""What a result's JSON tree leaves unsaid, and a replay needs to rebuild it as it was.

The tree is what SQL reads and what inputs are matched by, so it stays plain. A *note* is kept
beside it, and applies to the nodes at its paths. A path gives the position of a node in each list
or object on the way to it. For `{"items": [a, b], "dearest": b}` there is one note:

    {"same": true, "at": [[0, 1], [1]]}

    same        these nodes are one object
    room, order how to fill a set (`set_order.py`)
    generic     how to make a class such as `Page[int]` (`classes.py`)
    zone        the class of a datetime's time zone
    read_only   an array cannot be written to
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

Note = dict[str, Any]
Path = tuple[int, ...]


class Notes:
    """Collects the notes of one result, or of a generator's items, while they are encoded."""

    def __init__(self) -> None:
        self.placed: list[Note] = []
        # The classes of the parts that the tree shows, but that would not come back the same.
        self.unfaithful: set[str] = set()
        # Where the next value will lie in the stored tree. A generator's items make a list.
        self.within: Path = ()
        self._modules_before = len(sys.modules)
        self._pending: list[tuple[Note, list[Any]]] = []
        # By the id of each object that has been met: the object, and the nodes made from it.
        self._met: dict[int, tuple[Any, list[Any]]] = {}

    def is_newly_imported(self, module: str) -> bool:
        """Whether it was imported since the step began. If the step is served, it will not be."""
        before = self._modules_before
        return len(sys.modules) > before and module in list(sys.modules)[before:]

    def add(self, node: Any, note: Note) -> None:
        self._pending.append((note, [node]))

    def meet(self, value: Any, node: Any) -> None:
        """Say that `node` was made from `value`, which is held so that its id is not used again."""
        if id(value) not in self._met:
            self._met[id(value)] = (value, [node])
            return
        nodes = self._met[id(value)][1]
        nodes.append(node)
        if len(nodes) == 2:
            self._pending.append(({"same": True}, nodes))

    def place(self, tree: Any) -> None:
        """Work out the paths, now that the tree is whole, and let go of the value."""
        pending, self._pending, self._met = self._pending, [], {}
        if not pending:
            return
        wanted = {id(node) for _, nodes in pending for node in nodes}
        paths = {id(node): path for path, node in _nodes(tree, self.within) if id(node) in wanted}
        alike: dict[str, list[Path]] = defaultdict(list)
        for note, nodes in pending:
            found = [paths[id(node)] for node in nodes if id(node) in paths]
            if "same" in note:
                self.placed.append({**note, "at": [list(path) for path in found]})
            else:
                alike[json.dumps(note)] += found
        for text, found in alike.items():
            self.placed.append({**json.loads(text), "at": [list(path) for path in found]})


def _nodes(tree: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    pending = [(path, tree)]
    while pending:
        path, node = pending.pop()
        yield path, node
        for position, child in enumerate(node.values() if type(node) is dict else node):
            if type(child) is dict or type(child) is list:
                pending.append(((*path, position), child))


def notes_by_node(tree: Any, notes: Sequence[Note]) -> dict[int, Note]:
    """Return all that is noted of each node, by its id. `same` becomes its group's number."""
    found: dict[int, Note] = defaultdict(dict)
    children: dict[int, list[Any]] = {}
    for number, note in enumerate(notes):
        said = {"same": number} if "same" in note else note
        for path in note["at"]:
            node = tree
            for position in path:
                if id(node) not in children:
                    children[id(node)] = list(node.values()) if isinstance(node, dict) else node
                node = children[id(node)][position]
            found[id(node)].update(said)
    return dict(found)
