"""Seeing what the program does to the world: to files, databases, connections and processes."""
