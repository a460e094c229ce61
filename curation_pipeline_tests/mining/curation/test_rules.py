"""The rules of `curated_images`, on scores and labels that are spelled out here."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from curation_pipeline.core.config.mining import CurateSettings
from curation_pipeline.core.store.schemas import (
    CONSENSUS_SCHEMA,
    IMAGE_ISSUES_SCHEMA,
    IMAGE_SCORES_SCHEMA,
    SCORE_MEANS_CONFIDENCE,
    SCORE_MEANS_WORTH,
)
from curation_pipeline.feedback.judgements import JUDGEMENTS_SCHEMA
from curation_pipeline.mining.curation.curated_images import curate
from curation_pipeline.mining.curation.issues import IssueFindings
from curation_pipeline.mining.curation.labels import AspectLabels


def answer(kind, images, target, prompt=None, **more):
    common = {"aspect": "quality", "status": "ok", "weight": 1.0, "source": "labels.csv"}
    return common | {"kind": kind, "image_ids": images, "target": target, "prompt": prompt} | more


def stars(image, rating):
    return answer("rating", [image], [rating])


def vote(winner, loser, prompt=None):
    return answer("pair", [winner, loser], [1.0, 0.0], prompt)


def agreed(image, consensus, lowest=None, highest=None):
    ratings = {"lowest_rating": lowest, "highest_rating": highest or lowest}
    return {"image_id": image, "aspect": "quality", "consensus": consensus} | ratings


def kept(
    scores, answers=(), consensus=(), *, prompts=None, classes=None, rated=True, findings=None, picks=None, **rules
):
    """The names of the kept images, best first. `scores`, `prompts` and `classes` are by the images' names."""
    rows = [
        {"image_id": name, "path": name, "source": "photos", "aspect": "quality", "score": score}
        | {"prompt": (prompts or {}).get(name), "class": (classes or {}).get(name)}
        for name, score in scores.items()
    ]
    metadata = {
        "meanings": {"quality": SCORE_MEANS_CONFIDENCE if classes else SCORE_MEANS_WORTH},
        "classes": {"quality": ["cat", "dog", "owl"]} if classes else {},
        "rated": ["quality"] if rated else [],
    }
    output = SimpleNamespace(table=partial(pa.Table.from_pylist, rows, IMAGE_SCORES_SCHEMA), metadata=metadata)
    labels_of = partial(
        AspectLabels.from_tables,
        judgements=pa.Table.from_pylist(list(answers), JUDGEMENTS_SCHEMA),
        consensus=pa.Table.from_pylist(list(consensus), CONSENSUS_SCHEMA),
    )
    return curate(output, labels_of, CurateSettings(**rules), findings, picks or {}).table["path"].to_pylist()


SCORES = {"a": 4.6, "b": 3.0, "c": 2.5, "d": 1.5}


@pytest.mark.parametrize("consensus", [[], [agreed("a", 3.2, 1), agreed("d", 2.4, 5)]], ids=["borrowed", "trained"])
def test_one_rating_overrules_the_model(consensus):
    assert kept(SCORES, [stars("a", 1), stars("d", 5)], consensus) == ["d", "b"]


def test_where_raters_differ_the_consensus_decides():
    answers = [stars("a", 1), stars("a", 5), stars("d", 1), stars("d", 5)]
    assert kept(SCORES, answers, [agreed("a", 2.0, 1, 5), agreed("d", 3.5, 1, 5)]) == ["d", "b"]


def test_a_label_that_was_dropped_in_review_counts_for_nothing():
    assert kept(SCORES, [stars("a", 1) | {"status": "set_aside"}]) == ["a", "b"]


@pytest.mark.parametrize("liked", [2, 8])
@pytest.mark.parametrize("rated", [True, False])
def test_the_default_cut_keeps_every_like_and_no_dislike(liked, rated):
    scores = {str(number): number / 10 for number in range(10)}
    answers = [stars(name, float(int(name) < liked)) for name in scores]
    assert sorted(kept(scores, answers, rated=rated)) == list(scores)[:liked]


def test_ratings_on_another_scale_than_a_borrowed_model_keep_their_order():
    assert kept(SCORES, [stars("a", 10), stars("d", 90)]) == ["d", "b"]


PROMPTS = {f"{prompt}{number}": prompt for prompt in "pq" for number in range(4)}
BY_PROMPT = {name: int(name[1]) + (10.0 if prompt == "p" else 0.0) for name, prompt in PROMPTS.items()}


@pytest.mark.parametrize("answers", [[vote("p3", "p0", "p")], []], ids=["trained", "borrowed"])
def test_votes_within_prompts_are_cut_within_each(answers):
    cut = partial(kept, BY_PROMPT, answers, prompts=PROMPTS, rated=False)
    assert sorted(cut()) == ["p2", "p3", "q2", "q3"]
    assert sorted(cut(topk=2)) == sorted(cut(min_percentile=75)) == ["p3", "q3"]


