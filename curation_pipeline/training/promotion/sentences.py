"""Every sentence about a decision on a candidate, for the history, the check, the report and errors.

In all of them, "it" is the candidate: the checkpoint that was just trained. It is *promoted*, and so replaces the one
in use, or else is held back. An *aspect* is what is judged, such as quality, and a *head* is the small model that
predicts it. A *figure* is a measured metric.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from curation_pipeline.core.store.history import PINNED_REASON, ROLLED_BACK_REASON
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.training.promotion.decision import Decision, LostSkill, Outcome
from curation_pipeline.training.promotion.label_counts import Shortfall

if TYPE_CHECKING:  # a run with nothing to do imports this file, and must not import torch
    from curation_pipeline.training.promotion.checkpoint_pair import PairedResult
    from curation_pipeline.training.promotion.new_labels import EffectOfNewLabels

_FIXED_REASONS = {
    Outcome.FIRST: "There was no checkpoint to compare it with.",
    Outcome.IN_USE_IS_LOST: "The checkpoint in use was missing or damaged, so it was not compared.",
    Outcome.OTHER_CLASSES: "The classes have other names, so it was not compared.",
    Outcome.PINNED: PINNED_REASON,
    Outcome.ROLLED_BACK: ROLLED_BACK_REASON,
}
_WORDS_FOR_SIGN = {1: "it is clearly better", 0: "there is no clear difference", -1: "it is clearly worse"}
_LARGE_GAP = 0.1  # between two figures: too large to be called "no clear difference", however wide its interval

# Words by which a stored reason is recognised, so they must not change.
_LABELS_MISSING = "Labels or their images are missing"
_SKILL_LOST = "The new one is not shown to be better than chance"
_CONTRADICTED = "The new labels go against the earlier ones"
_TAKE_BACK_ADVICE = "If some were given by accident, take them back under Answers."
_PLAIN_WORDS_BY_REASON = {
    _LABELS_MISSING: "Many of the labels that it learned from have gone missing, which looks like an accident.",
    _CONTRADICTED: f"Your latest answers go against the earlier ones, and gave a worse model. {_TAKE_BACK_ADVICE}",
    _SKILL_LOST: f"With your latest answers, a new one was not shown to be better than guessing. {_TAKE_BACK_ADVICE}",
    "rolled back": "You went back to it from a newer one.",
    PINNED_REASON: "It was pinned when the newest was trained.",
}


def reason_for(decision: Decision, in_use: Output | None, candidate: Output) -> str:
    """Returns why the candidate is used or held back. `in_use` is the checkpoint that it was set against, if any."""
    if decision.outcome in _FIXED_REASONS:
        return _FIXED_REASONS[decision.outcome]
    assert in_use is not None, "every other outcome has a checkpoint in use"
    match decision.outcome:
        case Outcome.LIKE_ROLLED_BACK:
            version = decision.rolled_back_version
            return f"It has no labels or training settings beyond those of {version}, which was rolled back."
        case Outcome.ENCODER_GONE:
            return (
                f"The encoder changed, and the earlier one could not be run to compare them. {decision.encoder_error}"
            )
        case Outcome.OTHER_PATCHES:
            comparison = _comparison_sentence(decision.results, in_use, candidate)
            return f"The earlier checkpoint cannot stay, since its heat maps do not fit this encoder. {comparison}"
        case Outcome.CONTRADICTED:
            return _contradiction_sentence(decision.ruined)
        case Outcome.SUSPECT:
            signs = [missing_labels(decision.shortfalls), _lost_skills_sentence(decision.lost_skills)]
            return " ".join(filter(None, signs))
        case Outcome.REVERSED:
            return f"{_opposite_order(decision)}, and is behind on validation: {_both_figures(decision.results[0])}."
        case Outcome.NOT_WORSE if decision.reversed_aspects:
            return (
                f"{_comparison_sentence(decision.results, in_use, candidate)} {_opposite_order(decision)}. If the "
                "labels were turned round by mistake, restore them, or run 'curation rollback'."
            )
        case _:
            return _comparison_sentence(decision.results, in_use, candidate)


def reason_in_plain_words(reason: str) -> str:
    """Returns a stored reason for holding a candidate back as the app says it. There, "it" is the model in use."""
    for words, plain_words in _PLAIN_WORDS_BY_REASON.items():
        if words in reason:
            return plain_words
    return "The newest did worse in a test on your labels."


def change_made(reason: str, replaced: Output | None, candidate: Output, *, is_first_ever: bool) -> str:
    """Returns how a promoted candidate differs from the checkpoint that it `replaced`, and the `reason` for it."""
    if replaced is None:
        return "This is the project's first checkpoint." if is_first_ever else reason
    rows = candidate.metadata["training_rows"]
    rows_before = replaced.metadata["training_rows"]
    earlier = "as that one did" if rows == rows_before else f"and that one from {rows_before:,}"
    return f"This checkpoint replaces {replaced.version}. It learned from {rows:,} judgements, {earlier}. {reason}"


def missing_labels(shortfalls: Sequence[Shortfall]) -> str:
    """Says how many labels are missing from each source. Returns an empty text if none are."""
    if not shortfalls:
        return ""
    losses = "; ".join(f"{lost.missing:,} of {lost.had:,} for {lost.aspect} in {lost.source}" for lost in shortfalls)
    return f"{_LABELS_MISSING}: {losses}. If that was an accident, restore them and run again."


def lost_checkpoint_message(lost_version: str | None, candidate: Output | None = None) -> str:
    """Returns the error for a checkpoint in use whose files are gone. It offers the `candidate`, if there is one."""
    problem = f"The checkpoint in use, {lost_version}, is missing or damaged."
    if candidate is None:
        return f"{problem} Restore it, or choose another with 'curation pin VERSION'."
    return f"{problem} Restore it. Or use the newest one: 'curation pin {candidate.version}' and then 'curation unpin'."


def unusable_pin_message(pinned_version: str | None) -> str:
    """Returns the error for a pinned checkpoint whose heat maps do not fit the project's new encoder."""
    return f"The pinned checkpoint {pinned_version} needs another encoder. Run 'curation unpin', or set 'encoder' back."


