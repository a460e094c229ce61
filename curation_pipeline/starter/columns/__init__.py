"""Guessing what kind of feedback a table holds, and in which columns.

`guessing` is the way in. It hands a table of `pairs` or of `single_images` to that module, and `ratings` picks the
columns of numbers that are ratings. They judge by a `profile` of what the columns hold, and by a `vocabulary` of what
people call them.
"""
