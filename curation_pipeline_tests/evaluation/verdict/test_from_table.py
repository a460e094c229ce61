"""A verdict claims only what its figures support, and says which figures those are."""

import pyarrow as pa
import pytest

from curation_pipeline.core.store.schemas import EVALUATION_SCHEMA
from curation_pipeline.evaluation.sentences import statistics_sentences
from curation_pipeline.evaluation.verdict.from_table import verdicts_from_table

FACT = "the folder"


def row(metric, interval, n, arm="checkpoint", **cells):
    """`interval` holds the lower end, the value and the upper end."""
    common = {"split": "cv", "aspect": "quality", "kind": "rating", "source": "s", "protocol": "", "leaked": 0}
    figure = dict(zip(("low", "value", "high"), interval, strict=True))
    return common | figure | {"arm": arm, "metric": metric, "n": n, "images": n, "groups": n} | cells


def figures(pairs, images=40, **cells):
    """Returns the rows for ratings of which this share of pairs is in order, with a correlation to match."""
    return [
        row("srcc", [2 * share - 1 for share in pairs], images, **cells),
        row("srcc", (None, 0.0, None), images, "chance", **cells),
        row("pairs_in_order", pairs, images * (images - 1) // 2, **cells),
    ]


def held_out_file(split, pairs, images=40):
    return [each for name in (split, "cv") for each in figures(pairs, images, split=name, source=f"{split}.json")]


def verdict_of(*parts):
    (verdict,) = verdicts_from_table(
        pa.Table.from_pylist([each for part in parts for each in part], EVALUATION_SCHEMA)
    ).values()
    return verdict


@pytest.mark.parametrize("split", ["cv", "test"])
@pytest.mark.parametrize(
    ("pairs", "grade"),
    [((0.49, 0.64, 0.8), "untested"), ((0.25, 0.48, 0.72), "untested"), ((0.44, 0.51, 0.58), "chance")],
)
def test_no_better_than_chance_is_said_only_where_a_fair_model_is_ruled_out(split, pairs, grade):
    verdict = verdict_of(figures(pairs, split=split))
    assert (verdict.grade, verdict.beats_chance) == (grade, False)
    assert ("no better than chance" in verdict.text) == (grade == "chance")
    assert f"about {round(100 * pairs[1])} times in 100" in verdict.text


@pytest.mark.parametrize("share", [0.0, 1.0])
def test_a_figure_that_could_be_anything_is_not_quoted(share):
    verdict = verdict_of(figures((0.0, share, 1.0), images=2))
    assert verdict.grade == "untested"
    assert verdict.text.endswith("there are too few labels to tell.")


def with_shortcut(alike, same_fact):
    return verdict_of(
        figures((0.74, 0.8, 0.87), 149),
        [
            row("pairs_in_order", (0.66, 0.73, 0.8), 11018, "shortcut", fact=FACT),
            row("pairs_alike", alike, 104, fact=FACT),
            row("pairs_same_fact", same_fact, 2609, fact=FACT),
        ],
    )


def test_where_alike_pairs_cannot_tell_the_wider_figure_speaks():
    verdict = with_shortcut(alike=(0.49, 0.63, 0.79), same_fact=(0.58, 0.66, 0.76))
    assert (verdict.grade, verdict.shortcut) == ("weak", FACT)
    assert "Too few pairs of images (104)" in verdict.text
    assert "66 times in 100 (likely 58 to 76), over 2,609 such pairs" in verdict.text
    assert "reads no file names" in verdict.text
    assert with_shortcut(alike=(0.49, 0.63, 0.79), same_fact=(0.48, 0.6, 0.73)).grade == "untested"


def test_where_alike_pairs_can_tell_they_speak():
    verdict = with_shortcut(alike=(0.41, 0.5, 0.6), same_fact=(0.58, 0.66, 0.76))
    assert verdict.grade == "chance"
    assert "over 104 such pairs" in verdict.text


@pytest.mark.parametrize(
    ("train", "test", "speaker"), [(40, 40, "test.json"), (900, 100, "test.json"), (900, 40, "train.json")]
)
def test_a_validation_file_does_not_speak_and_chance_differences_are_not_mentioned(train, test, speaker):
    verdict = verdict_of(
        held_out_file("val", (0.51, 0.64, 0.76), 1000),
        figures((0.6, 0.73, 0.85), train, source="train.json"),
        held_out_file("test", (0.58, 0.69, 0.79), test),
    )
    assert f"images in {speaker}" in verdict.text
    assert verdict.text.count(".json") == 1


def test_a_source_that_clearly_disagrees_is_named():
    verdict = verdict_of(figures((0.8, 0.85, 0.9), 300), figures((0.42, 0.5, 0.58), 200, source="other.csv"))
    assert verdict.text.endswith(
        "on other.csv clearly differs: there the model is no better than chance, as far as these labels can show."
    )


def test_validation_rows_that_speak_for_want_of_others_are_called_so():
    assert "also helped to choose the model" in verdict_of(figures((0.8, 0.85, 0.9), split="val")).text


def test_an_only_aspect_that_was_given_no_name_is_not_named():
    unnamed = figures((0.55, 0.6, 0.65), aspect="reward")
    verdict = verdict_of(unnamed)
    assert verdict.text.startswith("The model is weak")
    assert next(statistics_sentences(pa.Table.from_pylist(unnamed, EVALUATION_SCHEMA))).startswith("The model's rank")

    among_others = verdicts_from_table(pa.Table.from_pylist([*unnamed, *figures((0.55, 0.6, 0.65))], EVALUATION_SCHEMA))
    assert among_others["reward"].text.startswith("For reward, ")


def test_a_second_file_of_equal_ratings_is_not_graded():
    undefined = (None, None, None)
    all_alike = [
        row("srcc", undefined, 12, source="more.csv"),
        row("srcc", (None, 0.0, None), 12, "chance", source="more.csv"),
        row("pairs_in_order", undefined, 0, source="more.csv"),
    ]
    assert "more.csv" not in verdict_of(figures((0.8, 0.85, 0.9), 150), all_alike).text
    assert verdict_of(all_alike).grade == "untested"


@pytest.mark.parametrize(
    ("pairs", "log_bayes_factor", "grade"),
    [
        ((0.6, 0.75, 0.9), 2.4, "fair"),
        ((0.6, 0.75, 0.9), 2.2, "untested"),
        ((0.52, 0.57, 0.63), 2.2, "untested"),
        ((0.75, 0.82, 0.9), 0.0, "good"),
        ((0.48, 0.62, 0.8), 9.0, "untested"),
    ],
)
def test_a_cross_validated_lead_needs_strong_evidence_unless_it_is_beyond_doubt(pairs, log_bayes_factor, grade):
    verdict = verdict_of(figures(pairs), [row("log_bayes_factor", (None, log_bayes_factor, None), 40)])
    assert verdict.grade == grade
    assert ("not yet shown to be better than guessing" in verdict.text) == (grade == "untested")
    assert ("could still be luck" in verdict.text) == (grade == "untested" and pairs[0] > 0.5)


def test_a_few_unlucky_answers_do_not_rule_out_a_fair_model():
    assert verdict_of(figures((0.05, 0.2, 0.61), 15)).grade == "untested"
    for log_bayes_factor, grade in {0.5: "untested", -0.5: "chance"}.items():
        evidence = row("log_bayes_factor", (None, log_bayes_factor, None), 40)
        assert verdict_of(figures((0.38, 0.51, 0.67)), [evidence]).grade == grade


def test_a_few_votes_do_not_speak_in_place_of_many_stars():
    votes = {"kind": "choice", "source": "curation_answers/reward.choices.jsonl", "images": 60}
    few_votes = [
        row("accuracy", (0.1, 0.3, 0.6), 15, **votes),
        row("accuracy", (None, 0.25, None), 15, "chance", **votes),
    ]
    verdict = verdict_of(few_votes, figures((0.72, 0.82, 0.9), 50, source="curation_answers/reward.stars.jsonl"))
    assert (verdict.grade, "50 images in your star ratings" in verdict.text) == ("good", True)
