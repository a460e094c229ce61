"""Assigns judgements to the train, validation and test splits.

assignment   the split that a hash gives, images that lie in two splits, and folds
names        the split that a word such as `test` or `val2017` states
stated       the split that follows from where a feedback file or an image lies
"""
