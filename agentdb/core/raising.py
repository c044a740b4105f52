"""Raising a served error with the context that it was recorded with."""

from typing import NoReturn

from agentdb.core.values import encode


def raise_as_recorded(error: BaseException) -> NoReturn:
    """Raise it, and keep its `__context__`.

    If the program is handling an error, a plain `raise` puts that in the place of the context.
    When the step really ran, that error came at the end of the chain, so it goes there again.
    """
    recorded = error.__context__
    try:
        raise error
    finally:
        handled = error.__context__
        if recorded is not None and handled is not recorded:
            error.__context__ = recorded
            _end_chain_with(error, handled)


def _end_chain_with(error: BaseException, handled: BaseException | None) -> None:
    """The chain holds a copy of the error that is being handled. Put the real one there."""
    link, seen = error, set()
    while link.__context__ is not None and id(link) not in seen:
        seen.add(id(link))
        if _is_copy(link.__context__, handled):
            if link.__cause__ is link.__context__:
                link.__cause__ = handled
            link.__context__ = handled
            return
        link = link.__context__


def _is_copy(copy: BaseException, real: BaseException | None) -> bool:
    return real is not None and type(copy) is type(real) and encode(copy.args) == encode(real.args)
