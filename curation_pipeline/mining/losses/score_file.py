"""Builds the table `sample_losses` by calling the user's own function on the rows that it has not scored yet.

A *row* is one training judgement, and the *scorer* is that function with its loaded model. Saved losses are reused only
while the files that the function read are unchanged, so a `ReadTracker` notes those files.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.compute.dispatch import map_on_workers
from curation_pipeline.core.config.mining import LossSettings
from curation_pipeline.core.hashing.code_inspection import find_user_code
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.hashing.file_reads import ReadTracker, report_reads_to_trackers
from curation_pipeline.core.parallel import batched, map_ahead
from curation_pipeline.core.progress import progress
from curation_pipeline.core.store.schemas import JUDGEMENT_COLUMNS, SAMPLE_LOSSES_SCHEMA, with_loss_field
from curation_pipeline.core.store.undecodable import with_decoding_failures
from curation_pipeline.core.store.values import Tables
from curation_pipeline.errors import CurationError, InputError, Rejected
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.catalog import FileChanged, ImageAddress, StoredImage, first_addresses, rows_with_images
from curation_pipeline.images.decoding import DECODER_VERSION, decode_image
from curation_pipeline.images.raw_images_output import RawImages
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.mining.losses.cache import LossCache
from curation_pipeline.mining.losses.user_function import (
    DecodedRow,
    LoadedScorer,
    load_scorer,
    scorer_code,
    scorer_version,
)

_MAX_ROWS_PER_JOB = 1024  # on Ray

_Row = dict[str, Any]
"""A training judgement's `source`, `row`, `image_ids` and `fields` (its columns, as JSON), and its cache `key`."""


class _LocatedRow(NamedTuple):
    row: _Row
    addresses: Sequence[ImageAddress]  # where each of its images is stored


class _UndecodableImage(NamedTuple):
    image_id: str
    reason: str


@dataclass(frozen=True)
class _ScoredBatch:
    """The result of one call of the user's function.

    Attributes:
        keys: The keys of the rows that were scored.
        losses: Their losses.
        failures: Why an image could not be decoded, by its id. Its row has no loss.
        file_stamps: From a worker, each path that the user's code has read there, with a text that changes with the
            file.
        unseen: From a worker, how that code may have read files that are not tracked. Empty if it cannot have.
    """

    keys: list[str]
    losses: list[float]
    failures: dict[str, str]
    file_stamps: dict[str, str] = field(default_factory=dict)
    unseen: str = ""


@dataclass(frozen=True)
class RowScorer:
    """Decodes rows' images and scores them with the user's function. It holds no model, so it can be sent to a worker.

    Attributes:
        settings: The section `losses`, which names the function.
        root: The project's folder.
        sources: The sources of images, by name.
    """

    settings: LossSettings
    root: Path
    sources: Mapping[str, ImageSource]

    def __call__(
        self, accelerator: Accelerator
    ) -> Callable[[Sequence[_LocatedRow]], list[_ScoredBatch | CurationError]]:
        """Sets up a worker: loads the user's model for the worker's lifetime, and returns the function for one job.

        That function scores a list of rows. It does not raise a `CurationError`, but returns it after the batches that
        it had finished, so that those are kept.
        """
        scorer_context = load_scorer(self.settings, self.root, accelerator)
        with self.new_read_tracker() as tracker:
            scorer = scorer_context.__enter__()

        # The default argument keeps the context alive. Were it collected, it would release the model.
        def score_job(
            rows: Sequence[_LocatedRow], _keep_alive: object = scorer_context
        ) -> list[_ScoredBatch | CurationError]:
            results: list[_ScoredBatch | CurationError] = []
            try:
                with tracker:
                    results.extend(self.score_in_batches(scorer, rows, accelerator.workers, tracker))
            except CurationError as error:
                results.append(error)
            # The reads go with the first batch, so that they are known before any of the losses is saved.
            if isinstance(results[0], _ScoredBatch):
                results[0] = replace(results[0], file_stamps=tracker.files, unseen=tracker.unseen)
            return results

        return score_job

    def new_read_tracker(self) -> ReadTracker:
        """Returns a context that notes the files which the user's code reads."""
        return ReadTracker(find_user_code(*scorer_code(self.settings, self.root)))

    def score_in_batches(
        self, scorer: LoadedScorer, rows: Sequence[_LocatedRow], decoding_threads: int, tracker: ReadTracker
    ) -> Iterator[_ScoredBatch]:
        """Decodes the rows' images ahead of the scorer, and yields the losses of one batch of rows at a time."""
        batch_size = self.settings.batch_size
        with_images = rows_with_images(self.sources, ((row, row.addresses) for row in rows))
        decoded = map_ahead(self._decode, with_images, workers=decoding_threads, ahead=2 * batch_size)
        for batch in batched(decoded, batch_size):
            usable = [result for result in batch if isinstance(result, DecodedRow)]
            failures = {result.image_id: result.reason for result in batch if isinstance(result, _UndecodableImage)}
            # The function may open a row's own images, but those are in the row's key and need no tracking.
            image_paths = {path for row in usable for path in row.record[self.settings.image_key]}
            tracker.ignores = image_paths.__contains__
            losses = scorer(usable) if usable else []
            yield _ScoredBatch([row.key for row in usable], losses, failures)

    def _decode(self, row_with_images: tuple[_LocatedRow, list[StoredImage]]) -> DecodedRow | _UndecodableImage:
        """Returns a row as the user's function takes it, or else the first of its images that cannot be decoded.

        Raises InputError if an image's file has changed since it was listed.
        """
        (row, addresses), stored_images = row_with_images
        name = f"{row['source']}, row {row['row']}"
        image_bytes = []
        images = []
        for stored_image in stored_images:
            try:
                image_bytes.append(stored_image.read())
                images.append(decode_image(image_bytes[-1]))
            except FileChanged as problem:
                raise InputError(f"{name}: {problem}") from None
            except Rejected as problem:
                return _UndecodableImage(stored_image.image_id, str(problem))
        record = json.loads(row["fields"])
        record[self.settings.image_key] = [self.sources[address.source].locate(address.file) for address in addresses]
        is_in_container = any(address.member for address in addresses)
        if self.settings.image_bytes_key in record or is_in_container:
            record[self.settings.image_bytes_key] = image_bytes
        return DecodedRow(row["key"], name, record, images)


