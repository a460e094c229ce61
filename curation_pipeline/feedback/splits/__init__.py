"""Assigning judgements to the train, validation and test splits."""
