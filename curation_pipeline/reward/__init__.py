"""The reward model: its features, heads, training, evaluation and checkpoint."""
