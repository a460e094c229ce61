"""Turns parsed records into judgements: finds their images, and gives each a group, a split and a status.

A *record* is one answer as a feedback file gives it, and `raw_images` is the table of the project's images. The records
of one *group* share a split, unless the user states their splits.

It works on whole columns. An *entry* here is one image of one record, with all records' images laid end to end. Only
`file.entry` is something else: the file's settings, an item of `feedback` in the project file.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import SplitSettings
from curation_pipeline.feedback.arrays import (
    CodedLists,
    Column,
    as_array,
    as_numpy,
    concat_texts,
    factorise,
    factorise_sorted,
    group_numbers,
    is_null,
    list_array,
    list_sizes,
    offsets_from_sizes,
    replace_rows,
    rows_equal,
    take_or_null,
)
from curation_pipeline.feedback.judgements import (
    DETAILS_SCHEMA,
    JUDGEMENTS_SCHEMA,
    OK,
    OTHER_ANSWERS,
    REJECTED,
    UNLABELLED,
    set_aside,
)
from curation_pipeline.feedback.names.lookup import FoundImages, ImageFinder
from curation_pipeline.feedback.parsing.files import ParsedFile
from curation_pipeline.feedback.parsing.records import PARSED_SCHEMA
from curation_pipeline.feedback.parsing.repeats import mark_repeats_unlabelled
from curation_pipeline.feedback.splits.assignment import SPLITS, hashed_splits
from curation_pipeline.feedback.splits.stated import UNSTATED, StatedSplits

MATCHED_SCHEMA = pa.schema([*JUDGEMENTS_SCHEMA, *DETAILS_SCHEMA])


class _RecordImages(NamedTuple):
    """The images of all records.

    Attributes:
        is_matched: [records] of bool. Whether all of its images were found.
        problems: [records]. Why its first missing image was not found, or else its problem from parsing, or null.
        paths: [records]. The list of its images' paths, or of their names as written if it is not matched.
        ids: The list of its images' ids, which is empty if it is not matched.
        raw_image_rows: For each entry of `ids`, the image's row in `raw_images`.
        shared_prompts: [records]. The prompt of its images' captions, if those that have one agree.
    """

    is_matched: np.ndarray
    problems: Column
    paths: Column
    ids: CodedLists
    raw_image_rows: np.ndarray
    shared_prompts: Column


def match_to_images(
    files: Sequence[ParsedFile], finder: ImageFinder, shares: SplitSettings
) -> tuple[pa.Table, CodedLists]:
    """Returns a judgement for every record of the files, usable or not.

    Args:
        files: The parsed feedback files.
        finder: Finds the project's images by name.
        shares: The shares of validation and test, for records whose split is not stated.

    Returns:
        The judgements in `MATCHED_SCHEMA`, still without sample ids, and their `image_ids` as numbers.
    """
    parsed = pa.concat_tables([PARSED_SCHEMA.empty_table(), *(file.parsed.table for file in files)])
    count = len(parsed)
    file_of_record = np.repeat(np.arange(len(files)), [len(file.parsed.table) for file in files])

    def for_each_record(value_of_each_file: list[Any]) -> pa.Array:
        return pa.array(value_of_each_file, pa.string()).take(file_of_record)

    if parsed["occasion"].null_count < count:  # some format may have saved an answer more than once
        feedback_entries = pa.array([repr((file.entry.source, file.entry.aspect, file.parsed.kind)) for file in files])
        parsed = mark_repeats_unlabelled(parsed, factorise(feedback_entries)[0][file_of_record])
    images = _find_images(parsed, file_of_record, [file.folder for file in files], finder)
    is_matched = images.is_matched
    is_usable = is_null(images.problems)

    prompt = pc.coalesce(parsed["prompt"], images.shared_prompts)
    group = _null_unless(as_numpy(parsed["has_group"]) & is_matched, _groups(parsed["group"], prompt, images.ids))
    stated_split = pc.coalesce(
        parsed["split"],
        for_each_record([file.split for file in files]),
        _splits_by_image_place(files, file_of_record, images, finder.stated_splits),
    )
    is_hashed = is_usable & is_null(stated_split)
    hashed_rows = np.flatnonzero(is_hashed)
    split = replace_rows(
        _null_unless(is_usable, stated_split), hashed_rows, hashed_splits(group.take(hashed_rows), shares)
    )

    columns = {
        "sample_id": pa.nulls(count, pa.string()),
        "kind": for_each_record([file.parsed.kind for file in files]),
        "aspect": for_each_record([file.entry.aspect for file in files]),
        "source": for_each_record([file.entry.source for file in files]),
        "row": as_numpy(parsed["row"]) + np.array([file.first_row for file in files], int)[file_of_record],
        "image_ids": images.ids.to_arrow(),
        "prompt": prompt,
        "group": group,
        "split": split,
        "status": _statuses(is_usable, is_unlabelled=rows_equal(parsed["unlabelled"], True) & is_matched),
        "reason": concat_texts(parsed["where"], ": ", images.problems),
        "label": parsed["label"],
        "target": _null_lists_as_empty(parsed["target"]),
        "rater": parsed["rater"],
        "weight": pc.fill_null(_null_unless(is_matched, parsed["weight"]), 1.0),
        "decision": pa.nulls(count, pa.string()),
        "fields": parsed["fields"],
        "where": parsed["where"],
        "written_label": pa.nulls(count, DETAILS_SCHEMA.field("written_label").type),
        "written_target": pa.nulls(count, DETAILS_SCHEMA.field("written_target").type),
        "paths": images.paths,
        "attachment": _null_unless(is_matched, parsed["attachment"]),
        OTHER_ANSWERS: _complete_answers(_null_unless(is_matched, parsed[OTHER_ANSWERS]), list_sizes(parsed["names"])),
        "split_is_hashed": is_hashed,
    }
    is_comparison = np.array([file.parsed.compares for file in files], bool)[file_of_record]
    has_one_distinct_image = images.ids.reduce(np.minimum) == images.ids.reduce(np.maximum)
    pointless_rows = np.flatnonzero(is_usable & is_comparison & has_one_distinct_image)
    table = set_aside(pa.table(columns, MATCHED_SCHEMA), pointless_rows, "it compares an image with an identical one")
    return table, images.ids


def _find_images(
    parsed: pa.Table, file_of_record: np.ndarray, folders: Sequence[str], finder: ImageFinder
) -> _RecordImages:
    """Looks up the images that the parsed records name. `folders` has the location of each feedback file's folder."""
    sizes = list_sizes(parsed["names"])
    record_of_entry = np.repeat(np.arange(len(parsed)), sizes)
    result_of_entry, results = _look_up_distinct(
        pc.list_flatten(parsed["names"]), file_of_record[record_of_entry], folders, finder
    )

    # A record that names a missing image is rejected for that, whatever else is wrong with it.
    missing_entries = np.flatnonzero(results.rows[result_of_entry] < 0)
    unmatched_records, first_missing = np.unique(record_of_entry[missing_entries], return_index=True)
    why_missing = results.problems.take(result_of_entry[missing_entries[first_missing]])
    is_matched = np.ones(len(parsed), bool)
    is_matched[unmatched_records] = False

    is_matched_entry = is_matched[record_of_entry]
    matched_results = result_of_entry[is_matched_entry]
    id_codes, distinct_ids = factorise_sorted(take_or_null(finder.images["image_id"], results.rows))
    ids = CodedLists(offsets_from_sizes(np.where(is_matched, sizes, 0)), id_codes[matched_results], distinct_ids)
    paths_then_written = pa.concat_arrays([as_array(results.paths), results.written])
    paths = paths_then_written.take(np.where(is_matched_entry, result_of_entry, len(results.rows) + result_of_entry))
    return _RecordImages(
        is_matched=is_matched,
        problems=replace_rows(parsed["problem"], unmatched_records, why_missing),
        paths=list_array(offsets_from_sizes(sizes), paths),
        ids=ids,
        raw_image_rows=results.rows[matched_results],
        shared_prompts=_shared_prompts(ids, take_or_null(finder.images["prompt"], results.rows), matched_results),
    )


