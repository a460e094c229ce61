"""Each asset's work as a plain function: stored inputs in, an unpublished output out.

A stage imports torch only inside the function that computes, so that a run with nothing to do never loads it.
"""
