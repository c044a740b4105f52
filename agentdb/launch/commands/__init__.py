"""From the command that a user types to the Python program behind it. `reading` is the way in."""
