"""The table `sample_losses` from the user's own function, for the rows that it has not scored yet."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from curation_pipeline.compute.accelerator import Accelerator
from curation_pipeline.compute.workers import spread
from curation_pipeline.config.learning import LossSettings
from curation_pipeline.errors import CurationError, InputError, Rejected
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.catalog import (
    Changed,
    Place,
    StoredImage,
    first_places,
    with_images,
)
from curation_pipeline.images.decoding import DECODER_VERSION, decode_image
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.images.stored import Images
from curation_pipeline.mining.user_losses import LossCache, Sample, scorer_version, user_scorer
from curation_pipeline.parallel import batched, map_ahead
from curation_pipeline.progress import progress
from curation_pipeline.store.files import digest
from curation_pipeline.store.schemas import JUDGEMENT_COLUMNS, SAMPLE_LOSSES, with_loss_field
from curation_pipeline.store.undecodable import with_failures
from curation_pipeline.store.values import Tables

_MOST_IN_JOB = 1024
_Job = tuple[dict[str, Any], Sequence[Place]]


class _Scored(NamedTuple):
    keys: list[str]
    losses: list[float]
    failures: dict[str, str]


@dataclass(frozen=True)
class RowScorer:
    """The user's function with what it needs to read its rows, in a form that can be sent to a worker."""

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


def users_losses(
    scorer: RowScorer, judgements: Judgements, images: Images, accelerator: Accelerator, memo: Path
) -> Tables:
    """`memo` has a folder of finished losses for each version of the function."""
    table = judgements.table([*JUDGEMENT_COLUMNS]).append_column("fields", judgements.detail("fields"))
    table = table.take(judgements.train_rows)
    rows = table.select(["source", "row", "image_ids", "fields"]).to_pylist()
    for row in rows:
        row["key"] = digest(row["image_ids"], row["fields"])

    def folder() -> Path | None:
        version = scorer_version(scorer.settings, scorer.root)
        return memo / f"{version}-{DECODER_VERSION}" if version else None

    cache = LossCache(first := folder())
    reused = sum(row["key"] in cache.losses for row in rows)
    new = list({row["key"]: row for row in rows if row["key"] not in cache.losses}.values())
    try:
        failed = _score(scorer, new, images.usable(), accelerator, cache) if new else {}
    finally:
        # A function that counts its calls, or loads its model on the first, is still the same function afterwards.
        if new and first and (last := folder()):
            cache.copy_to(last)
    loss = pa.array([cache.losses.get(row["key"]) for row in rows], pa.float64())
    columns = {name: table[name] for name in JUDGEMENT_COLUMNS} | dict.fromkeys(
        ("prediction", "fold"), pa.nulls(len(rows))
    )
    scored = pa.table(columns | {"loss": loss}, SAMPLE_LOSSES).filter(loss.is_valid())
    undecodable = with_failures(judgements.undecodable, failed, DECODER_VERSION)
    metadata = {
        "computed": len(scored) - reused,
        "reused": reused,
        "rejected": loss.null_count,
        "scorer": "score file",
        "scorer_version": first.name if first else "",
    }
    hardest = scored.select(["source", "row", "label", "loss"]).sort_by([("loss", "descending")])
    scored = with_loss_field(scored, scorer.settings.loss_field)
    return Tables(scored, metadata=metadata, preview=hardest, undecodable=undecodable)


def _score(
    scorer: RowScorer, rows: Sequence[dict[str, Any]], images: pa.Table, accelerator: Accelerator, cache: LossCache
) -> dict[str, str]:
    """Adds the rows' losses to the cache. Returns the reason for each image that could not be decoded."""
    found = {place.image_id: place for place in first_places(images, {i for row in rows for i in row["image_ids"]})}
    jobs, failures = [(row, [found[image] for image in row["image_ids"]]) for row in rows], dict[str, str]()
    with ExitStack() as held:
        held.callback(cache.flush)
        advance = held.enter_context(progress("Scoring", len(rows), "rows"))
        if accelerator.settings.engine == "ray":
            done = spread(accelerator, scorer, jobs.__getitem__, len(jobs), most=_MOST_IN_JOB)
            batches = chain.from_iterable(held.enter_context(closing(done)))
        else:
            score = held.enter_context(user_scorer(scorer.settings, scorer.root, accelerator))
            batches = chain(scorer.batches(score, jobs, accelerator.workers))
        for batch in batches:
            if isinstance(batch, CurationError):
                raise batch
            cache.add(batch.keys, batch.losses)
            failures |= batch.failures
            advance(len(batch.keys))
    return failures
