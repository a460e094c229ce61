"""`sample_losses` from the user's own function, for the rows that it has not scored yet."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.config.learning import LossSettings
from curation_pipeline.encoders.accelerator import Accelerator
from curation_pipeline.errors import CurationError, InputError, Rejected
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.splits import TRAIN
from curation_pipeline.images.catalog import (
    Changed,
    Place,
    StoredImage,
    first_places,
    usable,
    with_images,
)
from curation_pipeline.images.decoding import DECODER_VERSION, decode_image
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.mining.user_losses import LossCache, Sample, scorer_version, user_scorer
from curation_pipeline.parallel import batched, map_ahead
from curation_pipeline.progress import progress
from curation_pipeline.stages.embeddings import FAILURES
from curation_pipeline.stages.failures import failures_in, mark_judgements
from curation_pipeline.stages.judgements import DETAILS
from curation_pipeline.stages.learning import Learning
from curation_pipeline.stages.run import Result
from curation_pipeline.stages.schemas import JUDGEMENT_COLUMNS, SAMPLE_LOSSES
from curation_pipeline.store.files import digest
from curation_pipeline.store.workdir import Output

SCORED = "sample_losses/scored"
_MOST_IN_JOB = 1024


def score_file_losses(learning: Learning, raw_images: Output) -> Output:
    run = learning.run
    version = f"{scorer_version(run.config.losses, run.config.root)}-{DECODER_VERSION}"
    depends_on = [learning.version, learning.judgements.version, version, run.config.losses.loss_field]
    return run.reuse_or_compute("sample_losses", depends_on, lambda: _compute(learning, raw_images, version))


def with_loss_field(table: pa.Table, name: str) -> pa.Table:
    """The loss under the user's own column name too."""
    return table if name in table.column_names else table.append_column(name, table["loss"])


def _compute(learning: Learning, raw_images: Output, version: str) -> Result:
    run, settings = learning.run, learning.run.config.losses
    table = mark_judgements(learning.judgements.table(), failures_in(learning.image_embeddings))
    table = table.append_column("fields", learning.judgements.table(DETAILS, ["fields"])["fields"])
    table = table.filter((pc.field("status") == OK) & (pc.field("split") == TRAIN))
    rows = table.select(["source", "row", "image_ids", "fields"]).to_pylist()
    for row in rows:
        row["key"] = digest(row["image_ids"], row["fields"])
    cache = LossCache(run.work.path / SCORED / version)
    reused = sum(row["key"] in cache.losses for row in rows)
    # A row that failed before is tried again, since it costs a decode and no model call.
    new = list({row["key"]: row for row in rows if row["key"] not in cache.losses}.values())
    failed = _score(learning, new, usable(raw_images.table()), cache) if new else {}
    loss = pa.array([cache.losses.get(row["key"]) for row in rows], pa.float64())
    columns = {name: table[name] for name in JUDGEMENT_COLUMNS} | {
        "prediction": [None] * len(rows),
        "fold": [None] * len(rows),
    }
    scored = pa.table(columns | {"loss": loss}, SAMPLE_LOSSES).filter(loss.is_valid())
    failures = pa.Table.from_pylist(
        [{"image_id": k, "reason": v} for k, v in sorted(failed.items())], failures_in().schema
    )
    metadata = {
        "computed": len(scored) - reused,
        "reused": reused,
        "rejected": loss.null_count,
        "scorer": "score file",
        "scorer_version": version,
    }
    hardest = scored.sort_by([("loss", "descending")]).select(["source", "row", "label", "loss"])
    return Result(with_loss_field(scored, settings.loss_field), metadata, {FAILURES: failures}, hardest)


def _score(learning: Learning, rows: Sequence[dict[str, Any]], images: pa.Table, cache: LossCache) -> dict[str, str]:
    """Adds the rows' losses to the cache. Returns the reason for each image that could not be decoded."""
    from curation_pipeline.encoders.workers import spread

    run, failures = learning.run, dict[str, str]()
    found = {place.image_id: place for place in first_places(images, {i for row in rows for i in row["image_ids"]})}
    jobs = [(row, [found[image] for image in row["image_ids"]]) for row in rows]
    scorer = _RowScorer(run.config.losses, run.config.root, run.inputs.sources)
    with ExitStack() as held:
        held.callback(cache.flush)
        advance = held.enter_context(progress("Scoring", len(rows), "rows"))
        if run.config.compute.engine == "ray":
            done = spread(run.accelerator, scorer, jobs.__getitem__, len(jobs), most=_MOST_IN_JOB)
            batches = chain.from_iterable(held.enter_context(closing(done)))
        else:
            score = held.enter_context(user_scorer(run.config.losses, run.config.root, run.accelerator))
            batches = chain(scorer.batches(score, jobs, run.accelerator.workers))
        for batch in batches:
            if isinstance(batch, CurationError):
                raise batch
            cache.add(batch.keys, batch.losses)
            failures |= batch.failures
            advance(len(batch.keys))
    return failures


_Job = tuple[dict[str, Any], Sequence[Place]]


class _Scored(NamedTuple):
    keys: list[str]
    losses: list[float]
    failures: dict[str, str]


@dataclass(frozen=True)
class _RowScorer:
    settings: LossSettings
    root: Path
    sources: Mapping[str, ImageSource]

    def __call__(self, accelerator: Accelerator) -> Callable[[Sequence[_Job]], list[_Scored | CurationError]]:
        """In a worker, whose model lasts as long as it does. An error follows the batches that were finished."""
        context = user_scorer(self.settings, self.root, accelerator)
        score = context.__enter__()

        def work(jobs: Sequence[_Job], _alive: object = context) -> list[_Scored | CurationError]:
            done: list[_Scored | CurationError] = []
            try:
                done.extend(self.batches(score, jobs, accelerator.workers))
            except CurationError as error:
                done.append(error)
            return done

        return work

    def batches(
        self, score: Callable[[Sequence[Sample]], list[float]], jobs: Sequence[_Job], workers: int
    ) -> Iterator[_Scored]:
        size = self.settings.batch_size
        read = with_images(self.sources, ((job, job[1]) for job in jobs))
        for batch in batched(map_ahead(self._sample, read, workers=workers, ahead=2 * size), size):
            samples = [item for item in batch if isinstance(item, Sample)]
            failures = {image: reason for item in batch if isinstance(item, dict) for image, reason in item.items()}
            yield _Scored([sample.key for sample in samples], score(samples) if samples else [], failures)

    def _sample(self, read: tuple[_Job, list[StoredImage]]) -> Sample | dict[str, str]:
        (row, found), stored = read
        name, encoded, images = f"{row['source']}, row {row['row']}", [], []
        for image in stored:
            try:
                encoded.append(image.read())
                images.append(decode_image(encoded[-1]))
            except Changed as problem:
                raise InputError(f"{name}: {problem}") from None
            except Rejected as problem:
                return {image.image_id: str(problem)}
        record = json.loads(row["fields"])
        record[self.settings.image_key] = [self.sources[place.source].locate(place.file) for place in found]
        if self.settings.image_bytes_key in record or any(place.member for place in found):
            record[self.settings.image_bytes_key] = encoded
        return Sample(row["key"], name, record, images)
