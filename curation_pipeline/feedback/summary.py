"""The metadata that is stored with the table `judgements`: counts of what was read, and notes for the user.

An *entry* is one item of `feedback` in the project file. An *aspect* is what is judged, such as quality.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.feedback.arrays import rows_equal
from curation_pipeline.feedback.judgements import OK, REJECTED, SET_ASIDE, UNLABELLED
from curation_pipeline.feedback.parsing.files import FeedbackParser, ParsedFile
from curation_pipeline.feedback.splits.assignment import SPLITS, TRAIN


class ReadingEvents(NamedTuple):
    """What happened while the feedback was read, as far as the finished table does not show it.

    Attributes:
        decision_count: How many review decisions were saved, whether or not they still apply.
        excluded_rater_count: How many raters `exclude_raters` left out.
        aspects_split_by_image: The aspects for which splitting by prompt would have left nothing to train on.
        splits_share_images: Whether images stay in several splits, since parting them would cost too many judgements.
        is_mostly_one_picture: Whether nearly all labelled images are versions of one picture, as with a fixed camera.
    """

    decision_count: int
    excluded_rater_count: int
    aspects_split_by_image: Sequence[str]
    splits_share_images: bool
    is_mostly_one_picture: bool


def summarise(
    table: pa.Table,
    entries: Sequence[FeedbackSettings],
    parser: FeedbackParser,
    files: Sequence[ParsedFile],
    events: ReadingEvents,
) -> dict[str, Any]:
    """Returns the metadata for a finished table of judgements.

    Args:
        table: The judgements, with the column `split_is_hashed`: whether a hash chose the split, and not the user.
        entries: The entries of `feedback` in the project file.
        parser: The parser that read the files, which has counted their records.
        files: What it returned.
        events: What else happened on the way.
    """
    applied_decisions = len(table) - table["decision"].null_count
    metadata = {
        "computed": len(table) - parser.reused,
        "reused": parser.reused,
        **_counts_by_status_and_split(table),
        "splits_share_images": events.splits_share_images,
        "hashed_splits": int(rows_equal(table["split_is_hashed"], True).sum()),
        "mostly_one_picture": events.is_mostly_one_picture,
        "first_rejection": _first_rejection(table),
        "decisions_applied": applied_decisions,
        "decisions_lapsed": events.decision_count - applied_decisions,
        "records_by_file": parser.records,
        "left_out_by_where": parser.left_out,
        "excluded_raters": events.excluded_rater_count,
    }
    why_untrained = list(_explain_untrained_aspects(table, files))
    if why_untrained:
        metadata["why_untrained"] = " ".join(why_untrained)

    notes = [*why_untrained, *parser.notes]
    if parser.left_out:
        notes.append(f"'where' leaves out {parser.left_out:,} records, counted once for each feedback entry.")
    for aspect in events.aspects_split_by_image:
        notes.append(
            f"Splitting '{aspect}' by its prompts or groups would leave nothing to train on, so it is split by image."
        )
    notes += _notes_on_unused_scores(table, entries)
    if notes:
        metadata["note"] = " ".join(notes)
    elif not len(table):
        metadata["note"] = "The project has no feedback."
    return metadata


def _counts_by_status_and_split(table: pa.Table) -> dict[str, int]:
    """Counts the judgements that are not used by their status, and those that are by their split."""
    is_used = rows_equal(table["status"], OK)
    by_status = {status: int(rows_equal(table["status"], status).sum()) for status in (REJECTED, UNLABELLED, SET_ASIDE)}
    by_split = {split: int((is_used & rows_equal(table["split"], split)).sum()) for split in SPLITS}
    return by_status | by_split


def _first_rejection(table: pa.Table) -> str:
    """Returns the reason of the first rejected judgement, or "" if there is none."""
    row = pc.index(table["status"], REJECTED).as_py()
    return table["reason"][row].as_py() if row >= 0 else ""


def _explain_untrained_aspects(table: pa.Table, files: Sequence[ParsedFile]) -> Iterator[str]:
    """Yields the cause and the remedy for each aspect with no training rows because of a name, such as `test.csv`."""
    used = table.select(["aspect", "source", "split", "split_is_hashed"]).filter(rows_equal(table["status"], OK))
    groups = used.group_by(used.column_names, use_threads=False).aggregate([]).to_pylist()
    trainable = {group["aspect"] for group in groups if group["split"] == TRAIN or group["split_is_hashed"]}
    untrained = dict.fromkeys(group["aspect"] for group in groups if group["aspect"] not in trainable)
    for aspect in untrained:
        sources = {group["source"] for group in groups if group["aspect"] == aspect}
        held_out = [file for file in files if file.entry.aspect == aspect and file.entry.source in sources]
        without_split_column = [file for file in held_out if file.parsed.table["split"].null_count]
        if not without_split_column:
            continue  # a `split` column or `ratio: 0` asks for this
        named_for_split = next((file for file in without_split_column if file.split), None)
        if named_for_split:
            cause = f"{named_for_split.entry.source} is the {named_for_split.split} split by its name"
            setting = "split_by_name"
        else:
            source = without_split_column[0].entry.source
            cause = f"the images of {source} lie in folders or files named for test or validation"
            setting = "split_by_folder"
        yield (
            f"Nothing can be learnt about '{aspect}': {cause}, and such data never trains. Add labels to train on. "
            f"Or, if the name means something else, add '{setting}: false' to that entry of 'feedback'."
        )


def _notes_on_unused_scores(table: pa.Table, entries: Sequence[FeedbackSettings]) -> Iterator[str]:
    """Yields a note for each entry whose `scores` gives a number to a class that none of its images has."""
    for entry in entries:
        if not entry.scores:
            continue
        is_from_entry = rows_equal(table["source"], entry.source) & rows_equal(table["aspect"], entry.aspect)
        labels = table["label"].filter(is_from_entry).unique().to_pylist()
        if absent := [name for name in entry.scores if name not in labels]:
            yield f"No image in '{entry.source}' has the class {' or '.join(map(repr, absent))} that 'scores' names."
