"""Threads, tasks, clocks and chance, which must come out the same in a replay."""
