"""`judgements`: every piece of feedback, matched to its images and given a split."""

import json
import posixpath
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.config.inputs import FeedbackSettings
from curation_pipeline.errors import InputError
from curation_pipeline.feedback.cells import as_text
from curation_pipeline.feedback.decisions import apply_decisions, decision_files, read_decisions
from curation_pipeline.feedback.exclusions import exclude_raters
from curation_pipeline.feedback.filters import column_values, matching_rows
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
    split_by_image_where_nothing_trains,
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

DETAILS, STANDINGS = "details", "standings"
_VALUES_SHOWN = 12


def judgements(run: Run, raw_images: Output, earlier: Output | None = None) -> Output:
    """`earlier` is the output to take over from, where it is not this work folder's latest."""
    # Which mask files the feedback names is known only from reading it, so the last list stands in.
    depends_on = _depends_on(run, raw_images)
    if found := run.reuse("judgements", [depends_on, list(mask_stamps(run))]):
        return found
    reader = _FeedbackReader(run, raw_images)
    read, decisions = list(reader.read()), read_decisions(decision_files(run.config.root, run.config.review.decisions))
    _refuse_emptied(reader.records, earlier or run.work.latest("judgements"))
    assign_ids(read)
    applied = apply_decisions(read, decisions, run.config.feedback)
    split_anew = split_by_image_where_nothing_trains(read, run.config.split)
    standings = exclude_raters(read, run.config.feedback)
    result = _result(*finish(read))
    result.files = {**result.files, STANDINGS: standings}
    result.metadata |= {"decisions_applied": applied, "decisions_lapsed": len(decisions) - applied}
    result.metadata |= {"records_by_file": reader.records, "left_out_by_where": reader.left_out}
    result.metadata["excluded_raters"] = len(pc.unique(standings.filter(standings["excluded"])["rater"]))
    if notes := list(_notes(run.config.feedback, read, reader.left_out, split_anew)):
        result.metadata["note"] = " ".join(notes)
    write_record(run.work.path / MASK_LIST, {"locations": sorted(reader.attachments)}, WORK_FORMAT)
    return run.output("judgements", [depends_on, sorted(reader.attachments.items())], result)


def _refuse_emptied(records: dict[str, int], earlier: Output | None) -> None:
    """A file may start with only its header. One that is back to that has most likely been overwritten."""
    empty = [name for name, count in records.items() if not count]
    if earlier is None or not empty:
        return
    before = earlier.metadata.get("records_by_file") or Counter(earlier.table(columns=["source"])["source"].to_pylist())
    for name in (name for name in empty if before.get(name)):
        raise InputError(
            f"{name} had {before[name]:,} records and now has none. Nothing was retrained. Restore the file, "
            "or take it out of 'feedback' in the project file."
        )


def _notes(
    feedback: list[FeedbackSettings], read: list[Judgement], left_out: int, split_anew: list[str]
) -> Iterator[str]:
    if left_out:
        yield f"'where' leaves out {left_out:,} records, counted once for each feedback entry."
    for aspect in split_anew:
        yield f"Splitting '{aspect}' by its prompts or groups would leave nothing to train on, so it is split by image."
    for entry in (entry for entry in feedback if entry.scores):
        found = {j.label for j in read if (j.source, j.aspect) == (entry.source, entry.aspect)}
        if absent := [name for name in entry.scores or () if name not in found]:
            yield f"No image in '{entry.source}' has the class {' or '.join(map(repr, absent))} that 'scores' names."


def _depends_on(run: Run, raw_images: Output) -> list[object]:
    config, stamps = run.config, [*feedback_stamps(run), *decision_stamps(run)]
    settings = config.model_dump(mode="json", include={"feedback", "split"})
    return [raw_images.version, settings, stamps, config.losses.is_users_own]


class _FeedbackReader:
    def __init__(self, run: Run, raw_images: Output) -> None:
        self._run = run
        self._images, self._rows = raw_images.table(), raw_images.table(ROWS)
        self.attachments: dict[str, str] = {}
        self.records: dict[str, int] = {}  # by feedback file
        self.left_out = 0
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
            where, matched, last = format.settings.where, 0, None
            for table, folder in self._image_records(format) if format.reads_images else self._tables(format):
                kept = matching_rows(table, where)
                yield from reader.read(table, ReadContext(folder, class_map, self.attachments), first_row, kept)
                first_row, matched, last = (
                    first_row + len(table.rows),
                    matched + len(kept),
                    table if table.rows else last,
                )
                if not format.reads_images:
                    self.records[table.name] = len(table.rows)
            self.left_out += first_row - matched
            if last and not matched:
                raise _nothing_matches(format.settings, last)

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


def _nothing_matches(entry: FeedbackSettings, table: Table) -> InputError:
    held = (
        f"'{column}' holds {', '.join(sorted(set(map(as_text, column_values(table, column))))[:_VALUES_SHOWN])}"
        for column in entry.where
    )
    return InputError(f"No record of {entry.source} matches its 'where'. In {table.name}, {'; '.join(held)}.")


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
