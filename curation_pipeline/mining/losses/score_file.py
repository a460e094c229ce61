"""The table `sample_losses` from the user's own function, for the rows that it has not scored yet."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.compute.dispatch import map_on_workers
from curation_pipeline.core.config.mining import LossSettings
from curation_pipeline.core.errors import CurationError, InputError, Rejected
from curation_pipeline.core.hashing.code_inspection import find_user_code
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.hashing.file_reads import ReadTracker, report_reads_to_trackers
from curation_pipeline.core.parallel import batched, map_ahead
from curation_pipeline.core.progress import progress
from curation_pipeline.core.store.schemas import JUDGEMENT_COLUMNS, SAMPLE_LOSSES_SCHEMA, with_loss_field
from curation_pipeline.core.store.undecodable import with_decoding_failures
from curation_pipeline.core.store.values import Tables
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.catalog import FileChanged, ImageAddress, StoredImage, first_addresses, rows_with_images
from curation_pipeline.images.decoding import DECODER_VERSION, decode_image
from curation_pipeline.images.raw_images_output import RawImages
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.mining.losses.cache import LossCache
from curation_pipeline.mining.losses.user_function import DecodedRow, scorer_code, scorer_version, user_scorer

_MOST_IN_JOB = 1024
_Row = dict[str, Any]
_Job = tuple[_Row, Sequence[ImageAddress]]


class _Scored(NamedTuple):
    keys: list[str]
    losses: list[float]
    failures: dict[str, str]
    files: dict[str, str]  # the stamps of those that a worker has read so far, and how it may have read others
    unseen: str


@dataclass(frozen=True)
class RowScorer:
    """The user's function with what it needs to read its rows, in a form that can be sent to a worker."""

    settings: LossSettings
    root: Path
    sources: Mapping[str, ImageSource]

    def __call__(self, accelerator: Accelerator) -> Callable[[Sequence[_Job]], list[_Scored | CurationError]]:
        """In a worker, whose model lasts as long as it does. An error follows the batches that were finished."""
        context = user_scorer(self.settings, self.root, accelerator)
        with self.watch() as watch:
            score = context.__enter__()

        def work(jobs: Sequence[_Job], _alive: object = context) -> list[_Scored | CurationError]:
            done: list[_Scored | CurationError] = []
            try:
                with watch:
                    done.extend(self.batches(score, jobs, accelerator.workers, watch))
            except CurationError as error:
                done.append(error)
            if isinstance(first := done[0], _Scored):
                done[0] = first._replace(files=watch.files, unseen=watch.unseen)
            return done

        return work

    def watch(self) -> ReadTracker:
        return ReadTracker(find_user_code(*scorer_code(self.settings, self.root)))

    def batches(
        self,
        score: Callable[[Sequence[DecodedRow]], list[float]],
        jobs: Sequence[_Job],
        workers: int,
        watch: ReadTracker,
    ) -> Iterator[_Scored]:
        size = self.settings.batch_size
        read = rows_with_images(self.sources, ((job, job[1]) for job in jobs))
        for batch in batched(map_ahead(self._sample, read, workers=workers, ahead=2 * size), size):
            samples = [item for item in batch if isinstance(item, DecodedRow)]
            failures = {image: reason for item in batch if isinstance(item, dict) for image, reason in item.items()}
            # A row's own images are in its key.
            paths = {path for sample in samples for path in sample.record[self.settings.image_key]}
            watch.ignores = paths.__contains__
            yield _Scored([sample.key for sample in samples], score(samples) if samples else [], failures, {}, "")

    def _sample(self, read: tuple[_Job, list[StoredImage]]) -> DecodedRow | dict[str, str]:
        (row, found), stored = read
        name, encoded, images = f"{row['source']}, row {row['row']}", [], []
        for image in stored:
            try:
                encoded.append(image.read())
                images.append(decode_image(encoded[-1]))
            except FileChanged as problem:
                raise InputError(f"{name}: {problem}") from None
            except Rejected as problem:
                return {image.image_id: str(problem)}
        record = json.loads(row["fields"])
        record[self.settings.image_key] = [self.sources[place.source].locate(place.file) for place in found]
        if self.settings.image_bytes_key in record or any(place.member for place in found):
            record[self.settings.image_bytes_key] = encoded
        return DecodedRow(row["key"], name, record, images)


