"""What a model's figures are to be held against: chance, other people, and fewer labels."""
