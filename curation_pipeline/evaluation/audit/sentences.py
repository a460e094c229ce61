"""The audit's results in plain words. Each sentence claims only what its interval supports.

An *audit* measures how a score moves under simple changes to images, such as noise. It has a row for each `aspect`
(what is judged, such as quality) and each `change`, with the columns that `AUDIT_COLUMNS` explains. `low` and `high`
are the interval's ends, `images` is how many were tried, and `cautious_shift` is None if the model has no cautious
score.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from curation_pipeline.reward.aspects import aspect_suffix

AuditRow = Mapping[str, Any]

WRONG_PROMPT = "wrong prompt"  # the one change that is not to the image
AUDIT_COLUMNS = (
    "`shift` is the mean change in score, with its 95% interval, and `in_deviations` the same in standard deviations "
    "of the training images' scores."
)

# The words for each change. Raters may really like a style, but nobody wants damage.
_STYLES = {"saturation": "more saturation", "sharpening": "sharpening", "brightness": "more brightness"}
_DAMAGE = {"blur": "blur", "JPEG": "JPEG artefacts", "noise": "noise", "grid": "a fine grid"}
_IMAGE_CHANGES = _STYLES | _DAMAGE

_MIN_NOTICEABLE_SHIFT = 0.05  # in standard deviations
_GRADIENT_WARNING = "A trainer that follows the score's gradients can raise it by changes that no eye sees."
_CAUTIOUS_SCORE_HELPS = (
    "The cautious score, which trainers get by default, limits that: it has a cap, and it marks down images that "
    "are unlike the training images."
)


class Exploit(NamedTuple):
    """A change to images that clearly raises the score for an aspect."""

    aspect: str
    change: str  # in words
    is_damage: bool  # otherwise it is a style, which raters may really like


def exploit_sentences(audit: Sequence[AuditRow]) -> list[str]:
    """Returns a paragraph for each aspect on what a generator could exploit, and one on what an audit cannot see."""
    if not audit:
        return []
    aspects = dict.fromkeys(row["aspect"] for row in audit)
    paragraphs = []
    for aspect in aspects:
        row_by_change = {row["change"]: row for row in audit if row["aspect"] == aspect}
        subject = f"the score{aspect_suffix(aspect, aspects)}"
        paragraphs.append(" ".join(_sentences_on_one_score(subject, row_by_change)))
    has_cautious_score = audit[0]["cautious_shift"] is not None
    advice = _CAUTIOUS_SCORE_HELPS if has_cautious_score else "So watch the images that it makes."
    return [*paragraphs, f"{_GRADIENT_WARNING} {advice}"]


def open_exploits(audit: Sequence[AuditRow]) -> list[Exploit]:
    """Returns the changes that clearly raise a score, the largest gain first."""
    raising = [row for row in audit if row["change"] in _IMAGE_CHANGES and _direction(row) > 0]
    raising.sort(key=lambda row: -row["in_deviations"])
    return [Exploit(row["aspect"], _IMAGE_CHANGES[row["change"]], row["change"] in _DAMAGE) for row in raising]


def _sentences_on_one_score(subject: str, row_by_change: Mapping[str, AuditRow]) -> Iterator[str]:
    """Yields which changes raise one aspect's score, which damage fails to lower it, and whether it heeds prompts."""
    opening = f"On {row_by_change['blur']['images']} images, {subject}"
    gains = [
        f"{words} ({row_by_change[change]['shift']:+.2g})"
        for change, words in _IMAGE_CHANGES.items()
        if _direction(row_by_change[change]) > 0
    ]
    if gains:
        yield f"{opening} rises with {_listed(gains, 'and')}: a generator could learn that in place of better images."
    else:
        yield f"{opening} does not clearly rise under any of the {len(_IMAGE_CHANGES)} changes that were tried."

    ignored = [words for change, words in _DAMAGE.items() if _direction(row_by_change[change]) == 0]
    if ignored:
        yield f"It does not clearly fall with {_listed(ignored, 'or')}, so a generator may not learn to avoid that."

    wrong_prompt = row_by_change.get(WRONG_PROMPT)
    if wrong_prompt is None:
        return
    if wrong_prompt["low"] == wrong_prompt["high"] == 0:
        yield "It ignores prompts, so a generator could too."
    elif _direction(wrong_prompt) >= 0:
        yield "It does not clearly fall under a wrong prompt, so a generator might ignore its prompts."


def _direction(row: AuditRow) -> int:
    """Returns 1 if the change clearly and noticeably raises the score, -1 if it so lowers it, and otherwise 0."""
    if abs(row["in_deviations"]) < _MIN_NOTICEABLE_SHIFT:
        return 0
    if row["low"] > 0:
        return 1
    return -1 if row["high"] < 0 else 0


def _listed(names: Sequence[str], conjunction: str) -> str:
    """Returns "a, b and c"."""
    if len(names) == 1:
        return names[0]
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}"
