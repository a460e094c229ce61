"""The answers that count: those in the app's files, with the review decisions about them applied."""

from collections.abc import Iterator, Mapping, Sequence

from curation_pipeline.app.answers import Answer, AnswerFolder, parse_answer
from curation_pipeline.app.answers.decisions import DecisionDraft
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.core.config.answers import LABELLING_WAYS
from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.decisions.saved import Decision
from curation_pipeline.feedback.formats.curation_ui import ROLES_BY_KIND

AnswersByWay = Mapping[str, Sequence[Answer]]  # by the way of labelling: stars, likes, pairs, choices or classes


def reviewed_answers(folder: AnswerFolder, results: PipelineResults, aspect: str) -> AnswersByWay:
    """Reads an aspect's answers, without those that review dropped and with the labels that it fixed."""
    decisions = DecisionDraft(results)
    answers = {}
    for file in folder.files():
        if file.aspect == aspect:
            contents = folder.read(file)
            decisions_on_file = decisions.that_apply(file, contents)
            answers[file.way] = list(apply_review_decisions(file.way, contents.answers, decisions_on_file))
    return answers


def apply_review_decisions(way: str, answers: Sequence[Answer], decisions: Sequence[Decision]) -> Iterator[Answer]:
    """Yields one file's answers without those that review dropped, and with the labels that it fixed.

    `decisions` are those that apply to that file. Each is about the answer with its images, rater and label.
    """
    decisions_by_answer = {decision.as_seen: decision for decision in decisions}
    for answer in answers:
        decision = decisions_by_answer.get(answer.as_seen)
        if decision is None or decision.action == "keep":
            yield answer
        elif decision.action == "fix":
            yield _with_fixed_label(way, answer, decision)


def _with_fixed_label(way: str, answer: Answer, decision: Decision) -> Answer:
    """Returns the answer with the decision's label. It raises Rejected if a new answer could not have that label."""
    label_column = ROLES_BY_KIND[LABELLING_WAYS[way]["kind"]][-1]
    # It has the image columns of every way, and each way reads its own.
    record = {
        "image": answer.images[0],
        "image_a": answer.images[0],
        "image_b": answer.images[-1],
        "images": answer.images,
        label_column: decision.label,
    }
    try:
        return answer._replace(label=parse_answer(way, record).label)
    except Rejected as problem:
        raise Rejected(f"{decision.where}: {problem}.") from None
