"""Which hits of a probe the running program keeps. A reader counts on the same numbers."""

from typing import Final

# Between two steps, a probe keeps the values of its first few hits and of its last few.
FIRST: Final = 3
LAST: Final = 3
