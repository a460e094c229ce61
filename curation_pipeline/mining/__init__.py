"""What the data teaches: which labels look wrong, which judgements to train on, and what to label next."""
