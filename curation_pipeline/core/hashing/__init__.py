"""Versions of code and of Python objects, from which keys are made."""
