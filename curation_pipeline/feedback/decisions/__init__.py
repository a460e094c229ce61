"""A reviewer's decisions to keep, fix or drop a label, and how they are applied to the feedback."""
