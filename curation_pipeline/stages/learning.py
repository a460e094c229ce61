"""The stored inputs that every learning stage starts from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from curation_pipeline.feedback.splits import TRAIN
from curation_pipeline.stages.embeddings import ENCODER_FILE, FAILURES
from curation_pipeline.stages.run import Result, Run, table_version
from curation_pipeline.store.files import digest, file_digest
from curation_pipeline.store.workdir import Output

if TYPE_CHECKING:
    from curation_pipeline.stages.workbench import Workbench

_READ_BY_TASKS = {"path", "aspect", "ratio", "loss", "scale", "range", "lower_is_better", "scores"}


@dataclass(frozen=True)
class Learning:
    run: Run
    judgements: Output
    image_embeddings: Output
    prompt_embeddings: Output

    @cached_property
    def version(self) -> str:
        """Leaves out which other images are embedded, so that new unlabelled images train nothing."""
        config = self.run.config
        return digest(
            table_version(self.judgements),
            table_version(self.image_embeddings, FAILURES),
            [output.checksums.get(ENCODER_FILE) for output in (self.image_embeddings, self.prompt_embeddings)],
            [entry.model_dump(include=_READ_BY_TASKS) for entry in config.feedback],
            config.losses.folds,
            [self._checkpoint_version(path) for path in (config.start_from, config.losses.checkpoint)],
            config.seed,
        )

    def _checkpoint_version(self, path: str | None) -> list[str] | None:
        return [file_digest(file) for file in sorted(self.run.config.resolve(path).glob("*.*"))] if path else None

    @property
    def bench(self) -> "Workbench":
        from curation_pipeline.stages.workbench import Workbench

        if self.run.shared.get("bench", ("",))[0] != self.version:
            self.run.shared["bench"] = self.version, Workbench(self)
        return self.run.shared["bench"][1]

    def stage(self, asset: str, depends_on: Any, schema: pa.Schema, compute: Callable[[], Result]) -> Output:
        """Empty, with the reason, where there is nothing to learn from."""

        def compute_or_explain() -> Result:
            if why := self.why_nothing_to_learn():
                return Result(schema.empty_table(), {"note": why})
            return compute()

        return self.run.reuse_or_compute(asset, [self.version, depends_on], compute_or_explain)

    def why_nothing_to_learn(self) -> str | None:
        counts = self.judgements.metadata
        if not self.run.config.feedback or not counts["rows"]:
            return "There is no feedback to learn from. Add a 'feedback' entry to the project file."
        if not counts[TRAIN] or not self.bench.learners:
            return (
                f"None of the {counts['rows']:,} judgements is usable and in the training split. See the 'judgements' "
                "table. Judgements with one prompt or group share one split."
            )
        return None
