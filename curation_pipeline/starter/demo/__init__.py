"""The built-in demo: a project with simulated labels, which is made when it is first needed."""