def _look_up_distinct(
    keys: Column, file_of_key: np.ndarray, folders: Sequence[str], finder: ImageFinder
) -> tuple[np.ndarray, FoundImages]:
    """Looks up each distinct name once for each folder of feedback files.

    `keys` [entries] are the images' names, and `file_of_key` [entries] gives each one's index into `folders`. Returns
    [entries] the position of each key's result, and the results.
    """
    key_codes, distinct_keys = factorise(keys)
    folder_of_file, distinct_folders = factorise(pa.array(folders, pa.string()))
    folder_codes = folder_of_file[file_of_key]
    result_of_key = group_numbers(len(key_codes), [key_codes, folder_codes])
    examples = np.zeros(result_of_key.max(initial=-1) + 1, int)  # for each result, one key that leads to it
    examples[result_of_key] = np.arange(len(result_of_key))
    example_folders = pa.DictionaryArray.from_arrays(folder_codes[examples], distinct_folders)
    return result_of_key, finder.find(distinct_keys.take(key_codes[examples]), example_folders)


def _shared_prompts(images: CodedLists, prompts: Column, prompt_of_entry: np.ndarray) -> Column:
    """Returns for each record the prompt of its images, if those that have one agree, and otherwise null.

    `prompt_of_entry` has a position in `prompts` for each entry of `images`.
    """
    codes, texts = factorise(prompts)
    entry_codes = codes[prompt_of_entry]
    has_no_prompt = is_null(texts)[entry_codes]
    # The prompts agree where the lowest code is the highest. An image without one takes part in neither.
    highest = images._replace(codes=np.where(has_no_prompt, -1, entry_codes)).reduce(np.maximum)
    lowest = images._replace(codes=np.where(has_no_prompt, len(texts), entry_codes)).reduce(np.minimum)
    return take_or_null(texts, np.where(lowest == highest, lowest, -1))


