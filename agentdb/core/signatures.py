"""A function's parameters, read without evaluating its annotations.

From Python 3.14 an annotation is evaluated when it is first asked for, and `inspect.signature`
asks. That runs the program's code, and fails for a name that only type checkers import.
"""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from agentdb.core.objects import class_attribute


def parameters_of(function: Callable[..., Any]) -> inspect.Signature:
    """Return its signature, which may lack the annotations. Raises as `inspect.signature` does."""
    if sys.version_info < (3, 14):
        return inspect.signature(function)
    return annotated_signature(_unannotated(function))


def annotated_signature(function: Callable[..., Any]) -> inspect.Signature:
    """For a caller that needs the annotations. Those that were deferred are given as text."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)


def _unannotated(function: Any) -> Any:
    """Return a callable with the same parameters. Even to give them as text, Python evaluates."""
    if type(function) is MethodType:
        return MethodType(_unannotated(function.__func__), function.__self__)
    function = inspect.unwrap(function, stop=lambda each: hasattr(each, "__signature__"))
    if hasattr(function, "__signature__"):
        return function
    if type(function) is MethodType:
        return _unannotated(function)
    if type(function) is partial:
        return partial(_unannotated(function.func), *function.args, **function.keywords)
    if type(function) is FunctionType:
        bare = FunctionType(
            function.__code__, {}, None, function.__defaults__, function.__closure__
        )
        bare.__kwdefaults__ = function.__kwdefaults__
        return bare
    call = class_attribute(type(function), "__call__")
    if type(call) is not FunctionType and isinstance(function, type):
        call = class_attribute(function, "__init__")
    return MethodType(_unannotated(call), function) if type(call) is FunctionType else function
