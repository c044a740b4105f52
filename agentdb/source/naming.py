"""Which function a person means by a name, as in `agentdb break refund`."""

from agentdb.source.project import names_function


def is_meant(spec: str, file: str, function: str) -> bool:
    """Say whether `spec` means the function with this qualified name in this project file.

    The name may be shortened: `refund` means the method `Shop.refund` too.
    """
    names = (function, function.replace(".<locals>", ""), function.rpartition(".")[2])
    return any(names_function(spec, file, name) for name in names)
