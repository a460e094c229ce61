"""The final selection in the app: the best so many different pictures, the user's picks, and their export.

- `scores` ranks the files, with the user's labels in the model's place.
- `files` applies a rule to the grid's files, by the mechanism in `mining.curation.selection`.
- `histogram` counts the selection's scores, and `export` writes its files.
"""
