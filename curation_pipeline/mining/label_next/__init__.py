"""Choosing the images or pairs that are most worth labelling next."""