def _opposite_order(decision: Decision) -> str:
    return f"For {' and '.join(decision.reversed_aspects)}, it orders images the opposite way to the earlier checkpoint"


def _contradiction_sentence(ruined: Sequence["EffectOfNewLabels"]) -> str:
    """Gives the figures on the earlier labels, without the new labels and with them."""
    parts = [
        f"learning from {effect.new_count:,} more takes the share of pairs in order for {effect.aspect} "
        f"({effect.source}) from {effect.before:.0%} to {effect.after:.0%}"
        for effect in ruined
    ]
    return f"{_CONTRADICTED}. In cross-validation on those, {'; '.join(parts)}."


def _lost_skills_sentence(lost_skills: Sequence[LostSkill]) -> str:
    """Gives the figures of the heads that have stopped working. Returns an empty text if none has."""
    if not lost_skills:
        return ""
    parts = []
    for aspect, in_use, candidate in lost_skills:
        if candidate:
            figure = f"{candidate['metric']} {candidate['value']:z.3f}"
            part = f"{aspect} has {figure}, where chance gives {candidate['chance']:z.3f}"
        else:
            part = f"{aspect} has too few labels to show that it is"
        if in_use:
            part += f", and the checkpoint in use had {in_use['metric']} {in_use['value']:z.3f}"
        parts.append(part)
    return f"{_SKILL_LOST}: {'; '.join(parts)}."


def _comparison_sentence(results: Sequence["PairedResult"], in_use: Output, candidate: Output) -> str:
    """Returns a sentence on how the candidate's figures compare with those of the checkpoint in use.

    It tells of the candidate's clear losses if it has any, or else of a clear win, or else of an unclear result. Among
    several, the one on the most images leads. A result's `sign` is -1 for a clear loss and 1 for a clear win.
    """
    if not results:
        return "There are too few validation labels to compare the two."
    losses = [result for result in results if result.sign < 0]
    main = max(losses or results, key=lambda result: (result.sign, result.image_count))
    where = "in cross-validation" if main.is_cross_validated else "on validation"
    if main.sign == 0 and abs(main.lead) > _LARGE_GAP:
        text = f"there are too few labels {where} to be sure which is better: {_both_figures(main)}."
    else:
        shown = [loss for loss in losses if loss.is_cross_validated == main.is_cross_validated] or [main]
        text = f"{_WORDS_FOR_SIGN[main.sign]} {where}: {'; '.join(map(_both_figures, shown))}."

    encoder = candidate.metadata["encoder"]
    earlier_encoder = in_use.metadata["encoder"]
    if encoder != earlier_encoder:
        return f"With {encoder} in place of {earlier_encoder}, {text}"
    return text[0].upper() + text[1:]


def _both_figures(result: "PairedResult") -> str:
    """Returns the two figures, as in "quality srcc (a.csv) is 0.810 against the earlier 0.790, on 60 images"."""
    metric = f"{result.aspect} {result.metric} ({result.source})"
    figures = f"{_figure(result.candidate_value)} against the earlier {_figure(result.in_use_value)}"
    return f"{metric} is {figures}, on {result.image_count:,} images"


def _figure(value: float) -> str:
    return "undefined" if math.isnan(value) else f"{value:z.3f}"
