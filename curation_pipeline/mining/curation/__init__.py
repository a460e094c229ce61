"""Scoring a project's images with its checkpoint, and choosing those to keep.

- `image_scores` makes the table of that name. `marked_shares` scores the aspects that have only masks.
- `labels` puts the user's labels in the place of the model's scores, with `items`, `estimates` and `votes`.
- `ranking` orders the images by those scores. `issues` looks up their faults, and `versions` chooses the version that
  stands for each picture.
- `selection` applies a `selection_rule`, such as "the best 30", with the user's picks. The app uses it too.
- `curated_images` makes the table of that name by the `rules` under `curate`, for the aspect that `aspects` chooses.
  `app_choices` makes it by the selection that was chosen in the app.
"""