def _groups(stated_groups: Column, prompts: Column, images: CodedLists) -> Column:
    """Returns each record's group: the stated one, else its prompt, else its lowest image id."""
    groups = pc.coalesce(stated_groups, prompts)
    lowest_image_where_needed = np.where(is_null(groups), images.reduce(np.minimum), -1)
    return pc.coalesce(groups, take_or_null(images.texts, lowest_image_where_needed))


def _splits_by_image_place(
    files: Sequence[ParsedFile], file_of_record: np.ndarray, images: _RecordImages, stated: StatedSplits
) -> Column:
    """Returns for each record the split that its images' folders or containers state, or null.

    A container is a file with images inside, such as `test.tar`. If a record's images differ, test comes before
    validation and that before training. With `split_by_folder: true`, a folder counts even if it holds all images.
    """
    split_of_entry = np.full(len(images.raw_image_rows), UNSTATED)  # as positions in SPLITS
    first_records = np.searchsorted(file_of_record, np.arange(len(files) + 1))
    first_entries = images.ids.offsets[first_records]
    for file, start, end in zip(files, first_entries, first_entries[1:], strict=False):
        settings = file.entry
        rows = images.raw_image_rows[start:end]
        if settings.split_by_folder:
            split_of_entry[start:end] = stated.by_any_place[rows]
        elif settings.split_by_folder is None and settings.format != "folders":  # that format tells splits from classes
            split_of_entry[start:end] = stated.by_place[rows]
        if file.is_from_images and settings.split_by_name and settings.split_by_folder is not False:
            by_container = stated.by_container[rows]  # its name counts as a feedback file's would
            split_of_entry[start:end] = np.where(by_container == UNSTATED, split_of_entry[start:end], by_container)
    return take_or_null(pa.array(SPLITS), images.ids._replace(codes=split_of_entry).reduce(np.maximum))


def _statuses(is_usable: np.ndarray, is_unlabelled: np.ndarray) -> Column:
    return pc.if_else(is_usable, OK, pc.if_else(is_unlabelled, UNLABELLED, REJECTED))


def _null_unless(is_kept: np.ndarray, column: Column) -> Column:
    """Returns the column with nulls where `is_kept` is false."""
    return column if is_kept.all() else take_or_null(column, np.where(is_kept, np.arange(len(is_kept)), -1))


def _null_lists_as_empty(lists: Column) -> Column:
    return list_array(offsets_from_sizes(list_sizes(lists)), pc.list_flatten(lists))


def _complete_answers(answers: Column, image_counts: np.ndarray) -> Column:
    """Keeps, of each record's answers by single raters, those that have a number for each of its images.

    `answers` is a column of lists of lists: [records][raters][images]. `image_counts` is [records].
    """
    record_of_answer = np.repeat(np.arange(len(image_counts)), list_sizes(answers))
    all_answers = pc.list_flatten(answers)
    is_complete = list_sizes(all_answers) == image_counts[record_of_answer]
    kept_counts = np.bincount(record_of_answer[is_complete], minlength=len(image_counts))
    return list_array(offsets_from_sizes(kept_counts), all_answers.filter(is_complete))
