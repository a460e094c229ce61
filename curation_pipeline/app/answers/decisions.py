"""Makes review decisions follow the answers that they are about.

A *decision* is to keep, fix or drop a label. It names the label by a `sample_id`, which hashes the file, the aspect,
the images, the prompt and the rater. So a renamed answer needs a new decision, and a removed one must lose its own,
which would otherwise apply to the same answer given again. Saved decisions are never edited: a later one overrules.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

from curation_pipeline.app.answers.lines import AnswerFileContents, Line, timestamp_now
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.core.config.answers import LABELLING_WAYS, AnswerFile
from curation_pipeline.feedback.arrays import CodedLists
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.decisions.saved import Decision
from curation_pipeline.feedback.matching.sample_ids import sample_ids

LinesByFile = Mapping[AnswerFile, Sequence[Line]]


class DecisionDraft:
    """The project's review decisions, with changes that are not stored yet. They are read only if they are needed."""

    def __init__(self, results: PipelineResults) -> None:
        self._results = results
        self._changed: dict[str, Decision | None] = {}  # by sample id

    def get(self, sample_id: str) -> Decision | None:
        """Returns the decision that is in force about a label, if any."""
        return self._changed.get(sample_id, self._before(sample_id))

    def set(self, sample_id: str, decision: Decision | None) -> None:
        """Replaces the decision about a label. None takes it back."""
        self._changed[sample_id] = decision

    def about(self, file: AnswerFile) -> list[Decision]:
        """Returns the decisions about the answers in one file, also about those that a later line repeats."""
        source = self._results.source_of(file)
        decisions = map(self.get, {*self._saved, *self._changed})
        return [decision for decision in decisions if decision and decision.source == source]

    def that_apply(self, file: AnswerFile, contents: AnswerFileContents) -> list[Decision]:
        """Returns the decisions about one file, less those about a line that a later one repeats.

        A run applies none of those, even if the later line has the same label.
        """
        decisions = self.about(file)
        if not decisions:
            return []
        decided = {decision.as_seen for decision in decisions}
        outdated_ids = set()
        for lines in contents.repeats:
            if any(line.answer and line.answer.as_seen in decided for line in lines):
                outdated_ids.update(self._sample_ids(file, lines)[:-1])
        return [decision for decision in decisions if decision.sample_id not in outdated_ids]

    def follow(self, before: LinesByFile, after: LinesByFile) -> None:
        """Takes back the decisions about the lines `before`, and carries each over to its answer if that is `after`.

        Both have all lines of each question that changes, since a label's id also counts the question's repeats.
        """
        decisions_by_answer: dict[str, Decision] = {}
        for file, lines in before.items():
            if not lines:
                continue
            decisions = self.about(file)
            answer_ids = {line.answer.as_seen: line.answer.id for line in lines if line.answer} if decisions else {}
            for decision in self.that_apply(file, AnswerFileContents(lines=lines)):
                if decision.as_seen in answer_ids:
                    decisions_by_answer[answer_ids[decision.as_seen]] = decision
            for decision in decisions:
                if decision.as_seen in answer_ids:
                    self.set(decision.sample_id, None)
        if not decisions_by_answer:
            return
        for file, lines in after.items():
            for line in lines:
                if line.answer and line.answer.id in decisions_by_answer:
                    self._carry_over(decisions_by_answer[line.answer.id], file, line, lines)

    def edits(self) -> dict[str, tuple[Decision | None, Decision | None]]:
        """Returns the decision before and after, for each label whose decision has changed."""
        pairs = {sample_id: (self._before(sample_id), after) for sample_id, after in self._changed.items()}
        return {sample_id: pair for sample_id, pair in pairs.items() if not is_same_decision(*pair)}

    def new_records(self) -> list[dict[str, Any]]:
        """Returns what to append to the app's file of decisions for the changes to hold."""
        records = []
        for sample_id, (_, after) in self.edits().items():
            decision = after or Decision(sample_id=sample_id, action="undo")
            # The latest decision holds, so this must not seem older than its predecessor, whatever another clock said.
            predecessor = self._saved.get(sample_id)
            saved = max(timestamp_now(), predecessor.saved if predecessor else "")
            records.append(decision.model_dump(exclude={"where"}, exclude_none=True) | {"saved": saved})
        return records

    @cached_property
    def _saved(self) -> dict[str, Decision]:
        return self._results.decisions(with_undone=True)

    def _before(self, sample_id: str) -> Decision | None:
        decision = self._saved.get(sample_id)
        return decision if decision and decision.action != "undo" else None

    def _carry_over(self, decision: Decision, file: AnswerFile, line: Line, all_lines: Sequence[Line]) -> None:
        """Makes the same decision about `line`, which is among `all_lines` with any repeats of its question."""
        assert line.answer is not None
        repeats = [other for other in all_lines if other.question == line.question]
        sample_id = self._sample_ids(file, repeats)[repeats.index(line)]
        changes = {"source": self._results.source_of(file), "rater": line.answer.rater, "was": line.answer.label.text}
        self.set(sample_id, decision.model_copy(update={"sample_id": sample_id, **changes}))

    def _sample_ids(self, file: AnswerFile, lines: Sequence[Line]) -> list[str]:
        """Returns the ids that the next run will give to the answers on these lines, which are all to one question."""
        rows = [
            {
                "source": self._results.source_of(file),
                "kind": LABELLING_WAYS[file.way]["kind"],
                "aspect": file.aspect,
                "image_ids": line.answer.images,
                "paths": line.answer.images,  # they only order repeats, whose paths are the same
                "prompt": Cells(line.record).optional_text("prompt") or self._prompt_of_captions(line.answer.images),
                "rater": line.answer.rater,
            }
            for line in lines
            if line.answer
        ]
        types = {name: pa.list_(pa.string()) if name in ("image_ids", "paths") else pa.string() for name in rows[0]}
        table = pa.Table.from_pylist(rows, pa.schema(types))
        return sample_ids(table, CodedLists.of(table["image_ids"])).to_pylist()

    def _prompt_of_captions(self, image_ids: Sequence[str]) -> str | None:
        """Returns the prompt that a run gives to an answer with none: that of its images, if those with one agree."""
        results = self._results
        images = results.present_images(image_ids)
        prompts = results.files["prompt"].take(results.first_file_of_image[images]).drop_null().unique()
        return prompts[0].as_py() if len(prompts) == 1 else None


def is_same_decision(first: Decision | None, second: Decision | None) -> bool:
    """Whether two decisions say the same, whenever and wherever they were saved."""
    if first is None or second is None:
        return first is second
    return first.model_dump(exclude={"saved", "where"}) == second.model_dump(exclude={"saved", "where"})
