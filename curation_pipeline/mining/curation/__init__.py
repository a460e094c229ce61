"""Scoring a project's images with its checkpoint, and choosing those to keep.

- `image_scores` makes the table of that name. `marked_shares` scores the aspects that have only masks.
- `labels` puts the user's labels in the place of the model's scores, with `items`, `estimates` and `votes`.
- `ranking` orders the images by those scores. The app's cut uses it too.
- `curated_images` makes the table of that name. `aspects` chooses the aspect to go by, `rules` applies the settings
  under `curate`, `issues` leaves out faulty images, and `versions` keeps one version of each picture.
"""