def test_ratings_and_votes_in_one_pool_are_cut_across_prompts():
    best = ["p3", "p2", "p1", "p0"]
    assert kept(BY_PROMPT, prompts=PROMPTS) == best
    assert kept(BY_PROMPT, [vote("p3", "q0")], prompts=PROMPTS, rated=False) == best


def test_every_vote_holds_unless_the_votes_contradict_each_other():
    rng = np.random.default_rng(0)
    scores = {str(number): rng.normal() for number in range(30)}
    pairs = [sorted(rng.choice(30, 2, replace=False)) for _ in range(60)]
    answers = [vote(str(winner), str(loser)) for winner, loser in pairs]
    order = kept(scores, answers, rated=False, min_percentile=0)
    assert all(order.index(str(winner)) < order.index(str(loser)) for winner, loser in pairs)
    circle = [vote("d", "c"), vote("c", "b"), vote("b", "d")]
    assert kept(SCORES, circle, rated=False, min_percentile=0) == list(SCORES)
    assert kept(SCORES, [vote("d", "a"), vote("d", "a"), vote("a", "d")], rated=False, topk=4)[:2] == ["d", "a"]


def test_a_labelled_class_overrules_the_predicted_one():
    scores, predicted = {"a": 0.9, "b": 0.8, "c": 0.7}, {"a": "cat", "b": "cat", "c": "dog"}
    answers = [answer("class", ["a"], [], label="dog"), answer("class", ["c"], [], label="cat")]
    assert kept(scores, answers, classes=predicted, **{"class": "cat"}) == ["b", "c"]
    assert kept(scores, answers, classes=predicted, **{"class": "owl"}) == []


def versions(group, originals):
    rows = [{"image_id": name, "issues": [], "cluster": 0 if name in group else None} for name in SCORES]
    return partial(
        IssueFindings,
        issues=pa.Table.from_pylist(rows, IMAGE_ISSUES_SCHEMA),
        compare_pixels=lambda groups: [[name for name in names if name in originals] or names for names in groups],
    )


@pytest.mark.parametrize("rule", [{"drop_issues": "near_duplicate"}, {"drop_issues": ["near_duplicate"]}], ids=str)
def test_the_original_stays_unless_a_label_says_otherwise(rule):
    one_of = partial(kept, SCORES, findings=versions("ac", originals="c"), **rule)
    assert one_of(min_percentile=0) == ["b", "c", "d"]
    assert one_of() == ["b"]  # the copy does not stand in for an original that misses the cut
    assert one_of([stars("a", 4), stars("c", 4)]) == ["c"]
    assert one_of([stars("a", 5), stars("c", 3)], min_percentile=0) == ["a", "b", "d"]
    assert "c" not in one_of([vote("a", "c")], min_percentile=0)
    assert one_of([stars("a", 5)])[0] == "c"  # the rating of a copy is the picture's


def test_of_equally_good_versions_the_best_scored_stays():
    assert kept(SCORES, findings=versions("bc", originals="bc"), drop_issues=["near_duplicate"], topk=4) == [
        "a",
        "b",
        "d",
    ]


def test_picks_are_kept_and_rejects_are_not_whatever_the_rules_say():
    picks = {"d": "pick", "a": "reject"}
    assert kept(SCORES, picks=picks) == ["b", "d"]
    assert kept(SCORES, picks=picks, min_score=5) == ["d"]
    assert kept(SCORES, picks=picks, topk=2) == ["b", "d"]
    assert kept(SCORES, picks={"c": "pick", "d": "pick"}, topk=1) == ["c", "d"]
    one_each = kept(BY_PROMPT, prompts=PROMPTS, picks={"p0": "pick", "q3": "reject"}, best_per_prompt=1)
    assert one_each == ["p0", "q2"]


def test_a_pick_is_kept_although_it_is_of_another_class():
    scores, predicted = {"a": 0.9, "b": 0.8, "c": 0.7}, {"a": "cat", "b": "cat", "c": "dog"}
    assert kept(scores, classes=predicted, picks={"c": "pick"}, topk=2, **{"class": "cat"}) == ["a", "c"]
    assert kept(scores, classes=predicted, picks={"c": "pick"}) == ["c"]


def test_a_picked_version_stays_in_place_of_the_original_and_a_rejected_original_gives_way():
    one_of = partial(kept, SCORES, findings=versions("ac", originals="c"), drop_issues="near_duplicate", topk=4)
    assert one_of(picks={"a": "pick"}) == one_of(picks={"c": "reject"}) == ["a", "b", "d"]
    assert one_of(picks={"a": "pick", "c": "pick"}) == ["a", "b", "c", "d"]
