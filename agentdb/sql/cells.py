"""One value of a query's result, spelled alike whichever engine gave it."""

import math
from datetime import datetime
from decimal import Decimal
from typing import Any

from agentdb.core.values import to_json


def flat_cell(value: Any) -> Any:
    """Return the value for a table: a list, an object or a boolean becomes JSON text."""
    value = plain_cell(value)
    return to_json(value) if isinstance(value, list | dict | bool) else value


def plain_cell(value: Any) -> Any:
    """Return the value in the types that JSON has."""
    match value:
        case None | str() | int():
            return value
        case float() if math.isnan(value):
            return "NaN"
        case float() if math.isinf(value):
            return "Infinity" if value > 0 else "-Infinity"
        case float():
            return value
        case Decimal():
            if value == int(value):
                return int(value)
            return float(value) if Decimal(repr(float(value))) == value else str(value)
        case datetime():
            return value.isoformat(" ", "auto" if value.microsecond % 1000 else "milliseconds")
        case bytes():
            return value.hex()
        case list() | tuple():
            return [plain_cell(item) for item in value]
        case dict():
            return {str(plain_cell(key)): plain_cell(item) for key, item in value.items()}
    return str(value)
