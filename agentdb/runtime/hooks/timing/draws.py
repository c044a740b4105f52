"""Project code's draws from `random`, `uuid` and numpy."""

import sys
from collections.abc import Callable, MutableSequence, Sequence
from typing import Any

from agentdb.runtime.hooks.timing.taped import Reading, Reference
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.scope.scopes import Scope
from agentdb.runtime.tape.generators import Stretch
from agentdb.runtime.tools.ties import state_of

# With the parameter that takes the items.
PICKS = {"choice": "seq", "choices": "population", "sample": "population", "shuffle": "x"}
DRAWS = (
    *("random", "randint", "randrange", "uniform", "getrandbits", "randbytes", "triangular"),
    *("gauss", "normalvariate", "lognormvariate", "expovariate", "betavariate", "gammavariate"),
    *("binomialvariate", "paretovariate", "weibullvariate", "vonmisesvariate"),
)
# numpy's own names. It shares some of those above too.
NUMPY_DRAWS = (
    *("rand", "randn", "random_sample", "integers", "permutation", "permuted", "normal"),
    *("standard_normal", "multivariate_normal", "lognormal", "binomial", "multinomial", "poisson"),
    *("exponential", "beta", "gamma", "dirichlet", "geometric", "laplace", "gumbel", "zipf"),
)
_MOST_GENERATORS = 10  # whose states one step keeps
_PLAIN_ARGUMENTS = frozenset((int, float, list, tuple, range, type(None)))
UUIDS = ("uuid1", "uuid4", "uuid6", "uuid7")


class _OfAGenerator(Reading):
    def __init__(self, function: Callable[..., Any], site: Reference) -> None:
        super().__init__(function, site)
        self._stretch: Stretch | None = None
        self._is_of_random = type(self._owner).__module__ == "random"  # and not of a subclass

    def stretch(
        self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Stretch | None:
        """The stretch that this draw is part of. Its twin is given the arguments a second time."""
        if not self._is_of_random:
            return None
        if (args or kwargs) and not {*map(type, (*args, *kwargs.values()))} <= _PLAIN_ARGUMENTS:
            return None
        stretch = self._stretch
        if stretch is None or stretch.scope is not scope or not stretch.is_current:
            stretch = recorder_of(scope).ambient.generators.stretch_of(scope, self._owner)
            self._stretch = stretch
        return stretch

    def note_generator(self, scope: Scope) -> None:
        """Tell each step around a draw where its generator stood, for when that step is served."""
        if not self._is_of_random:
            return
        generator = self._owner
        journal = recorder_of(scope).journal
        for number in journal.bodies_around(scope.step):
            step = journal.open_steps.get(number or 0)
            if step is None:
                continue
            drawn = step.call.generators
            if generator not in drawn and len(drawn) < _MOST_GENERATORS:
                drawn[generator] = state_of(generator)


class Draw(_OfAGenerator):
    def read(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        stretch = self.stretch(scope, args, kwargs)
        if stretch is None:
            self.note_generator(scope)
        live = self.__wrapped__(*args, **kwargs)
        if stretch:
            twins = getattr(stretch.twin, self._name)(*args, **kwargs)
            if stretch.take(live, twins):
                return twins
        return self.taped(scope, self.source(args, kwargs), live)[0]


class Pick(_OfAGenerator):
    """The positions are taped, since the items may be anything."""

    def read(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.note_generator(scope)
        name = self._name
        if not args and PICKS[name] in kwargs:
            args = (kwargs.pop(PICKS[name]),)
        items: Any = args[0] if args else None
        if not _can_pick_from(items, name):
            return self.__wrapped__(*args, **kwargs)
        picked = self._positions(scope, len(items), args[1:], kwargs)
        if name == "choice":
            return items[picked]
        chosen = [items[place] for place in picked]
        if name != "shuffle":
            return chosen
        for place, item in enumerate(chosen):
            items[place] = item
        return None

    def _positions(
        self, scope: Scope, size: int, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        name = self._name

        def pick(method: Callable[..., Any]) -> Any:
            places = list(range(size)) if name == "shuffle" else range(size)
            picked = method(places, *args, **kwargs)
            return places if name == "shuffle" else picked

        stretch = self.stretch(scope, args, kwargs)
        live = pick(self.__wrapped__)
        if stretch:
            twins = pick(getattr(stretch.twin, name))
            if stretch.take(live, twins):
                return twins
        return self.taped(scope, self.source((size, *args), kwargs), live)[0]


def _can_pick_from(items: Any, name: str) -> bool:
    """Whether to pick positions does just what the call itself would."""
    cls = type(items)
    if cls is range and items[sys.maxsize :]:
        return False
    if name == "shuffle":
        return issubclass(cls, MutableSequence)
    is_array = cls is getattr(sys.modules.get("numpy"), "ndarray", None) and items.ndim > 0
    return issubclass(cls, Sequence) or (is_array and name != "sample")


class NumpyDraw(Reading):
    def read(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._site.in_loop = self
        recorder_of(scope).ambient.generators.before_numpy_draw(scope, self._owner)
        return self.__wrapped__(*args, **kwargs)
