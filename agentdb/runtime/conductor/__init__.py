"""The built-in program of `fork --tools`, which drives a conversation that has no program.

It runs in a fork's own process, and its calls cross the boundary as any program's do. So edits,
budgets, the fence and private files need no code here.
"""
