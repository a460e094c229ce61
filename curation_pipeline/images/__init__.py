"""Where images live, what identifies them, and how they are decoded."""
