"""How things are worded and laid out in a terminal."""
