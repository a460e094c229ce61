"""The rule that sets a candidate against the checkpoint in use, and the reasons that it is given in."""

import pytest

from curation_pipeline.errors import EncoderError
from curation_pipeline.training.promotion.decision import Outcome, decide_by_figures, find_lost_skills
from curation_pipeline.training.promotion.label_counts import LabelChanges, label_changes
from curation_pipeline.training.promotion.sentences import reason_for
from curation_pipeline_tests.training.promotion.fakes import FakePair, checkpoint, label_counts, result

NO_CHANGES = LabelChanges()
ALL_TAKEN_BACK = label_changes(label_counts(50, from_app=True), label_counts(15, taken_back=50, from_app=True))
USELESS = checkpoint(skill=0.05, beats_chance=False)


def decided(pair, changes=NO_CHANGES):
    """Returns whether the candidate is used, and why."""
    decision = decide_by_figures(pair, changes)
    return decision.promotes, reason_for(decision, pair.in_use, pair.candidate)


@pytest.mark.parametrize(
    ("results", "is_promoted", "reason"),
    [
        ([result(0.9, 0.5, 1)], True, "It is clearly better on validation: quality srcc (rating.csv) is 0.900 against"),
        ([result(0.85, 0.9, 0)], True, "There is no clear difference on validation"),
        ([result(0.6, 0.9, 0)], True, "There are too few labels on validation to be sure which is better"),
        ([result(0.5, 0.9, -1)], False, "It is clearly worse on validation"),
        ([result(0.9, 0.5, 1), result(0.5, 0.9, -1)], False, "It is clearly worse on validation"),
        ([], True, "There are too few validation labels to compare the two."),
    ],
)
def test_only_a_clear_loss_holds_an_ordinary_candidate_back(results, is_promoted, reason):
    promotes, text = decided(FakePair(results))
    assert promotes == is_promoted
    assert text.startswith(reason)


@pytest.mark.parametrize("rows_left", [5, 40])
def test_a_file_that_is_cut_short_is_an_accident(rows_left):
    promotes, reason = decided(FakePair(), label_changes(label_counts(60), label_counts(rows_left)))
    assert not promotes
    assert f"missing: {60 - rows_left} of 60 for quality in rating.csv" in reason


@pytest.mark.parametrize(("had", "left"), [(60, 48), (8, 4)])
def test_losing_a_few_labels_is_ordinary_editing(had, left):
    assert not label_changes(label_counts(had), label_counts(left)).shortfalls


def test_after_an_accident_only_a_clear_win_of_the_checkpoint_itself_will_do():
    cut_short = label_changes(label_counts(60), label_counts(15))
    win = result(0.9, -0.9, 1, is_cross_validated=True)
    promotes, reason = decided(FakePair([], wins=[win]), cut_short)
    assert (promotes, reason.startswith("It is clearly better in cross-validation")) == (True, True)
    assert not decided(FakePair([win._replace(compares_encoders=True)]), cut_short)[0]


def test_a_model_no_better_than_chance_replaces_no_working_one():
    promotes, reason = decided(FakePair(candidate=USELESS))
    assert not promotes
    assert reason.startswith("The new one is not shown to be better than chance: quality has srcc 0.050")


@pytest.mark.parametrize(
    ("rows", "skill", "is_lost"), [(48, 0.4, False), (48, 0.2, True), (4, 1.0, True)], ids=["slip", "fall", "luck"]
)
def test_a_head_that_is_not_clearly_above_chance_keeps_its_standing_only_after_a_slip(rows, skill, is_lost):
    in_use = checkpoint(skill=0.6, rows=48)
    candidate = checkpoint(skill=skill, beats_chance=False, rows=rows)
    assert bool(list(find_lost_skills(in_use, candidate))) == is_lost


def test_between_opposite_orders_any_lead_decides():
    promotes, reason = decided(FakePair([result(-1.0, 1.0, 0)], is_reversed=True))
    assert not promotes
    assert "it orders images the opposite way to the earlier checkpoint, and is behind" in reason
    promotes, reason = decided(FakePair([result(1.0, -1.0, 0)], is_reversed=True))
    assert promotes
    assert "If the labels were turned round by mistake" in reason


def test_without_validation_data_even_an_opposite_order_is_promoted():
    assert decided(FakePair([], is_reversed=True))[0]


@pytest.mark.parametrize(
    "pair",
    [FakePair([result(-1.0, 1.0, 0)], is_reversed=True), FakePair(candidate=USELESS)],
    ids=["opposite taste", "random taste"],
)
def test_answers_that_were_taken_back_are_meant(pair):
    assert not decided(pair)[0]
    assert decided(pair, ALL_TAKEN_BACK)[0]


def test_renamed_classes_are_not_compared():
    assert decided(FakePair([], other_classes=True)) == (True, "The classes have other names, so it was not compared.")


def test_a_checkpoint_that_cannot_run_any_more_gives_way():
    assert (
        decide_by_figures(FakePair([result(0.5, 0.9, -1)], can_stay=False), NO_CHANGES).outcome is Outcome.OTHER_PATCHES
    )
    promotes, reason = decided(FakePair(error=EncoderError("Its folder is gone."), encoders_differ=True))
    assert (promotes, reason.endswith("could not be run to compare them. Its folder is gone.")) == (True, True)
    with pytest.raises(EncoderError):
        decided(FakePair(error=EncoderError("The project's own encoder fails.")))
