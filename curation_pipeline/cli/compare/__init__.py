"""`curation compare`: scorers against held-out feedback, and generators against each other."""
