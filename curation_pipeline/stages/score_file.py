"""`sample_losses` from the user's own function, for the rows that it has not scored yet."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.errors import InputError, Rejected
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.splits import TRAIN
from curation_pipeline.images.catalog import Changed, places, read_images, usable
from curation_pipeline.images.decoding import DECODER_VERSION, decode_image
from curation_pipeline.mining.user_losses import LossCache, Sample, score_samples, scorer_version
from curation_pipeline.progress import progress
from curation_pipeline.stages.embeddings import FAILURES
from curation_pipeline.stages.failures import failures_in, mark_judgements
from curation_pipeline.stages.judgements import DETAILS
from curation_pipeline.stages.learning import Learning
from curation_pipeline.stages.run import Result
from curation_pipeline.stages.schemas import JUDGEMENT_COLUMNS, SAMPLE_LOSSES
from curation_pipeline.store.files import digest
from curation_pipeline.store.workdir import Output

_ROWS_READ_TOGETHER = 256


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
    cache = LossCache(run.work.path / "sample_losses" / "scored" / version)
    reused = sum(row["key"] in cache.losses for row in rows)
    # A row that failed before is tried again, since it costs a decode and no model call.
    reader = _SampleReader(learning, usable(raw_images.table()))
    if new := list({row["key"]: row for row in rows if row["key"] not in cache.losses}.values()):
        score_samples(reader.batches(new), settings, run.config.root, run.accelerator, cache)
    loss = pa.array([cache.losses.get(row["key"]) for row in rows], pa.float64())
    columns = {name: table[name] for name in JUDGEMENT_COLUMNS} | {
        "prediction": [None] * len(rows),
        "fold": [None] * len(rows),
    }
    scored = pa.table(columns | {"loss": loss}, SAMPLE_LOSSES).filter(loss.is_valid())
    failures = pa.Table.from_pylist(
        [{"image_id": k, "reason": v} for k, v in reader.failures.items()], failures_in().schema
    )
    metadata = {"computed": len(scored) - reused, "reused": reused, "rejected": loss.null_count, "scorer": "score file"}
    hardest = scored.sort_by([("loss", "descending")]).select(["source", "row", "label", "loss"])
    return Result(with_loss_field(scored, settings.loss_field), metadata, {FAILURES: failures}, hardest)


class _SampleReader:
    def __init__(self, learning: Learning, images: pa.Table) -> None:
        self._run, self._images = learning.run, images
        self._settings, self._sources = learning.run.config.losses, learning.run.inputs.sources
        self._places = {place.image_id: place for place in places(images)}
        self.failures: dict[str, str] = {}

    def batches(self, rows: Sequence[dict[str, Any]]) -> Iterator[list[Sample]]:
        from curation_pipeline.encoders.engine import batched, map_ahead

        size = self._settings.batch_size
        with progress("Scoring", len(rows), "rows") as advance:
            samples = map_ahead(
                self._sample, self._with_readers(rows), workers=self._run.accelerator.workers, ahead=2 * size
            )
            for batch in batched((sample for sample in samples if sample), size):
                yield batch
                advance(len(batch))

    def _with_readers(self, rows: Sequence[dict[str, Any]]) -> Iterator[tuple[dict[str, Any], list[Any]]]:
        for start in range(0, len(rows), _ROWS_READ_TOGETHER):
            window = rows[start : start + _ROWS_READ_TOGETHER]
            readers = dict(read_images(self._sources, self._images, {i for row in window for i in row["image_ids"]}))
            yield from ((row, [readers[image] for image in row["image_ids"]]) for row in window)

    def _sample(self, job: tuple[dict[str, Any], list[Any]]) -> Sample | None:
        row, readers = job
        name, encoded, images = f"{row['source']}, row {row['row']}", [], []
        for image_id, read in zip(row["image_ids"], readers, strict=True):
            try:
                encoded.append(read())
                images.append(decode_image(encoded[-1]))
            except Changed as problem:
                raise InputError(f"{name}: {problem}") from None
            except Rejected as problem:
                self.failures[image_id] = str(problem)
                return None
        found = [self._places[image] for image in row["image_ids"]]
        record = json.loads(row["fields"])
        record[self._settings.image_key] = [self._sources[place.source].locate(place.file) for place in found]
        if self._settings.image_bytes_key in record or any(place.member for place in found):
            record[self._settings.image_bytes_key] = encoded
        return Sample(row["key"], name, record, images)
