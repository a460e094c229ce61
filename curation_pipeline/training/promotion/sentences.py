"""A decision on a candidate in sentences, for the history, the check and the report."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from curation_pipeline.core.store.history import PINNED_REASON, ROLLED_BACK_REASON
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.training.promotion.decision import Decision, LostSkill, Outcome
from curation_pipeline.training.promotion.label_counts import Shortfall

if TYPE_CHECKING:
    from curation_pipeline.training.promotion.checkpoint_pair import Contest

_LARGE_GAP = 0.1  # between two figures
_VERDICTS = {1: "it is clearly better", 0: "there is no clear difference", -1: "it is clearly worse"}


def reason_for(decision: Decision, in_use: Output | None, candidate: Output) -> str:
    """Returns why the candidate is used or held back."""
    if in_use is None:
        return "There was no checkpoint to compare it with."
    match decision.outcome:
        case Outcome.PINNED:
            return PINNED_REASON
        case Outcome.ROLLED_BACK:
            return ROLLED_BACK_REASON
        case Outcome.LIKE_ROLLED_BACK:
            return f"It has no labels or training settings beyond those of {decision.detail}, which was rolled back."
        case Outcome.OTHER_CLASSES:
            return "The classes have other names, so it was not compared."
        case Outcome.ENCODER_GONE:
            return f"The encoder changed, and the earlier one could not be run to compare them. {decision.detail}"
        case Outcome.OTHER_PATCHES:
            comparison = _comparison(decision.contests, in_use, candidate)
            return f"The earlier checkpoint cannot stay, since its heat maps do not fit this encoder. {comparison}"
        case Outcome.SUSPECT:
            signs = [missing_labels(decision.shortfalls), _no_better_than_chance(decision.lost_skills)]
            return " ".join(filter(None, signs))
        case Outcome.REVERSED:
            return f"{_opposite_order(decision)}, and is behind on validation: {_figures(decision.contests[0])}."
        case Outcome.NOT_WORSE if decision.reversed_aspects:
            return (
                f"{_comparison(decision.contests, in_use, candidate)} {_opposite_order(decision)}. If the labels were "
                "turned round by mistake, restore them, or run 'curation rollback'."
            )
        case _:
            return _comparison(decision.contests, in_use, candidate)


def change_made(reason: str, in_use: Output, candidate: Output) -> str:
    """Returns how a promoted candidate differs from the checkpoint that it replaces."""
    rows_before = in_use.metadata["training_rows"]
    rows = candidate.metadata["training_rows"]
    earlier = "as that one did" if rows == rows_before else f"and that one from {rows_before:,}"
    return f"This checkpoint replaces {in_use.version}. It learned from {rows:,} judgements, {earlier}. {reason}"


def missing_labels(shortfalls: Sequence[Shortfall]) -> str:
    """Returns an empty text if there are none."""
    if not shortfalls:
        return ""
    losses = "; ".join(f"{lost.missing:,} of {lost.had:,} for {lost.aspect} in {lost.source}" for lost in shortfalls)
    return f"Labels or their images are missing: {losses}. If that was an accident, restore them and run again."


def _opposite_order(decision: Decision) -> str:
    return f"For {' and '.join(decision.reversed_aspects)}, it orders images the opposite way to the earlier checkpoint"


def _no_better_than_chance(lost_skills: Sequence[LostSkill]) -> str:
    parts = []
    for aspect, in_use, candidate in lost_skills:
        part = f"{aspect} has too few labels to show otherwise"
        if candidate:
            figure = f"{candidate['metric']} {candidate['value']:z.3f}"
            part = f"{aspect} has {figure}, where chance gives {candidate['chance']:z.3f}"
        if in_use:
            part += f", and the checkpoint in use had {in_use['metric']} {in_use['value']:z.3f}"
        parts.append(part)
    return f"The new one is not shown to be better than chance: {'; '.join(parts)}." if parts else ""


def _comparison(contests: Sequence["Contest"], in_use: Output, candidate: Output) -> str:
    """Tells of the losses if there are any, or else of the clearest and largest contest."""
    if not contests:
        return "There are too few validation labels to compare the two."
    losses = [contest for contest in contests if contest.sign < 0]
    leading = max(losses or contests, key=lambda contest: (contest.sign, contest.images))
    shown = [loss for loss in losses if loss.by_folds == leading.by_folds] or [leading]
    where = "in cross-validation" if leading.by_folds else "on validation"
    sentence = f"{_VERDICTS[leading.sign]} {where}: {'; '.join(map(_figures, shown))}."
    if leading.sign == 0 and abs(leading.lead) > _LARGE_GAP:
        sentence = f"there are too few labels {where} to be sure which is better: {_figures(leading)}."
    encoder = candidate.metadata["encoder"]
    earlier_encoder = in_use.metadata["encoder"]
    if encoder != earlier_encoder:
        return f"With {encoder} in place of {earlier_encoder}, {sentence}"
    return sentence[0].upper() + sentence[1:]


def _figures(contest: "Contest") -> str:
    values = (contest.candidate_value, contest.in_use_value)
    candidate, in_use = ("undefined" if math.isnan(value) else f"{value:z.3f}" for value in values)
    metric = f"{contest.aspect} {contest.metric} ({contest.source})"
    return f"{metric} is {candidate} against {in_use}, on {contest.images:,} images"
