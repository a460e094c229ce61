"""What keeping, fixing and dropping some flags does to the others."""

import json

import numpy as np
import pytest

from curation_pipeline_tests.support.projects import study

pytestmark = pytest.mark.slow


def decide(box, decisions):
    """Runs review with these decisions, and returns the flagged sample ids."""
    (box.root / "review_decisions.json").write_text(json.dumps({"decisions": decisions}))
    box.run("review_queue")
    return {row["sample_id"] for row in box.rows("review_queue") if row["flagged"]}


@pytest.mark.parametrize("kind", ["rating", "pair"])
def test_deciding_some_flags_leaves_the_others(embedded, kind):
    box = embedded(30).with_feedback(kind, wrong_every=11)
    flagged = decide(box, [])
    queue = [row for row in box.rows("review_queue") if row["flagged"]]
    assert len(queue) >= 5
    actions = ["drop", "fix", "drop", "keep"] * len(queue)
    decisions = [
        {"sample_id": row["sample_id"], "action": action, "label": row["suggested_label"]}
        for row, action in zip(queue[:-2], actions, strict=False)
    ]
    assert decide(box, decisions) == {row["sample_id"] for row in queue[-2:]}
    left = {row["sample_id"]: row["suspicion"] for row in box.rows("review_queue")}
    assert all(left[row["sample_id"]] > row["suspicion"] for row in queue[-2:])
    assert decide(box, decisions[:1]) == flagged - {queue[0]["sample_id"]}


def test_dropping_honest_labels_and_a_mask_flags_no_others(embedded):
    box = embedded(30).with_feedback("rating", "mask")
    before = decide(box, [])
    queue = box.rows("review_queue")
    ratings = [row for row in queue if row["kind"] == "rating"]
    masks = [row for row in queue if row["kind"] == "mask"]
    dropped = [*ratings[::3], masks[0]]
    box.set(cache="fresh")
    assert decide(box, [{"sample_id": row["sample_id"], "action": "drop"} for row in dropped]) <= before


def test_dropping_an_unreliable_raters_worst_labels_does_not_clear_the_rater(embedded):
    box = embedded(30)
    study(box, raters=5, noise=0.4)
    rng = np.random.default_rng(0)
    box.edit("rating.csv", lambda rows: [row | {"rating": rng.integers(1, 6)} for row in rows[:100]] + rows[100:])
    flagged = sorted(decide(box, []))
    assert len(flagged) >= 20
    assert decide(box, [{"sample_id": sample, "action": "drop"} for sample in flagged[3:]]) >= set(flagged[:3])
    assert [row["rater"] for row in box.rows("raters") if row["unreliable"]] == ["r0"]
