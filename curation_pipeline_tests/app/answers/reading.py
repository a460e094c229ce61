"""What the pipeline makes of a project's answers."""

from curation_pipeline_tests.support.routes import Routes


def judgements(box):
    """Runs the step that reads the feedback, and returns its rows."""
    return box.run("judgements").table("judgements").to_pylist()


def used_by_pipeline(box):
    """Returns the labels that a run uses, keyed as by `Routes.stored`."""
    return {
        (row["aspect"], row["source"].split(".")[-2], row["rater"], *sorted(row["image_ids"])): row["label"]
        for row in judgements(box)
        if row["status"] == "ok"
    }


def decide(box, image, action, label=None):
    """Makes a review decision about the one answer to this image that counts."""
    (row,) = [row for row in judgements(box) if row["image_ids"] == [image] and row["status"] == "ok"]
    Routes(box).ask("decide", sample_id=row["sample_id"], action=action, was=row["label"], label=label)


def files_of(box):
    """Returns the bytes of each file of answers, by its name."""
    return {path.name: path.read_bytes() for path in (box.root / "curation_answers").glob("*.jsonl")}
