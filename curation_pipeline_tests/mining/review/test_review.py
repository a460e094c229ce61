"""Which labels and raters the table `review_queue` marks."""

import numpy as np
import pytest
from PIL import Image

from curation_pipeline.feedback.kinds.base import Predictions
from curation_pipeline.mining.review.mistake_shares import confusion_share
from curation_pipeline_tests.support.projects import QUICK_TRAINING, Sandbox, read_rows, study, write_rows


def test_planted_mistakes_are_flagged_with_the_right_label_suggested(mixed):
    queue = mixed.rows("review_queue")
    flagged = {(row["source"], row["row"]) for row in queue if row["flagged"] and row["kind"] in ("rating", "pair")}
    assert len(flagged & mixed.wrong) >= 0.75 * len(flagged | mixed.wrong)
    assert [row["suspicion"] for row in queue] == sorted((row["suspicion"] for row in queue), reverse=True)
    for row in (row for row in queue if row["flagged"] and (row["source"], row["row"]) in mixed.wrong):
        assert row["verdict"] == "likely_wrong"
        assert row["suggested_label"] != row["label"]


@pytest.mark.slow
def test_conflicts_cycles_ties_and_an_unreliable_rater(embedded):
    def three_raters(rows):
        rows[:6] = [
            rows[0] | {"winner": "a"},
            rows[3] | {"winner": "a"},
            rows[1] | {"winner": "b"},
            rows[6] | {"winner": "tie"},
        ]
        flipped = [row | {"rater": "z", "winner": "ab"[row["winner"] == "a"]} for row in rows[10:60]]
        return [row | {"rater": name} for name in "xy" for row in rows] + flipped

    box = embedded(15).with_feedback("pair").edit("pair.csv", three_raters)
    box.run("review_queue")
    queue = {row["row"]: row for row in box.rows("review_queue")}
    assert ["cycle" in queue[row]["issues"] for row in range(5)] == [True, True, True, False, False]
    assert queue[3]["verdict"] == "ambiguous"
    assert {"conflict", "unreliable_rater"} <= set(queue[max(queue)]["issues"])
    assert {row["rater"]: row["unreliable"] for row in box.rows("raters")} == {"x": False, "y": False, "z": True}


@pytest.mark.slow
def test_a_near_duplicate_across_splits_is_listed_and_left_out_of_evaluation(tmp_path, resnet):
    box = Sandbox(tmp_path, resnet).with_images(10).with_feedback("rating")
    Image.open(box.photos / "s0_0.png").save(box.photos / "s4_0.png", compress_level=0)
    box.run("evaluation", select={"strategy": "random"}, **QUICK_TRAINING)
    assert sorted((row["splits"], row["leaked"]) for row in box.rows("near_duplicates")) == [
        (["test"], True),
        (["train"], False),
    ]
    tested = sum(row["split"] == "test" for row in read_rows(box.root / "rating.csv"))
    figures = [row for row in box.rows("evaluation") if row["split"] == "test"]
    assert {(row["leaked"], row["images"]) for row in figures} == {(1, tested - 1)}
    assert {row["n"] for row in figures if not row["metric"].startswith("pairs_")} == {tested - 1}


def test_the_share_of_confused_classes_is_estimated():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, (6000, 4))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    for share in (0, 0.2):
        given = np.where(rng.random(6000) < share, truth ^ 1, truth)
        assert (
            abs(confusion_share(Predictions(logits[:, None], given[:, None], np.ones((6000, 1), bool))) - share) < 0.05
        )


@pytest.mark.slow
@pytest.mark.parametrize("matter", ["taste", "fact"])
def test_a_dissenting_class_is_flagged_in_a_matter_of_fact_but_not_of_taste(embedded, matter):
    box = embedded(40)
    rng = np.random.default_rng(0)
    truth = study(box)
    seen = [(name, rater, value) for name, value in truth.items() for rater in "abcde"]
    noise = {"taste": lambda v: rng.normal(v, 1), "fact": lambda v: rng.uniform(1, 5) if rng.random() < 0.15 else v}
    rows = [{"image": n, "rater": r, "class": np.digitize(noise[matter](v), [2.3, 3.7])} for n, r, v in seen]
    write_rows(box.root / "class.csv", rows)
    box.run("review_queue", feedback=[{"kind": "class", "path": "class.csv"}])
    wrong = {n for n, row in enumerate(rows) if row["class"] != np.digitize(truth[row["image"]], [2.3, 3.7])}
    queue = box.rows("review_queue")
    flagged, wrong = {row["row"] for row in queue if row["flagged"]}, wrong & {row["row"] for row in queue}
    assert not flagged if matter == "taste" else len(flagged & wrong) > 0.8 * len(flagged | wrong)
