"""Everything on disk: the embedding cache, the work folder, and their locks."""
