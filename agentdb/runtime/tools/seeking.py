"""Looking for the functions behind the tools that a reply asks for, before the program calls them.

A project's functions all have a prologue. Any other function gets one here, and only when it is
registered under a name that a model has just used.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType, FunctionType

from agentdb.core.objects import attributes_of
from agentdb.runtime.scope.host import Run
from agentdb.runtime.tools import mentions, nearby
from agentdb.runtime.tools.detection import (
    adapted_names,
    adapted_packages,
    has_likely_guess,
    is_listed,
    is_projects_own,
)
from agentdb.runtime.tools.diverting import divert, site_of
from agentdb.runtime.tools.named import seek_named
from agentdb.runtime.tools.registrations import (
    is_running,
    registered,
    running_methods,
)
from agentdb.runtime.tools.requests import Evidence, Found, Pending, Registration, requests_of
from agentdb.source.project import Project


def seek_requested(run: Run, requests: list[Pending]) -> None:
    """Note on each request which functions are registered under its name."""
    project = run.project
    seek_named(project, {request.name for request in requests})
    wanted = [request for request in requests if _needs_search(request, run)]
    if not wanted:
        return
    names = {request.name for request in wanted}
    found = _prepared(project, registered(names, nearby.nearby(project)))
    for request in wanted:
        name = request.name
        request.found = found.get(name) or {}
        if request.found or request.is_forced:
            continue
        request.found = _far_away(run, name)
        if not (is_listed(request) or has_likely_guess(request)):
            request.found = {**_executors(project), **request.found}


def _needs_search(request: Pending, run: Run) -> bool:
    """A search takes time, so there is none for a tool that will be seen anyway."""
    memory = requests_of(run).memory
    if request.name in adapted_names:
        return False
    if request.name in memory.missed:
        return True
    return request.name not in memory.guessed and not is_projects_own(request)


def _far_away(run: Run, name: str, at_least: Evidence = Evidence.NAME) -> dict[int, Found]:
    """Search the whole process, as when the model was asked from another thread or task.

    That is done once, for all the tools on offer. It is done again only if a function that it
    found has since been replaced, which shows as a call that nothing answered.
    """
    memory = requests_of(run).memory
    is_stale = name in memory.missed and memory.far_away.get(name)
    if is_stale or name not in memory.far_away:
        unsought = requests_of(run).offered_tools - memory.far_away.keys() - adapted_names
        names = {name, *unsought}
        memory.far_away |= {each: [] for each in names}
        for registration in registered(names, nearby.everywhere(names)):
            memory.far_away[registration[0]].append(registration)
    strong = (each for each in memory.far_away[name] if each[2] >= at_least)
    return _prepared(run.project, strong).get(name, {})


def _executors(project: Project) -> dict[int, Found]:
    """The functions to which an installed agent may hand any call, such as `self.env.execute`."""
    frames = nearby.asking_frames()
    installed = [each for each in frames if not project.name_of(each.f_code.co_filename)]
    under_way = {id(frame.f_code) for frame in installed}
    registrations = [
        ("", function, Evidence.EXECUTOR)
        for frame in installed
        for function in _executors_of(frame)
        if id(function.__code__) not in under_way
    ]
    return _prepared(project, registrations).get("", {})


def _executors_of(frame: FrameType) -> list[FunctionType]:
    """Those of the frame's own package: globals, and methods of `self` and its attributes."""
    named = (each for each in nearby.globals_named_by(frame) if type(each) is FunctionType)
    functions = list(filter(is_running, named))
    agent = frame.f_locals.get("self")
    if agent is not None:
        for cls in {type(agent), *map(type, attributes_of(agent).values())}:
            functions += running_methods(cls)
    package = nearby.package_of(frame.f_globals.get("__name__"))
    return [each for each in functions if nearby.package_of(each.__module__) == package]


def seek_mentioned(
    run: Run, reply: str, prompt: Callable[[], str]
) -> Iterator[tuple[str, bool, dict[int, Found]]]:
    """The tools that a reply calls in its text: a name, whether from code, and the functions."""
    found = {name: (name, False, each) for name, each in _seek_fenced(run, reply, prompt)}
    for mention in _seek_written(run, reply, prompt):
        found.setdefault(mention[0], mention)
    yield from found.values()


def _seek_fenced(
    run: Run, reply: str, prompt: Callable[[], str]
) -> Iterator[tuple[str, dict[int, Found]]]:
    """The tools whose names open the reply's code blocks.

    That is usually just a language. So only an object with the name and a description counts.
    """
    fenced = mentions.names_on_fences(reply)
    if not fenced:
        return
    for name in sorted(mentions.offered_in(prompt(), fenced) - adapted_names):
        if found := _far_away(run, name, Evidence.TOOL):
            yield name, found


def _seek_written(
    run: Run, reply: str, prompt: Callable[[], str]
) -> Iterator[tuple[str, bool, dict[int, Found]]]:
    memory, project = requests_of(run).memory, run.project
    in_code, in_prose = mentions.names_in_code(reply), mentions.names_in_prose(reply)
    if not (in_code or in_prose):
        return
    names = mentions.offered_in(prompt(), [*in_prose, *in_code])
    # The provider may hold the prompt, and code may call a function that an earlier reply defined.
    names |= memory.mentioned.intersection(in_prose + in_code)
    earlier = memory.called_from_code if in_code else set()
    names = (names | earlier) - adapted_names
    if not names:
        return
    seek_named(project, names)
    for name, found in _prepared(project, registered(names, nearby.nearby(project))).items():
        is_code = name in in_code or name not in in_prose
        memory.mentioned.add(name)
        if is_code:
            memory.called_from_code.add(name)
        yield name, is_code, found


def _prepared(
    project: Project, registrations: Iterable[Registration]
) -> dict[str, dict[int, Found]]:
    """Give each function a prologue. Returns them by the tool's name and the id of their code."""
    found: dict[str, dict[int, Found]] = {}
    for name, function, evidence in registrations:
        if _is_off_limits(function, project) or not (site_of(function) or divert(function)):
            continue
        site, code = site_of(function), function.__code__
        assert site is not None
        known = found.setdefault(name, {}).get(id(code))
        if known is None or known.evidence < evidence:
            found[name][id(code)] = Found(code, site.signature, evidence)
    return found


def _is_off_limits(function: FunctionType, project: Project) -> bool:
    filename = function.__code__.co_filename
    if project.name_of(filename):
        return False
    package = nearby.package_of(function.__globals__.get("__name__"))
    is_basic = package in sys.stdlib_module_names or package == "agentdb"
    return is_basic or package in adapted_packages or project.excludes(filename)
