"""How good a head's outputs are on judgements that it has not seen.

evaluation_set   held-out rows of one source, and the figures on them
metrics          a kind's metrics, on some of a task's rows
intervals        the bootstrap that gives each figure its 95% interval
resampled        means and correlations of many resamples at once
"""
