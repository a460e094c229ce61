"""`judgements`: every piece of feedback, matched to its images and given a split."""

import json
import posixpath
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.errors import InputError
from curation_pipeline.feedback.decisions import apply_decisions, decision_files, read_decisions
from curation_pipeline.feedback.formats.base import Format
from curation_pipeline.feedback.judgements import (
    OK,
    REJECTED,
    SET_ASIDE,
    UNLABELLED,
    Judgement,
    TableReader,
    assign_ids,
    finish,
)
from curation_pipeline.feedback.kinds.base import ReadContext
from curation_pipeline.feedback.kinds.classes import read_class_map
from curation_pipeline.feedback.names import ImageNames
from curation_pipeline.feedback.samples import unlabelled_samples
from curation_pipeline.feedback.splits import SPLITS
from curation_pipeline.feedback.tables import Table, TableRow
from curation_pipeline.images.locations import stem, suffix
from curation_pipeline.images.records import IMAGE_REFERENCE
from curation_pipeline.stages.raw_images import ROWS
from curation_pipeline.stages.run import Result, Run
from curation_pipeline.stages.watched import MASK_LIST, decision_stamps, feedback_stamps, mask_stamps
from curation_pipeline.store.files import write_record
from curation_pipeline.store.workdir import WORK_FORMAT, Output

DETAILS = "details"


def judgements(run: Run, raw_images: Output) -> Output:
    # Which mask files the feedback names is known only from reading it, so the last list stands in.
    depends_on = _depends_on(run, raw_images)
    if found := run.reuse("judgements", [depends_on, list(mask_stamps(run))]):
        return found
    reader = _FeedbackReader(run, raw_images)
    read, decisions = list(reader.read()), read_decisions(decision_files(run.config.root, run.config.review.decisions))
    assign_ids(read)
    applied = apply_decisions(read, decisions)
    result = _result(*finish(read))
    result.metadata |= {"decisions_applied": applied, "decisions_lapsed": len(decisions) - applied}
    write_record(run.work.path / MASK_LIST, {"locations": sorted(reader.attachments)}, WORK_FORMAT)
    return run.output("judgements", [depends_on, sorted(reader.attachments.items())], result)


def _depends_on(run: Run, raw_images: Output) -> list[object]:
    config, stamps = run.config, [*feedback_stamps(run), *decision_stamps(run)]
    settings = config.model_dump(mode="json", include={"feedback", "split"})
    return [raw_images.version, settings, stamps, config.losses.is_users_own]


class _FeedbackReader:
    def __init__(self, run: Run, raw_images: Output) -> None:
        self._run = run
        self._images, self._rows = raw_images.table(), raw_images.table(ROWS)
        self.attachments: dict[str, str] = {}
        if unknown := set(pc.unique(self._images["source"]).to_pylist()) - set(run.inputs.sources):
            raise InputError(f"'{min(unknown)}' is no longer in the project file. Materialize raw_images again.")

    @cached_property
    def _names(self) -> ImageNames:
        return ImageNames(self._images, self._run.inputs.sources)

    def read(self) -> Iterator[Judgement]:
        config = self._run.config
        if config.losses.is_users_own and not config.feedback:
            yield from unlabelled_samples(self._images, self._rows)
        for format in self._run.inputs.formats:
            reader, first_row = TableReader(format, self._names, config.split), 0
            class_map = read_class_map(config.resolve(format.settings.class_map)) if format.settings.class_map else None
            for table, folder in self._image_records(format) if format.reads_images else self._tables(format):
                yield from reader.read(table, ReadContext(folder, class_map, self.attachments), first_row)
                first_row += len(table.rows)

    def _tables(self, format: Format) -> Iterator[tuple[Table, str]]:
        inputs, entry = self._run.inputs, format.settings
        scanned = self._rows.filter(pc.field("fields").is_valid())
        holders = {
            inputs.sources[found["source"]].locate(found["file"]): found
            for found in scanned.group_by(["source", "file"]).aggregate([]).to_pylist()
        }
        files = list(inputs.feedback_files(entry))
        if not files:
            raise InputError(f"A '{entry.kind or entry.format}' entry in 'feedback' has no 'path'. Add its file.")
        for source, file in files:
            location = source.locate(file.name)
            name = entry.source if source.file_set.location == location and entry.path else file.name
            if (holder := holders.get(location)) and suffix(location) != ".jsonl":
                # The scan kept this container's rows, so its images' bytes are not read again.
                own = scanned.filter((pc.field("source") == holder["source"]) & (pc.field("file") == holder["file"]))
                rows = zip(own["fields"].to_pylist(), own["row"].to_pylist(), strict=True)
                table = Table.of(name, (TableRow(json.loads(fields), f"row {row}") for fields, row in rows))
            else:
                table = format.read(location, name)
            yield table, posixpath.dirname(location)

    def _image_records(self, format: Format) -> Iterator[tuple[Table, str]]:
        """A record for each image that `path` covers; with no path, for every image."""
        inputs, entry = self._run.inputs, format.settings
        covered = None
        if entry.path:
            source = inputs.sources.get(entry.path) or next(inputs.feedback_files(entry))[0]
            covered = {stem(source.locate(file.name)) for file in inputs.files(source)}
        fields = {(r["source"], r["file"], r["row"]): r["fields"] for r in self._rows.to_pylist() if r["fields"]}
        rows = []
        for image in self._images.filter(pc.field("status") == OK).to_pylist():
            location = inputs.sources[image["source"]].locate(image["file"])
            if covered is None or stem(location) in covered:
                own = json.loads(fields.get((image["source"], image["file"], image["row"]), "{}"))
                reference = {IMAGE_REFERENCE: image["image_id"], "name": image["path"], "reason": None}
                record = image | {"location": location} | own
                rows.append(TableRow({"image": reference, "record": record, "prompt": image["prompt"]}, image["path"]))
        yield Table.of(entry.source, rows), ""


def _result(table: pa.Table, details: pa.Table, shared_images: bool) -> Result:
    statuses = Counter(table["status"].to_pylist())
    splits = Counter(table.filter(pc.field("status") == OK)["split"].to_pylist())
    rejected = table.filter(pc.field("status") == REJECTED)
    metadata = {
        **{status: statuses[status] for status in (REJECTED, UNLABELLED, SET_ASIDE)},
        **{split: splits[split] for split in SPLITS},
        "splits_share_images": shared_images,
        "first_rejection": rejected["reason"][0].as_py() if len(rejected) else "",
    }
    if not len(table):
        metadata["note"] = "The project has no feedback."
    shown = ["source", "row", "kind", "aspect", "label", "prompt", "split", "status", "reason"]
    return Result(table, metadata, {DETAILS: details}, (rejected if len(rejected) else table).select(shown))
