"""The built-in demo: a project with simulated labels, which is made when it is first needed.

`project` finds or makes it, `data` writes its files from the photographs in `photos/`, and `summary` says what a run
found.
"""
