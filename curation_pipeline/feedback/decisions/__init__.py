"""A reviewer's decisions to keep, fix or drop a label, and how they are applied to the feedback.

saved         a decision, and the files that hold them
applying      lays decisions over the judgements
corrections   what a label may be corrected to
migration     keeps decisions valid that were saved under older ids or class numbers
"""
