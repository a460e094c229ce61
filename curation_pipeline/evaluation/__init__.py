"""A model's figures, what they are held against (chance, other people, fewer labels), and what they allow to say."""
