"""Fine-tuning the encoder with its heads, in one process or many."""