def losses_from_user_function(
    scorer: RowScorer, judgements: Judgements, images: RawImages, accelerator: Accelerator, memo: Path
) -> Tables:
    """`memo` has a folder of finished losses for each version of the function."""
    table = judgements.table([*JUDGEMENT_COLUMNS]).append_column("fields", judgements.detail("fields"))
    table = table.take(judgements.train_rows)
    rows = table.select(["source", "row", "image_ids", "fields"]).to_pylist()
    for row in rows:
        row["key"] = json_digest(row["image_ids"], row["fields"])

    def folder() -> Path | None:
        version = scorer_version(scorer.settings, scorer.root)
        return memo / f"{version}-{DECODER_VERSION}" if version else None

    first = folder()
    with scorer.watch() as watch:
        cache = LossCache(first, scorer.root, watch)
        try:
            known, failed = _score_missing(scorer, rows, images, accelerator, cache, watch)
        finally:
            # A function that counts its calls, or loads its model on the first, is still the same function afterwards.
            if first and (last := folder()):
                cache.copy_to(last)
    reused = sum(row["key"] in known for row in rows)
    loss = pa.array([cache.losses.get(row["key"]) for row in rows], pa.float64())
    columns = {name: table[name] for name in JUDGEMENT_COLUMNS} | dict.fromkeys(
        ("prediction", "fold"), pa.nulls(len(rows))
    )
    scored = pa.table(columns | {"loss": loss}, SAMPLE_LOSSES_SCHEMA).filter(loss.is_valid())
    undecodable = with_decoding_failures(judgements.undecodable, failed, DECODER_VERSION)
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


def _score_missing(
    scorer: RowScorer,
    rows: Sequence[_Row],
    images: RawImages,
    accelerator: Accelerator,
    cache: LossCache,
    watch: ReadTracker,
) -> tuple[set[str], dict[str, str]]:
    """Adds to the cache the losses that it lacks.

    Returns the keys that it had already, and the reason for each image that could not be decoded.
    """
    if all(row["key"] in cache.losses for row in rows):
        return set(cache.losses), {}
    failures: dict[str, str] = {}
    with ExitStack() as held:
        held.callback(cache.flush)
        is_here = accelerator.settings.engine != "ray"
        if is_here:
            score = held.enter_context(user_scorer(scorer.settings, scorer.root, accelerator))
            cache.use_scorer(score)
        known = set(cache.losses)
        jobs = _jobs(list({row["key"]: row for row in rows if row["key"] not in known}.values()), images.usable())
        advance = held.enter_context(progress("Scoring", len(jobs), "rows"))
        batches: Iterator[_Scored | CurationError]
        if is_here:
            batches = scorer.batches(score, jobs, accelerator.workers, watch)
        else:
            done = map_on_workers(accelerator, scorer, jobs.__getitem__, len(jobs), max_job_size=_MOST_IN_JOB)
            batches = chain.from_iterable(held.enter_context(closing(done)))
        for batch in batches:
            if isinstance(batch, CurationError):
                raise batch
            report_reads_to_trackers(batch.files, batch.unseen)
            cache.add(batch.keys, batch.losses)
            failures |= batch.failures
            advance(len(batch.keys))
    return known, failures


def _jobs(rows: Sequence[_Row], images: pa.Table) -> list[_Job]:
    found = {place.image_id: place for place in first_addresses(images, {i for row in rows for i in row["image_ids"]})}
    return [(row, [found[image] for image in row["image_ids"]]) for row in rows]
