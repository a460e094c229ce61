"""Typed settings, and the project file that holds them."""
