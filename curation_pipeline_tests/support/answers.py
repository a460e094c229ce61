"""Simulated answers, written as the app stores them, for tests that need no running app."""

import json
import uuid

from curation_pipeline.core.hashing.digests import file_digest


def true_ratings(box):
    """Each image's rating from 1 to 5, by its name."""
    return {name: rating for scene in box.scenes for name, rating in scene.items()}


def give_stars(box, stars_by_name, aspect="reward", rater="ann"):
    """Adds an answer for each image, with its stars rounded. Returns the file of answers."""
    file = box.root / "curation_answers" / f"{aspect}.stars.jsonl"
    file.parent.mkdir(exist_ok=True)
    with file.open("a", encoding="utf-8") as lines:
        for name, stars in stars_by_name.items():
            answer = {
                "format_version": 1,
                "image": file_digest(box.photos / name),
                "rating": round(stars),
                "rater": rater,
                "paths": [name],
                "id": uuid.uuid4().hex,
            }
            lines.write(json.dumps(answer) + "\n")
    return file
