"""Loading a framework's adapter when the program imports the framework.

To add a framework, write its adapter beside this file and name it in `_PATCHES`. An adapter that
fails, as it may on a new version of the framework, gives a warning and never stops the program.
"""

from functools import partial
from importlib import import_module
from typing import Any

from agentdb.core.errors import describe
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.scope import scopes
from agentdb.runtime.scope.importer import when_imported
from agentdb.runtime.tools.detection import adapted_packages
from agentdb.system.remarks import say

# For each module of a framework, the function that patches it, as ADAPTER:FUNCTION.
_PATCHES: dict[str, str] = {
    "agents": "openai_agents:patch",
    "langchain_core.tools.base": "langchain:patch",
    "langgraph.pregel": "langgraph:patch",
    "langgraph.store.memory": "langgraph:patch_store",
    "livekit.agents": "livekit:patch",
    "mcp": "mcp:patch",
    "pydantic_ai": "pydantic_ai:patch",
}


def install() -> None:
    for module, patch in _PATCHES.items():
        adapted_packages.add(module.partition(".")[0])
        when_imported(module, partial(_adapt, patch))


def _adapt(patch: str, module: Any) -> None:
    adapter, _, function = patch.partition(":")
    try:
        getattr(import_module(f"{__package__}.{adapter}"), function)(module)
    except Exception as error:
        scope = scopes.current()
        warn = recorder_of(scope).journal.warn if scope else say
        warn(
            f"This version of {module.__name__} is not supported ({describe(error)}). "
            "Its model calls are recorded, but its tools may be only observed."
        )
