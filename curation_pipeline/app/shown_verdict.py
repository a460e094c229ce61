"""The verdict that the app shows: how good the model behind the grid is, in the report's own words.

While the grid follows answers that no run has read, the app measures its own fit, as a run would. Otherwise it repeats
the verdict that is stored with the checkpoint in use. A *head* predicts a score or a class, and a *way* is how answers
are given, such as by stars. A *shortcut* is a fact such as the folder that predicts the labels without the picture.
"""

from typing import NamedTuple

from curation_pipeline.app.scoring.live_fit import LiveFit
from curation_pipeline.app.scoring.shown import ScoreSource
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.evaluation.verdict.grades import GRADE_IN_WORDS, UNTESTED
from curation_pipeline.evaluation.verdict.of_learner import verdict_of_learner
from curation_pipeline.evaluation.verdict.stored import Verdict, load_verdicts
from curation_pipeline.feedback.kinds.base import SCORE

_TOO_FEW = Verdict(UNTESTED, "")


class ShownVerdict(NamedTuple):
    """A verdict for the page: its `grade`, a `summary` of one sentence, and the `details`. Each may be empty."""

    grade: str
    summary: str
    details: str = ""


def shown_verdict(snapshot: AspectSnapshot, way: str | None) -> ShownVerdict:
    """Returns the verdict on the head that this way teaches. With no way, it is on the score, or else the classes."""
    has_only_classes = not snapshot.score_source and bool(snapshot.answers.get("classes"))
    if way == "classes" or (way is None and has_only_classes):
        return _on_classes(snapshot)
    return _on_score(snapshot)


def _on_score(snapshot: AspectSnapshot) -> ShownVerdict:
    """Returns the verdict on the grid's column `score`."""
    source = snapshot.score_source
    has_label_files = snapshot.results.has_label_files_for(snapshot.aspect)
    if source == ScoreSource.NONE:
        return _shown(_TOO_FEW) if snapshot.score else _no_model(has_label_files)
    if source == ScoreSource.WORDS:
        return ShownVerdict(UNTESTED, "The order comes from your words alone, and has not been tested.")

    stored = _stored_verdict(snapshot)
    if source == ScoreSource.CHECKPOINT:
        return _shown(stored or _TOO_FEW)
    # Only a run can look for a shortcut, and one that it has found still lowers the grade.
    if stored and (source == ScoreSource.ESTIMATE or stored.shortcut):
        return _shown(stored, "That is from the last run, before the latest changes.")
    if snapshot.score is None or (has_label_files and source == ScoreSource.ESTIMATE):
        return ShownVerdict(UNTESTED, "The model has not been tested yet.")
    return _shown(_measured(snapshot, snapshot.score))


def _on_classes(snapshot: AspectSnapshot) -> ShownVerdict:
    """Returns the verdict on the grid's column `predicted class`. It is empty where only the report has figures."""
    head = snapshot.class_head
    checkpoint = snapshot.results.outputs.get("reward_checkpoint")
    # A checkpoint has one verdict for an aspect, which is on its score if it has one.
    has_stored_score = checkpoint is not None and f"{snapshot.aspect}/{SCORE}" in checkpoint.metadata.get("heads", {})
    stored = None if has_stored_score else _stored_verdict(snapshot)
    is_own_fit = head is not None and head.follows_answers and not head.has_label_files
    if stored and (stored.shortcut or not is_own_fit):
        return _shown(stored, "That is from the last run.")
    if head and head.has_label_files:
        return ShownVerdict("", "")
    if snapshot.classes is None:
        return ShownVerdict("", "There is no model of the classes yet.", "It needs pictures in two of them.")
    return _shown(_measured(snapshot, snapshot.classes))


def _no_model(has_label_files: bool) -> ShownVerdict:
    advice = "" if has_label_files else " Rate some pictures to teach one."
    return ShownVerdict("", f"There is no model yet.{advice}")


def _measured(snapshot: AspectSnapshot, fit: LiveFit) -> Verdict:
    return verdict_of_learner(fit.learner, snapshot.results.config.evaluation.bootstrap) or _TOO_FEW


def _stored_verdict(snapshot: AspectSnapshot) -> Verdict | None:
    """Returns the verdict that the report and the commands give on the checkpoint in use, for this aspect."""
    checkpoint = snapshot.results.outputs.get("reward_checkpoint")
    if checkpoint is None or checkpoint.is_empty:
        return None
    return load_verdicts(checkpoint.folder).get(snapshot.aspect)


def _shown(verdict: Verdict, remark: str = "") -> ShownVerdict:
    """Divides a verdict into its grade in words and the rest, to which it adds the remark."""
    grade_in_words = f"{GRADE_IN_WORDS[verdict.grade]}."
    summary = grade_in_words.capitalize()
    first_sentence, _, rest = verdict.text.partition(". ")
    opens_with_grade = f"{first_sentence.removesuffix('.')}.".lower().endswith(grade_in_words)
    details = rest if opens_with_grade else verdict.text
    return ShownVerdict(verdict.grade, summary, f"{details} {remark}".strip())
