"""Checkpoints: trained heads, with all that is needed to use them again.

checkpoint      the heads and their encoder's identity, and their folder
old_formats     reads what earlier formats did not store
training_keys   what a checkpoint was trained on, so that it is never tested on the same
vectors         the cached vectors that a checkpoint's heads read
scoring         scores for many images from those vectors
stored          what the asset `reward_checkpoint` returns
"""
