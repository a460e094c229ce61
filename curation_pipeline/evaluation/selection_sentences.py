"""Saying what a selection holds, and what was left out of it and why.

A *stack* holds the versions of one picture, and its *top* stands for them all. A *pick* is always in the selection, and
a *reject* never. A *flawed* picture is blank or blurred.
"""

import numpy as np

from curation_pipeline.evaluation.sentences import counted
from curation_pipeline.mining.curation.selection import Selection


def describe_selection(selection: Selection) -> list[str]:
    """Returns sentences on the selection: what is in, whether that is what was asked for, and what is out."""
    sentences = [
        _what_is_in(selection),
        _why_the_count_differs(selection),
        _what_is_out(selection),
        _picks_not_on_offer(selection),
        _files_not_checked(selection),
    ]
    return [sentence for sentence in sentences if sentence]


def _what_is_in(selection: Selection) -> str:
    count = _count(selection.is_selected)
    pick_count = _count(selection.is_selected & selection.candidates.flags.is_picked)
    if not count:
        return "Nothing is selected."
    picture_count = len(np.unique(selection.stack[selection.is_selected]))
    if not selection.rule.stacks:
        selected = counted(count, "file")
    elif picture_count < count:
        selected = f"{count:,} versions of {counted(picture_count, 'picture')}"
    else:
        selected = counted(count, "picture")
    return f"Selected: {selected}, of which you picked {pick_count:,}." if pick_count else f"Selected: {selected}."


def _why_the_count_differs(selection: Selection) -> str | None:
    """Returns why the selection is empty, or has not as many as were asked for."""
    rule = selection.rule
    count = _count(selection.is_selected)
    if rule.keep == "picks" and not count:
        return "In the app, the key p picks a picture."
    if rule.keep == "stars" and not count:
        return f"You have given none of these {rule.stars} or more stars."
    if rule.keep != "best" or count == rule.count:
        return None
    if count > rule.count:
        return f"That is more than {rule.count:,}, since picks are always in."
    if not selection.ranking.is_scored.any():
        return "There is no score yet to tell the best by. Give a few pictures different stars, or pick them."
    unscored_count = _count(selection.is_eligible & ~selection.is_selected)
    if unscored_count:
        return f"That is fewer than {rule.count:,}, since there is no score yet for {unscored_count:,} of the others."
    return f"That is fewer than {rule.count:,}, since there are no more to choose from."


def _what_is_out(selection: Selection) -> str | None:
    """Counts the files that were not even considered, each under its first reason."""
    if selection.rule.keep == "picks":
        return None
    is_rejected = selection.is_on_offer & selection.candidates.flags.is_rejected
    is_spare = selection.is_on_offer & ~selection.is_top & ~is_rejected
    is_flawed = selection.is_top & ~selection.is_eligible & ~is_rejected
    is_blank = selection.candidates.findings.has_any(["blank"])
    counts_by_reason = {
        "that you rejected": _count(is_rejected),
        "blank": _count(is_flawed & is_blank),
        "blurred": _count(is_flawed & ~is_blank),
    }
    reasons = [f"{count:,} {reason}" for reason, count in counts_by_reason.items() if count]
    if is_spare.any():
        reasons.append(counted(_count(is_spare), "extra version"))
    return f"Left out: {', '.join(reasons)}." if reasons else None


def _picks_not_on_offer(selection: Selection) -> str | None:
    image_ids = selection.ranking.rows["image_id"]
    is_picked = selection.candidates.flags.is_picked
    picked_ids = image_ids.filter(is_picked).unique()
    selected_picked_ids = image_ids.filter(is_picked & selection.is_selected).unique()
    count = len(picked_ids) - len(selected_picked_ids)
    return f"The search and filters hide {counted(count, 'pick')}, which this leaves out too." if count else None


def _files_not_checked(selection: Selection) -> str | None:
    """Says if some files may be flawed or copies, for all that is known yet."""
    needs_check = selection.rule.stacks or not selection.rule.flawed
    count = _count(selection.is_on_offer & ~selection.candidates.findings.is_checked)
    if not (count and needs_check):
        return None
    subject = "It" if count == 1 else "Some of those"
    return f"Not checked for blur and copies yet: {counted(count, 'file')}. {subject} may be in for now."


def _count(is_counted: np.ndarray) -> int:
    return int(np.count_nonzero(is_counted))
