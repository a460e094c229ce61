"""Changes to the ratings of a sandbox project, each of which makes the next run train a new candidate."""


def invert_training_ratings(box):
    """Makes the candidate clearly worse, since the validation ratings stay as they are."""

    def inverted(row):
        return row | {"rating": 6 - float(row["rating"])} if row["split"] == "train" else row

    return box.edit("rating.csv", lambda rows: [inverted(row) for row in rows])


def nudge(box):
    """Makes the candidate differ, but be no worse."""
    return box.edit("rating.csv", lambda rows: [rows[0] | {"rating": float(rows[0]["rating"]) + 0.05}, *rows[1:]])
