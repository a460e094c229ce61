"""Whole stars, likes and repeated votes, through the whole graph."""

from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.stats import spearmanr

from curation_pipeline.errors import ConfigError
from curation_pipeline.evaluation.headlines import headlines
from curation_pipeline_tests.support.projects import QUICK_TRAINING, Sandbox, one_pool, read_rows, study

pytestmark = pytest.mark.slow

ANY_SUBSET = {"select": {"strategy": "random"}}  # the quickest, for tests that do not look at the subset


@pytest.fixture(scope="module")
def starred(tmp_path_factory, resnet):
    box = Sandbox(tmp_path_factory.mktemp("starred"), resnet).with_images(25, unlabelled=2)
    box.truth = study(box, raters=5, noise=1.0)
    box.set(label_next={"budget": 12}).run()
    return box


@pytest.fixture(scope="module")
def pooled(tmp_path_factory, resnet):
    box = Sandbox(tmp_path_factory.mktemp("pooled"), resnet).with_images(10)
    box.truth = one_pool(box)
    box.set(label_next={"budget": 12}, evaluation={"compare": False}, **ANY_SUBSET).run()
    return box


def against_truth(box, column):
    return spearmanr([(row[column], box.truth[row["path"]]) for row in box.rows("consensus")]).statistic


def sentences(box):
    return " ".join(box.project.metadata("report")["conclusions"])


@pytest.mark.parametrize("name", ["starred", "pooled"])
def test_disagreement_is_not_error_and_the_consensus_beats_the_mean(name, request):
    box = request.getfixturevalue(name)
    assert not any(row["flagged"] for row in box.rows("review_queue"))
    assert not any(row["unreliable"] for row in box.rows("raters"))
    assert box.project.metadata("reward_checkpoint")["data"] == "all"
    assert len(box.rows("consensus")) == len(box.truth)
    assert against_truth(box, "consensus") > against_truth(box, "mean") + 0.01
    assert all(row["low"] <= row["consensus"] <= row["high"] for row in box.rows("consensus"))


def test_counts_means_biases_and_suggestions_are_on_the_users_scale(starred):
    given = read_rows(starred.root / "rating.csv")
    for row in starred.rows("consensus"):
        ratings = [int(answer["rating"]) for answer in given if answer["image"] == row["path"]]
        assert (row["n"], row["mean"]) == (5, pytest.approx(np.mean(ratings)))
    assert {row["suggested_label"] for row in starred.rows("review_queue")} <= set("12345")
    bias = [row["bias"] for row in starred.rows("raters")]
    assert bias[0] < -0.2 < 0.2 < bias[-1]


def test_the_headline_is_against_the_means_beside_what_the_truth_itself_would_reach(starred):
    (headline,) = headlines(starred.project.table("evaluation"))
    row = headline.row
    assert (row["split"], row["metric"], row["images"], row["groups"], headline.chance) == (
        "cv",
        "srcc_means",
        100,
        25,
        0,
    )
    assert headline.ceiling == pytest.approx(against_truth(starred, "mean"), abs=0.04)
    assert "on 100 images in 25 groups" in sentences(starred)
    assert [point["share"] for point in starred.rows("learning_curve")] == [0.125, 0.25, 0.5, 1]


def test_one_pool_has_a_figure_for_unseen_images_beside_the_other_raters(pooled):
    (headline,) = headlines(pooled.project.table("evaluation"))
    votes = read_rows(pooled.root / "pair.csv")
    best = np.mean([(pooled.truth[v["image_a"]] > pooled.truth[v["image_b"]]) == (v["winner"] == "a") for v in votes])
    assert (headline.row["split"], headline.row["groups"], headline.chance) == ("cv", 40, 0.5)
    assert headline.ceiling == pytest.approx(best, abs=0.04)
    assert 0.6 < headline.row["low"] < headline.row["value"] < best
    assert "Bradley-Terry" in sentences(pooled)


@pytest.mark.parametrize("share", [0.1, 0.3, 0.7])
def test_the_subset_spreads_over_questions_before_it_repeats_one(starred, tmp_path, share):
    box = starred.copy_to(tmp_path / "copy")
    box.run("hard_subset", select={"top_ratio": share})
    counts = Counter(row["image_ids"][0] for row in box.rows("hard_subset"))
    answers = [counts[row["image_ids"][0]] for row in box.rows("sample_losses")]
    assert (max(answers) - min(answers), counts.total()) == (1, int(share * len(answers) + 1e-9))


