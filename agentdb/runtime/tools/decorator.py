"""`@agentdb.tool`: a function that is a step whenever it is called during a run."""

import inspect
from collections.abc import AsyncIterator, Callable, Generator
from functools import wraps
from typing import Any

from agentdb.core.signatures import parameters_of
from agentdb.runtime.scope import scopes
from agentdb.runtime.scope.host import expecting
from agentdb.runtime.scope.waiting import drive
from agentdb.runtime.tools.detection import Binding, declared, introduce, match
from agentdb.runtime.tools.requests import Pending, requests_of
from agentdb.runtime.tools.signature import Signature
from agentdb.runtime.tools.tool_call import ToolCall, result_of
from agentdb.source.project import hidden


def decorate(function: Callable[..., Any], name: str | None) -> Callable[..., Any]:
    tool = _Tool(function, name or getattr(function, "__name__", type(function).__name__))
    if inspect.isasyncgenfunction(function):
        wrapper = tool.async_generator()
    elif inspect.isgeneratorfunction(function):
        wrapper = tool.generator()
    elif inspect.iscoroutinefunction(function):
        wrapper = tool.coroutine()
    else:
        wrapper = tool.plain()
    return wraps(function)(wrapper)


class _Tool:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function = function
        try:
            self._python = parameters_of(function)
        except ValueError:  # much compiled code declares none
            self._python = inspect.signature(lambda *args, **kwargs: None)
        parameters = self._python.parameters.values()
        fixed = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._is_plain = all(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
        self._signature = Signature(
            name,
            tuple(self._python.parameters),
            frozenset(p.name for p in fixed if p.default is p.empty) - {"self", "cls"},
            next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None),
        )
        introduce(self._signature)
        declared.add(self._signature)

    async def _begin(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        asynchronous: bool,
        *,
        generator: bool = False,
    ) -> tuple[ToolCall | None, tuple[Any, ...], dict[str, Any]]:
        """The step, if this call is one, and the arguments to run the body with."""
        scope, signature = scopes.current(), self._signature
        if scope is None or scope.in_transport:
            return None, args, kwargs
        try:
            values, taken = self._bind(args, kwargs), None
        except TypeError:  # the call itself will say so
            return None, args, kwargs
        if expecting:

            def fits(request: Pending) -> Binding | None:
                return (
                    match(signature, values, request, None, scope.run.looks_further)
                    if request.name == signature.name
                    else None
                )

            taken = requests_of(scope.run).take(scope, fits)
        call = ToolCall(scope, signature, values, taken, function=self._function)
        if generator:
            call.is_generator()
        await call.begin(asynchronous)
        if call.changed is None:
            return call, args, kwargs
        bound = self._python.bind(*args, **kwargs)
        bound.arguments = {
            name: call.changed[name] for name in signature.parameters if name in call.changed
        }
        return call, bound.args, bound.kwargs

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        names = self._signature.parameters
        if self._is_plain and not kwargs and len(args) == len(names):  # inspect is slow
            return dict(zip(names, args, strict=True))
        return self._python.bind(*args, **kwargs).arguments

    def plain(self) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with hidden:
                call, args, kwargs = drive(self._begin(args, kwargs, False))
                if call is None:
                    return self._function(*args, **kwargs)
                if call.replaced:
                    return result_of(drive(call.outcome()))
                with call:
                    return call.returning(self._function(*args, **kwargs))
                return call.result

        return wrapper

    def coroutine(self) -> Callable[..., Any]:
        async def wrapper(*args: Any, **kwargs: Any) -> Any:
            with hidden:
                call, args, kwargs = await self._begin(args, kwargs, True)
                if call is None:
                    return await self._function(*args, **kwargs)
                if call.replaced:
                    return result_of(await call.outcome())
                with call:
                    return call.returning(await self._function(*args, **kwargs))
                return call.result

        return wrapper

    def generator(self) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            with hidden:
                call, args, kwargs = drive(self._begin(args, kwargs, False, generator=True))
                if call is None:
                    return (yield from self._function(*args, **kwargs))
                with call:
                    if not call.replaced:
                        body = call.delegating(self._function(*args, **kwargs))
                        return call.returning((yield from body))
                    while drive(call.has_item()):
                        yield call.item
                    return result_of(drive(call.outcome()))

        return wrapper

    def async_generator(self) -> Callable[..., Any]:
        async def wrapper(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            with hidden:
                call, args, kwargs = await self._begin(args, kwargs, True, generator=True)
                with call or hidden:
                    if call is not None and call.replaced:
                        while await call.has_item():
                            yield call.item
                        result_of(await call.outcome())
                        return
                    body = self._function(*args, **kwargs)
                    advance = body.asend(None)
                    while True:
                        try:
                            item = await advance
                        except StopAsyncIteration:
                            return
                        try:
                            advance = body.asend((yield call.yielding(item) if call else item))
                        except GeneratorExit:
                            if call:
                                call.resume()
                            await body.aclose()
                            raise
                        except BaseException as error:
                            advance = body.athrow(error)
                        if call:
                            call.resume()

        return wrapper
