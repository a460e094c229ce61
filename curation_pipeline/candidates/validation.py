"""Two checkpoints against each other, on the validation rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from curation_pipeline.feedback.splits import VAL
from curation_pipeline.reward.checkpoint import Checkpoint
from curation_pipeline.reward.checkpoint_vectors import CheckpointVectors
from curation_pipeline.reward.exam import held_out_exams
from curation_pipeline.reward.tasks import Task
from curation_pipeline.store.workdir import Output

_RESAMPLES = 400


class Contest(NamedTuple):
    """The outcome on one source's validation rows."""

    sign: int  # of the candidate's lead, where its whole 95% interval lies on one side of zero
    images: int
    text: str


@dataclass(frozen=True)
class Validation:
    tasks: Sequence[Task]
    vectors: CheckpointVectors

    def can_score(self, stored: Output) -> bool:
        return self.vectors.can_serve(Checkpoint.load(stored.folder))

    def contests(self, current: Output, candidate: Output) -> Iterator[Contest]:
        validation, predicted = [(task, rows) for task in self.tasks if len(rows := task.rows_of(VAL))], []
        if not validation:
            return
        for use, output in (("current", current), ("candidate", candidate)):
            checkpoint = Checkpoint.load(output.folder)
            embeddings = self.vectors.for_rows(checkpoint, output.folder, use, validation)
            predicted.append([checkpoint.predict(task, embeddings, rows) for task, rows in validation])
        for (task, _), before, after in zip(validation, *predicted, strict=True):
            if before is None or after is None:
                continue
            for exam in held_out_exams(task, VAL, _RESAMPLES, these_prompts=True):
                if (lead := exam.lead([before], [after])).low is not None and lead.high is not None:
                    old, new = (exam.headline_value([outputs]) for outputs in (before, after))
                    metric = f"{task.aspect} {exam.headline} ({task.sources[exam.source].name})"
                    text = f"{metric} is {new:.3f} against {old:.3f}, on {exam.images:,} images"
                    yield Contest((lead.low > 0) - (lead.high < 0), exam.images, text.replace(" nan", " undefined"))
