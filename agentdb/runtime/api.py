"""What a program calls to record itself, or to say more about its run."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, overload

from agentdb.config import load_config
from agentdb.core.errors import StoreError
from agentdb.core.events import NOTE, new_run_id
from agentdb.core.text import storable
from agentdb.runtime import capture
from agentdb.runtime import scope as scopes
from agentdb.runtime.block import Block
from agentdb.runtime.boundary import describe
from agentdb.runtime.capture.decorator import decorate
from agentdb.runtime.instrument.retrofit import Retrofit
from agentdb.runtime.journal import say
from agentdb.runtime.project import Project
from agentdb.runtime.recorder import Recorder
from agentdb.runtime.scope import Lane, Scope, within
from agentdb.store.runs import tag_events
from agentdb.store.store import Store

F = TypeVar("F", bound=Callable[..., Any])


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, name: str | None = None) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, name: str | None = None) -> Any:
    """Make each call of a function a step, which a replay serves instead of running."""
    if function is None:
        return lambda function: tool(function, name=name)  # type: ignore[call-overload]
    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorate(function.__func__, name))
    return decorate(function, name)


def tag(tags: Mapping[str, Any] | None = None, /, **more: Any) -> None:
    """Tag the current run. Outside a run this does nothing."""
    if scope := scopes.current():
        events = tag_events({**(tags or {}), **more}, scope.recorder.redactor)
        for event in events:
            event.parent_step = scope.step
        scope.recorder.record(*events)


def note(text: object) -> None:
    """Leave a note at this point of the current run."""
    if scope := scopes.current():
        recorder = scope.recorder
        recorder.record(recorder.event(NOTE, scope, data={"text": storable(str(text))}))


def span(name: str) -> Block[None]:
    """Name the steps made inside the block, such as those of one sub-agent."""
    return Block(_span(name))


@contextmanager
def _span(name: str) -> Iterator[None]:
    scope, name = scopes.current(), storable(str(name))
    if scope is None:
        yield
        return
    with within(scope._replace(span=f"{scope.span}/{name}" if scope.span else name)):
        yield


@dataclass(frozen=True)
class ActiveRun:
    """The run that an `agentdb.record()` block is part of."""

    run_id: str
    name: str | None

    @property
    def id(self) -> str:
        return self.run_id


def record(
    name: str | None = None,
    *,
    tags: Mapping[str, Any] | None = None,
    db: str | os.PathLike[str] | None = None,
) -> Block[ActiveRun]:
    """Record the block as a run. Inside another run, it is a span of that one."""
    return Block(_record(name, tags or {}, db))


@contextmanager
def _record(
    name: str | None, tags: Mapping[str, Any], db: str | os.PathLike[str] | None
) -> Iterator[ActiveRun]:
    if outer := scopes.current():
        tag(tags)
        with _span(name or "record"):
            yield ActiveRun(outer.recorder.run_id, name)
        return
    config = load_config()
    try:
        store = Store(db, create=True)
    except StoreError as error:
        say(f"{error.message} The program goes on, but is not recorded.")
        store = None
    capture.install()
    loaded = _already_loaded(config.root, config.exclude, config.tools)
    recorder = Recorder(store, new_run_id(), config, loaded.project, None)
    recorder.requests.on_request = loaded.look_for
    recorder.begin("record", name)
    failure = None
    try:
        with within(Scope(recorder, Lane())):
            tag(tags)
            yield ActiveRun(recorder.run_id, name)
    except BaseException as error:
        failure = describe(error) if not isinstance(error, SystemExit) or error.code else None
        raise
    finally:
        recorder.finish(None, failure)
        if store:
            store.close()


@cache
def _already_loaded(root: Path, exclude: tuple[str, ...], tools: tuple[str, ...]) -> Retrofit:
    script = getattr(sys.modules["__main__"], "__file__", None)
    return Retrofit(Project(root, exclude, [Path(script).parent] if script else []), tools)
