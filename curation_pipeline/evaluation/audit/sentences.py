"""An audit in plain words. Each sentence claims only what its interval supports."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from curation_pipeline.reward.aspects import aspect_suffix

Row = Mapping[str, Any]
WRONG_PROMPT = "wrong prompt"
AUDIT_COLUMNS = (
    "`shift` is the mean change in score, with its 95% interval, and `in_deviations` the same in standard deviations "
    "of the training images' scores."
)
_CAUTIOUS = (
    "the cautious score, which trainers get by default, limits that, since it has a ceiling and subtracts for "
    "novelty, which is how unlike the training images an image is"
)
_NOTICEABLE = 0.05  # standard deviations
_STYLES = {"saturation": "more saturation", "sharpening": "sharpening", "brightness": "more brightness"}
_DAMAGE = {"blur": "blur", "JPEG": "JPEG artefacts", "noise": "noise", "grid": "a fine grid"}


class Exploit(NamedTuple):
    aspect: str
    change: str  # in words
    is_damage: bool  # otherwise it is a style, which raters may really like


def exploit_sentences(audit: Sequence[Row]) -> list[str]:
    """A paragraph for each aspect, and one on what an audit cannot see."""
    aspects = dict.fromkeys(row["aspect"] for row in audit)
    paragraphs = []
    for aspect in aspects:
        rows = {row["change"]: row for row in audit if row["aspect"] == aspect}
        paragraphs.append(" ".join(_of_score(f"the score{aspect_suffix(aspect, aspects)}", rows)))
    if paragraphs:
        advice = _CAUTIOUS if audit[0]["cautious_shift"] is not None else "watch the images"
        paragraphs.append(f"A trainer that follows the score's gradients can find gains that no eye sees; {advice}.")
    return paragraphs


def open_exploits(audit: Sequence[Row]) -> list[Exploit]:
    """Returns the changes that clearly raise a score, the largest gain first."""
    names = _STYLES | _DAMAGE
    raising = [row for row in audit if row["change"] in names and _sign(row) > 0]
    raising.sort(key=lambda row: -row["in_deviations"])
    return [Exploit(row["aspect"], names[row["change"]], row["change"] in _DAMAGE) for row in raising]


def _of_score(score: str, rows: Mapping[str, Row]) -> Iterator[str]:
    names, opening = _STYLES | _DAMAGE, f"On {rows['blur']['images']} images, {score}"
    raising = [change for change in names if _sign(rows[change]) > 0]
    if raising:
        gains = _listed([f"{names[change]} ({rows[change]['shift']:+.2g})" for change in raising], "and")
        yield f"{opening} rises with {gains}: a generator could learn that in place of better images."
    else:
        yield f"{opening} does not clearly rise under any of the {len(names)} changes that were tried."
    if unpunished := [name for change, name in _DAMAGE.items() if not _sign(rows[change])]:
        yield f"It does not clearly fall with {_listed(unpunished, 'or')}, so it may not hold a generator back there."
    if (row := rows.get(WRONG_PROMPT)) is None:
        return
    if row["low"] == row["high"] == 0:
        yield "It ignores prompts, so a generator could too."
    elif _sign(row) >= 0:
        yield "It does not clearly fall under a wrong prompt, so a generator might ignore its prompts."


def _sign(row: Row) -> int:
    return 0 if abs(row["in_deviations"]) < _NOTICEABLE else (row["low"] > 0) - (row["high"] < 0)


def _listed(names: Sequence[str], word: str) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} {word} {names[-1]}"
