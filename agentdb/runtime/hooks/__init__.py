"""Patches on Python and on libraries, which bring what the program does to the boundary."""
