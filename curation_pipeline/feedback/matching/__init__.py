"""Turns parsed records into rows of the `judgements` table.

table          finds each record's images, and gives it a group, a split and a status
sample_ids     gives each judgement an id that outlasts sorting its file
final_splits   corrects splits that would train nothing, or that share images
unlabelled     makes rows without labels, for a project that has its own loss and no feedback
"""
