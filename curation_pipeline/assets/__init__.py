"""One module for each asset: what it reads, and the function that it calls. `graph` lists them.

An asset imports torch only inside its function, so that a run with nothing to do never loads it.
"""
