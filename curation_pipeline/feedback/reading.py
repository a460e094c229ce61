"""Reading all of a project's feedback into the `judgements` table."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings, SplitSettings
from curation_pipeline.core.errors import InputError
from curation_pipeline.core.store.vectors import pack_ids, unpack_ids
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.core.urls import record_without_secrets, without_secrets
from curation_pipeline.feedback.arrays import CodedLists, as_numpy, concat_texts, rows_equal, with_values
from curation_pipeline.feedback.decisions.migration import DecisionMigration, former_classes, former_ids
from curation_pipeline.feedback.decisions.saved import apply_decisions, read_decisions
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.feedback.judgements import (
    DETAILS_SCHEMA,
    JUDGEMENTS_SCHEMA,
    OK,
    REJECTED,
    SET_ASIDE,
    UNLABELLED,
    set_aside,
)
from curation_pipeline.feedback.matching.sample_ids import IDENTITY, sample_ids
from curation_pipeline.feedback.matching.table import match_to_images
from curation_pipeline.feedback.matching.unlabelled import unlabelled_samples as samples_without_labels
from curation_pipeline.feedback.memo import Memo, table_digest
from curation_pipeline.feedback.names.lookup import REMOVED
from curation_pipeline.feedback.parsing.class_names import parse_with_class_names
from curation_pipeline.feedback.parsing.files import FeedbackParser, ParsedFile
from curation_pipeline.feedback.raters.exclusions import exclude_raters
from curation_pipeline.feedback.secrets import NamesWithLinks, judgements_without_secrets
from curation_pipeline.feedback.splits.assignment import SPLITS, TRAIN, find_overlaps, hashed_splits
from curation_pipeline.feedback.versions import FindClusters, Versions, labelled_versions, with_versions_joined


class Feedback(NamedTuple):
    table: pa.Table
    details: pa.Table
    standings: pa.Table
    metadata: dict[str, Any]
    attachments: dict[str, str]  # the stamps of the files that were read for labels, by location
    former: DecisionMigration = DecisionMigration()
    versions: Versions = Versions()


def read_feedback(
    inputs: Inputs,
    images: pa.Table,
    rows: pa.Table,
    *,
    feedback: Sequence[FeedbackSettings],
    split: SplitSettings,
    decisions: list[Path],
    root: Path,
    unlabelled_samples: bool,
    memo: Path,
    code: str,
    earlier_records: Mapping[str, int],
    earlier: Output | None = None,
    find_clusters: FindClusters | None = None,
) -> Feedback:
    """Matches every piece of feedback to its images, and gives it an id and a split.

    `images` is the `raw_images` table, and `rows` holds its containers' rows. With `unlabelled_samples`, a project
    without feedback gets a sample for each image. `memo` is a folder in which work is kept for the next call with
    the same `code`. `earlier` is the last run's output, and `earlier_records` its `records_by_file`. Without
    `find_clusters`, only identical files count as one picture.
    """
    if unknown := set(pc.unique(images["source"]).to_pylist()) - set(inputs.sources):
        raise InputError(f"'{min(unknown)}' is no longer in the project file. Materialize raw_images again.")
    kept, names = Memo(memo, code), NamesWithLinks(images, inputs.sources)
    files = FeedbackParser(inputs, images, rows, names, kept)
    parsed = list(parse_with_class_names(files, inputs, root, kept))
    if unlabelled_samples and not feedback:
        table = samples_without_labels(images, rows)
        image_ids = CodedLists.of(table["image_ids"])
    else:
        table, image_ids = match_to_images([own.file for own in parsed], names, split)
    saved = read_decisions(decisions, with_undone=True)
    _refuse_emptied(files.records, record_without_secrets(dict(earlier_records)))

    table = _with_sample_ids(table, image_ids, kept)
    former = DecisionMigration(former_ids(table, image_ids, inputs.paths, saved.values(), earlier))
    former = former._replace(classes=former_classes(table, parsed, former.migrate(saved)))
    decided = former.migrate(saved)
    versions, one_picture = Versions(), False
    if find_clusters and feedback:
        versions, one_picture = labelled_versions(table, image_ids, find_clusters)
    table = with_versions_joined(table, image_ids, versions, split)
    table = apply_decisions(table, decided, feedback, root)
    table, split_anew = _split_by_image_where_nothing_trains(table, image_ids, versions, split)
    table, standings = exclude_raters(table, image_ids, feedback, kept)
    table, shared_images = _without_overlaps(table, image_ids)
    table = judgements_without_secrets(table)
    kept.forget_unused()

    applied = len(table) - table["decision"].null_count
    metadata = {
        "computed": len(table) - files.reused,
        "reused": files.reused,
        **_counts(table),
        "splits_share_images": shared_images,
        "hashed_splits": int(rows_equal(table["split_is_hashed"], True).sum()),
        "mostly_one_picture": one_picture,
        "first_rejection": _first_rejection(table),
        "about_removed_images": pc.sum(pc.ends_with(table["reason"], REMOVED), min_count=0).as_py(),
        "decisions_applied": applied,
        "decisions_lapsed": len(decided) - applied,
        "records_by_file": files.records,
        "left_out_by_where": files.left_out,
        "excluded_raters": len(pc.unique(standings.filter(standings["excluded"])["rater"])),
    }
    untrained = list(_why_untrained(table, [named.file for named in parsed]))
    if untrained:
        metadata["why_untrained"] = " ".join(untrained)
    notes = " ".join([*untrained, *files.notes, *_notes(feedback, table, files.left_out, split_anew)])
    if notes or not len(table):
        metadata["note"] = notes or "The project has no feedback."
    main, details = table.select(JUDGEMENTS_SCHEMA.names), table.select(DETAILS_SCHEMA.names)
    return Feedback(main, details, standings, metadata, _watchable(files.attachments, inputs), former, versions)


def _watchable(attachments: Mapping[str, str], inputs: Inputs) -> dict[str, str]:
    """Without secrets. A mask with a signature of its own is left out, and is read again when its row changes."""
    plain = {without_secrets(location): location for location in attachments}
    return {name: attachments[location] for name, location in plain.items() if inputs.with_login(name) == location}


def _refuse_emptied(records: Mapping[str, int], earlier: Mapping[str, int]) -> None:
    """A file may start with only its header. One that is back to that has most likely been overwritten."""
    for name, count in records.items():
        if not count and earlier.get(name):
            raise InputError(
                f"{name} had {earlier[name]:,} records and now has none. Nothing was retrained. Restore the file, "
                "or take it out of 'feedback' in the project file."
            )


def _with_sample_ids(table: pa.Table, images: CodedLists, memo: Memo) -> pa.Table:
    version = table_digest(table.select(IDENTITY))
    ids = memo.get_or_compute("sample ids", version, lambda: pa.table({"sample_id": sample_ids(table, images)}))
    return table.set_column(table.schema.get_field_index("sample_id"), "sample_id", ids["sample_id"])


def _split_by_image_where_nothing_trains(
    table: pa.Table, images: CodedLists, versions: Versions, shares: SplitSettings
) -> tuple[pa.Table, list[str]]:
    """With one prompt for everything, a hash may hold all of it out. Also returns the aspects that were split anew.

    Those are split by picture, and if the hash holds out their few pictures too, by file.
    """
    used = rows_equal(table["status"], OK)
    aspects = table["aspect"]
    split_anew = set[str]()
    for kept_together in (versions, Versions()):
        trained = as_numpy(pc.is_in(aspects, aspects.filter(used & rows_equal(table["split"], TRAIN)).unique()))
        rows = np.flatnonzero(used & as_numpy(table["split_is_hashed"]) & ~trained)
        if not len(rows):
            break
        lowest_images = pack_ids(images.texts.take(images.take(rows).reduce(np.minimum)))
        splits = hashed_splits(pa.array(unpack_ids(kept_together.picture_of(lowest_images))), shares)
        split_anew.update(aspects.take(rows).filter(pc.equal(splits, TRAIN)).unique().to_pylist())
        table = with_values(table, rows, {"split": splits})
    return table, sorted(split_anew)


def _without_overlaps(table: pa.Table, images: CodedLists) -> tuple[pa.Table, bool]:
    """Sets aside the judgements that lose an image to a later split. Also returns whether splits share images."""
    used = np.flatnonzero(rows_equal(table["status"], OK))
    losers, winners, shared = find_overlaps(table["split"].take(used), images.take(used))
    return set_aside(table, used[losers], concat_texts("one of its images is also in the ", winners, " split")), shared


def _counts(table: pa.Table) -> dict[str, int]:
    used = rows_equal(table["status"], OK)
    statuses = {status: int(rows_equal(table["status"], status).sum()) for status in (REJECTED, UNLABELLED, SET_ASIDE)}
    return statuses | {split: int((used & rows_equal(table["split"], split)).sum()) for split in SPLITS}


def _first_rejection(table: pa.Table) -> str:
    row = pc.index(table["status"], REJECTED).as_py()
    return table["reason"][row].as_py() if row >= 0 else ""


def _why_untrained(table: pa.Table, files: Sequence[ParsedFile]) -> Iterator[str]:
    """Yields the cause and the remedy for each aspect whose judgements are all held out because of names."""
    used = table.select(["aspect", "source", "split", "split_is_hashed"]).filter(rows_equal(table["status"], OK))
    groups = used.group_by(used.column_names, use_threads=False).aggregate([]).to_pylist()
    splittable = {group["aspect"] for group in groups if group["split"] == TRAIN or group["split_is_hashed"]}
    for aspect in dict.fromkeys(group["aspect"] for group in groups if group["aspect"] not in splittable):
        sources = {group["source"] for group in groups if group["aspect"] == aspect}
        held_out = [file for file in files if file.entry.aspect == aspect and file.entry.source in sources]
        unsplit = [file for file in held_out if file.parsed.table["split"].null_count]
        if not unsplit:
            continue  # a column or `ratio: 0` asks for this
        if named := next((file for file in unsplit if file.split), None):
            cause = f"{named.entry.source} is the {named.split} split by its name"
            setting = "split_by_name"
        else:
            cause = f"the images of {unsplit[0].entry.source} lie in folders or files named for test or validation"
            setting = "split_by_folder"
        yield (
            f"Nothing can be learnt about '{aspect}': {cause}, and such data never trains. Add labels to train on. "
            f"Or, if the name means something else, add '{setting}: false' to that entry of 'feedback'."
        )


def _notes(
    feedback: Sequence[FeedbackSettings], table: pa.Table, left_out: int, split_anew: list[str]
) -> Iterator[str]:
    if left_out:
        yield f"'where' leaves out {left_out:,} records, counted once for each feedback entry."
    for aspect in split_anew:
        yield f"Splitting '{aspect}' by its prompts or groups would leave nothing to train on, so it is split by image."
    for entry in (entry for entry in feedback if entry.scores):
        own = rows_equal(table["source"], entry.source) & rows_equal(table["aspect"], entry.aspect)
        found = table["label"].filter(own).unique().to_pylist()
        if absent := [name for name in entry.scores or () if name not in found]:
            yield f"No image in '{entry.source}' has the class {' or '.join(map(repr, absent))} that 'scores' names."