def losses_from_user_function(
    row_scorer: RowScorer, judgements: Judgements, images: RawImages, accelerator: Accelerator, cache_root: Path
) -> Tables:
    """Returns the table of each training judgement's loss under the user's function.

    `cache_root` has a folder of finished losses for each version of the function, and only the missing ones are
    computed. Rows with an image that cannot be decoded are left out.
    """
    training = judgements.table([*JUDGEMENT_COLUMNS]).append_column("fields", judgements.detail("fields"))
    training = training.take(judgements.train_rows)
    rows = training.select(["source", "row", "image_ids", "fields"]).to_pylist()
    for row in rows:
        row["key"] = json_digest(row["image_ids"], row["fields"])

    cache_folder = _cache_folder(row_scorer, cache_root)
    with row_scorer.new_read_tracker() as tracker:
        cache = LossCache(cache_folder, row_scorer.root, tracker)
        try:
            cached_keys, failures = _score_missing_rows(row_scorer, rows, images, accelerator, cache, tracker)
        finally:
            # A function that counts its calls, or loads its model on the first, has another version afterwards. It is
            # still the same function, so its losses are saved under that version too.
            if cache_folder and (folder_afterwards := _cache_folder(row_scorer, cache_root)):
                cache.copy_to(folder_afterwards)

    loss = pa.array([cache.losses.get(row["key"]) for row in rows], pa.float64())
    columns = {name: training[name] for name in JUDGEMENT_COLUMNS}
    columns |= {"prediction": pa.nulls(len(rows)), "fold": pa.nulls(len(rows)), "loss": loss}
    table = pa.table(columns, SAMPLE_LOSSES_SCHEMA).filter(loss.is_valid())
    reused_count = sum(row["key"] in cached_keys for row in rows)
    return Tables(
        with_loss_field(table, row_scorer.settings.loss_field),
        metadata={
            "computed": len(table) - reused_count,
            "reused": reused_count,
            "rejected": loss.null_count,
            "scorer": "score file",
            "scorer_version": cache_folder.name if cache_folder else "",
        },
        preview=table.select(["source", "row", "label", "loss"]).sort_by([("loss", "descending")]),
        undecodable=with_decoding_failures(judgements.undecodable, failures, DECODER_VERSION),
    )


def _cache_folder(row_scorer: RowScorer, cache_root: Path) -> Path | None:
    """Returns the folder for the function's present version, or None if the function cannot be hashed."""
    version = scorer_version(row_scorer.settings, row_scorer.root)
    return cache_root / f"{version}-{DECODER_VERSION}" if version else None


def _score_missing_rows(
    row_scorer: RowScorer,
    rows: Sequence[_Row],
    images: RawImages,
    accelerator: Accelerator,
    cache: LossCache,
    tracker: ReadTracker,
) -> tuple[set[str], dict[str, str]]:
    """Adds to the cache the losses that it lacks, computed in this process or on Ray.

    Returns the keys that the cache had already, and by image id the reason why an image could not be decoded.
    """
    if all(row["key"] in cache.losses for row in rows):
        return set(cache.losses), {}
    with ExitStack() as stack:
        stack.callback(cache.flush)
        runs_locally = accelerator.settings.engine != "ray"
        if runs_locally:
            scorer = stack.enter_context(load_scorer(row_scorer.settings, row_scorer.root, accelerator))
            cache.attach_scorer(scorer)  # which may load more of the saved losses
        cached_keys = set(cache.losses)
        missing_by_key = {row["key"]: row for row in rows if row["key"] not in cached_keys}
        missing = _locate_images(list(missing_by_key.values()), images.usable())
        advance = stack.enter_context(progress("Scoring", len(missing), "rows"))

        batches: Iterator[_ScoredBatch | CurationError]
        if runs_locally:
            batches = row_scorer.score_in_batches(scorer, missing, accelerator.workers, tracker)
        else:
            jobs = map_on_workers(
                accelerator, row_scorer, missing.__getitem__, len(missing), max_job_size=_MAX_ROWS_PER_JOB
            )
            batches = chain.from_iterable(stack.enter_context(closing(jobs)))

        failures: dict[str, str] = {}
        for batch in batches:
            if isinstance(batch, CurationError):
                raise batch
            report_reads_to_trackers(batch.file_stamps, batch.unseen)
            cache.add(batch.keys, batch.losses)
            failures |= batch.failures
            advance(len(batch.keys))
    return cached_keys, failures


def _locate_images(rows: Sequence[_Row], images: pa.Table) -> list[_LocatedRow]:
    """Returns each row with the addresses of its images, from the table `raw_images`."""
    image_ids = {image_id for row in rows for image_id in row["image_ids"]}
    address_by_id = {address.image_id: address for address in first_addresses(images, image_ids)}
    return [_LocatedRow(row, [address_by_id[image_id] for image_id in row["image_ids"]]) for row in rows]
