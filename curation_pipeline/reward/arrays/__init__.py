"""Helpers on plain arrays, which know nothing of judgements.

indexing      distinct indices and their positions, in linear time
factorising   a number for each text of a column
hashing       digests, and 64-bit keys that stay the same between runs
percentiles   percentiles of values among themselves, and against stored quantiles
pca           principal axes
"""
