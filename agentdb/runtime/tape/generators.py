"""Taping draws by the state of their generator, which is far smaller than the draws themselves.

A lane's first draws after a step are taped one by one. If it goes on drawing, the rest make a
*stretch*: the generator's state and a count. numpy's generators are always taped by their state.
"""

from typing import Any, Final

from agentdb.core.packing import pack, unpack
from agentdb.core.rebuild import rebuild
from agentdb.core.values import encode
from agentdb.runtime.scope.scopes import Lane, Scope
from agentdb.runtime.tape.prefix import Prefix
from agentdb.runtime.tape.reads import Reads

DRAWS_BEFORE_STRETCH: Final = 10_000
_ANYWHERE: Final = ""  # in place of a function's name, as a generator serves any


class Stretch:
    """Draws that a copy of the generator, its *twin*, repeats.

    While recording, each draw is checked against the twin's. So the stretch ends as soon as
    anything else has moved the generator, such as a library or another thread. In a replay, the
    twin's draws are the ones that the program gets.
    """

    def __init__(self, scope: Scope, twin: Any, label: str, to_serve: int | None) -> None:
        self.scope, self.crossings = scope, scope.lane.crossings
        self.twin = twin
        self.label = label
        self.count = 0
        # Even a count of 0 is noted, or a replay would take another lane's for this one's.
        self.noted = -1
        self.is_open = True
        self._to_serve = to_serve

    def take(self, live: Any, twins: Any) -> bool:
        """Whether the program is to get the twin's value, which is then on the tape."""
        if self._to_serve is None:
            self.is_open = twins == live
        else:
            self.is_open = self.count < self._to_serve
        self.count += self.is_open
        return self.is_open

    @property
    def is_current(self) -> bool:
        return self.is_open and self.scope.lane.crossings == self.crossings


class Generators:
    def __init__(self, prefix: Prefix, ambient: Reads) -> None:
        self._prefix = prefix
        self._ambient = ambient
        self._stretches: dict[tuple[Lane, Any], Stretch] = {}
        self._unflushed: list[Stretch] = []
        # In a fork: each numpy generator that the prefix drew from. An unseeded one has the state
        # that it was born with, to go back to once the fork is live.
        self._fresh_states: dict[Any, Any] = {}

    def stretch_of(self, scope: Scope, generator: Any) -> Stretch | None:
        """The stretch that the draw which is about to be made belongs to, if any."""
        stretch = self._stretches.get((scope.lane, generator)) if self._stretches else None
        if stretch and stretch.is_current:
            return stretch
        taken = self._ambient.count(scope, _ANYWHERE, "draws")
        if taken % DRAWS_BEFORE_STRETCH:
            return None
        return self._begin(scope, generator, f"stretch {taken}")

    def _begin(self, scope: Scope, generator: Any, label: str) -> Stretch | None:
        ambient, to_serve = self._ambient, None
        read = ambient.taped(scope, _ANYWHERE, label)
        if read:
            to_serve = 0
            while so_far := ambient.taped(scope, _ANYWHERE, f"{label} count"):
                to_serve = so_far.value
        elif self._prefix.is_serving:
            return None
        state = read.value if read else pack(generator.getstate())
        ambient.note(scope, _ANYWHERE, label, state, read)
        version, words, gauss = unpack(state)
        twin = type(generator)(0)
        twin.setstate((version, tuple(words), gauss))
        stretch = self._stretches[scope.lane, generator] = Stretch(scope, twin, label, to_serve)
        self._unflushed.append(stretch)
        return stretch

    def flush(self) -> None:
        """Note how far each stretch has come. Another lane's may still be going on."""
        for stretch in list(self._unflushed):
            is_over, count = not stretch.is_current, stretch.count
            if count > stretch.noted:
                stretch.noted = count
                place = (stretch.scope.lane.name, stretch.crossings, _ANYWHERE)
                self._ambient.note_at(stretch.scope.step, (*place, f"{stretch.label} count"), count)
            if is_over:
                self._unflushed.remove(stretch)

    def before_numpy_draw(self, scope: Scope, generator: Any) -> None:
        """At a lane's first draw after a step, tape the generator's state, or put it back."""
        if self._ambient.count(scope, generator, "numpy") > 1:
            return
        ambient, source = self._ambient, f"numpy {type(generator).__name__}"
        read = ambient.taped(scope, _ANYWHERE, source)
        if read:
            own = _numpy_state(generator)
            if self._prefix.inheritance:
                self._fresh_states.setdefault(generator, None if own == read.value else own)
            _set_numpy_state(generator, read.value)
        elif fresh := self._fresh_states.pop(generator, None):
            _set_numpy_state(generator, fresh)
        ambient.note(scope, _ANYWHERE, source, _numpy_state(generator), read)


def _numpy_state(generator: Any) -> str:
    if hasattr(generator, "bit_generator"):
        return pack(encode(generator.bit_generator.state))
    return pack(encode(generator.get_state(legacy=False)))


def _set_numpy_state(generator: Any, packed: str) -> None:
    state = rebuild(unpack(packed))
    if not hasattr(generator, "bit_generator"):
        generator.set_state(state)
    elif state["bit_generator"] == type(generator.bit_generator).__name__:
        generator.bit_generator.state = state
