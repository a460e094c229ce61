"""Judgements as arrays. A *task* is what one head learns from: the judgements of one aspect that share that head.

task             the arrays and their indices. Start here
items, sources   what a task's head scores, and where its judgements come from
building         makes tasks from the table `judgements`, with `scale_matching`
questions        which judgements are repeated answers
source_scales    which sources share a scale, and the maps to the standard one
batches, losses  padded batches of judgements, and the loss of each
folds            folds for cross-validation
agreement        how far judgements of the same images agree
digests          hashes by which stored fits are found again
"""
