"""Finding labels that look wrong and raters who are unreliable, and the consensus of the answers."""