def test_label_next_asks_for_new_images_and_for_more_votes_on_open_questions(starred, pooled):
    assert [row["answers"] for row in starred.rows("label_next")] == [0] * 8 + [5] * 4
    asked = {frozenset((v["image_a"], v["image_b"])) for v in read_rows(pooled.root / "pair.csv")}
    again = [row["paths"] for row in pooled.rows("label_next") if row["answers"]]
    assert (len(again), set(map(frozenset, again)) <= asked) == (3, True)
    assert max(abs(pooled.truth[a] - pooled.truth[b]) for a, b in again) < 1


def test_label_next_says_when_it_draws_its_candidates(starred, tmp_path):
    assert "note" not in starred.project.metadata("label_next")
    box = starred.copy_to(tmp_path / "copy")
    project = box.run("label_next", label_next={"budget": 12, "kind": "pair", "pairs": "any"})
    assert project.metadata("label_next")["note"] == "New pairs were sought among 2,500 drawn at random from 5,778."


def test_side_tables_are_exported(starred, tmp_path):
    for table in ("consensus", "raters", "evaluation", "learning_curve", "training"):
        for suffix, read in ((".csv", read_rows), (".parquet", pq.read_table)):
            starred.cli("export", tmp_path / (table + suffix), "--table", table)
            assert len(read(tmp_path / (table + suffix))) == len(starred.rows(table))
    with pytest.raises(ConfigError, match="without images"):
        starred.cli("export", tmp_path / "folder", "--table", "raters")


def test_one_wild_value_hides_no_other_mistake_and_moves_no_score(embedded):
    box = embedded(30).with_feedback("rating", wrong_every=9).set(**QUICK_TRAINING, **ANY_SUBSET)
    box.edit("rating.csv", lambda rows: [rows[0], rows[1] | {"rating": 999}, *rows[2:]]).run()
    queue = box.rows("review_queue")
    assert (queue[0]["label"], queue[0]["issues"]) == ("999", ["wild_value"])
    assert float(queue[0]["suggested_label"]) <= 5
    flagged = {(row["source"], row["row"]) for row in queue if row["flagged"]}
    assert len(flagged & box.wrong) >= 0.75 * len(box.wrong)
    assert max(row["score"] for row in box.rows("image_scores")) < 6
    assert "Correct the rating 999 of s0_1.png in rating.csv" in sentences(box)


def test_with_few_labels_it_says_so_and_flags_nothing(embedded):
    box = embedded(15).with_feedback("rating", wrong_every=5).edit("rating.csv", lambda rows: rows[:15])
    box.run(**QUICK_TRAINING, **ANY_SUBSET)
    assert not any(row["flagged"] for row in box.rows("review_queue"))
    assert "too few labels, or the model knows too little" in sentences(box)


def test_a_model_that_knows_a_rare_class_is_better_than_chance_whatever_its_accuracy(embedded):
    box = embedded(40).edit("rating.csv", lambda rows: [row | {"class": float(row["rating"]) > 4.5} for row in rows])
    project = box.run(
        "evaluation", feedback=[{"kind": "class", "path": "rating.csv"}], evaluation={"compare": False}, **ANY_SUBSET
    )
    (headline,) = headlines(project.table("evaluation"))
    assert (headline.chance > 0.8, headline.beats_base_rates) == (True, True)
    assert project.metadata("reward_checkpoint")["heads"]["reward/classes"]["skill"]["beats_chance"]


def test_rows_that_were_pasted_twice_give_no_ceiling_and_no_surer_consensus(embedded):
    box = embedded(15).set(**QUICK_TRAINING, **ANY_SUBSET)

    def width(upto):
        box.run(upto)
        return np.mean([row["high"] - row["low"] for row in box.rows("consensus")])

    once = width("review_queue")
    box.edit("rating.csv", lambda rows: rows + rows)
    assert width("evaluation") == pytest.approx(once, rel=0.25)
    assert "ceiling" not in {row["arm"] for row in box.rows("evaluation")}
    assert all(0 < row["predicted"] < 6 for row in box.rows("consensus"))
