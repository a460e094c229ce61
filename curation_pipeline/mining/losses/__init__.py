"""Builds the table `sample_losses`: how hard each training judgement is.

table           the losses under held-out linear heads, or under an earlier checkpoint
score_file      the losses from the user's own function, computed only for new rows
user_function   loading, calling and versioning that function and its model
cache           the losses that the function has given in earlier runs
"""
