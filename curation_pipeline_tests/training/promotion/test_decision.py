"""The rule that sets a candidate against the checkpoint in use, and the reasons that it is given in."""

import re
from dataclasses import replace

import pytest

from curation_pipeline.core.store.history import PINNED_REASON, ROLLED_BACK_REASON, LabelCounts, SourceLabelCounts
from curation_pipeline.errors import EncoderError
from curation_pipeline.training.promotion.decision import Outcome, decide_by_figures, find_lost_skills
from curation_pipeline.training.promotion.label_counts import LabelChanges, label_changes
from curation_pipeline.training.promotion.new_labels import EffectOfNewLabels
from curation_pipeline.training.promotion.sentences import reason_for, reason_in_plain_words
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


def effect(before, after, *, is_clear_loss=True, are_at_odds=True):
    return EffectOfNewLabels("quality", "stars", before, after, is_clear_loss, are_at_odds, new_count=40)


@pytest.mark.parametrize(
    ("new_labels", "is_promoted"),
    [
        (effect(0.8, 0.3), False),
        (effect(0.8, 0.76), True),
        (effect(0.8, 0.6, is_clear_loss=False), True),
        (effect(0.8, 0.6, are_at_odds=False), True),
    ],
)
def test_new_labels_hold_a_candidate_back_only_if_they_clearly_ruin_a_working_model(new_labels, is_promoted):
    # Outnumbering the earlier labels, they even give the candidate a clear win.
    promotes, reason = decided(FakePair([], effects=[new_labels], wins=[result(0.5, -0.5, 1)]))
    assert promotes == is_promoted
    assert ("for quality (stars) from 80% to 30%" in reason) != is_promoted


def test_a_figure_that_falls_with_new_labels_which_agree_with_the_model_is_no_accident():
    for are_at_odds in (True, False):
        harmless = effect(0.8, 0.8, is_clear_loss=False, are_at_odds=are_at_odds)
        assert decided(FakePair([], effects=[harmless], candidate=USELESS))[0] != are_at_odds


def app_counts(taken_back, **count_by_aspect):
    sources = {
        f"{aspect}.stars.jsonl": SourceLabelCounts(by_aspect={aspect: count}, from_app=True)
        for aspect, count in count_by_aspect.items()
    }
    return LabelCounts(sources=sources, taken_back=taken_back)


def test_what_follows_from_merging_aspects_or_classes_is_meant():
    ruined = FakePair([], effects=[effect(0.8, 0.5)], candidate=USELESS)
    then = app_counts({}, quality=50, mood=40)
    assert not decided(ruined, label_changes(then, app_counts({}, quality=90, mood=40)))[0]
    assert decided(ruined, label_changes(then, app_counts({"mood.stars.jsonl": 40}, quality=90)))[0]
    assert decided(replace(ruined, classes_gone=True))[0]


def test_each_reason_for_holding_back_has_its_own_plain_words():
    cut_short = label_changes(label_counts(60), label_counts(15))
    reasons = [
        decided(FakePair([result(0.5, 0.9, -1)]))[1],
        decided(FakePair(), cut_short)[1],
        decided(FakePair(candidate=USELESS))[1],
        decided(FakePair([], effects=[effect(0.8, 0.3)]))[1],
        PINNED_REASON,
        ROLLED_BACK_REASON,
    ]
    plain = {reason_in_plain_words(reason) for reason in reasons}
    assert len(plain) == len(reasons)
    assert not re.search(r"\d|srcc|curation|checkpoint", " ".join(plain))
