"""Training a candidate checkpoint, and deciding whether it takes the place of the one in use."""
