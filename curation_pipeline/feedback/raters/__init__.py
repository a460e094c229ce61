"""Statistics of raters and their answers that need no model."""
