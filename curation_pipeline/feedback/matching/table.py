"""From parsed records to judgements: their images, their groups and splits, and a reason for each that is not used."""

from collections.abc import Sequence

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
from curation_pipeline.feedback.parsing.repeats import without_repeats
from curation_pipeline.feedback.splits.assignment import SPLITS, hashed_splits
from curation_pipeline.feedback.splits.stated import UNSTATED, StatedSplits

MATCHED_SCHEMA = pa.schema([*JUDGEMENTS_SCHEMA, *DETAILS_SCHEMA, pa.field("split_is_hashed", pa.bool_())])


def match_to_images(
    files: Sequence[ParsedFile], names: ImageFinder, shares: SplitSettings
) -> tuple[pa.Table, CodedLists]:
    """Returns the judgements, which have no sample ids yet, and their `image_ids` as numbers."""
    parsed = pa.concat_tables([PARSED_SCHEMA.empty_table(), *(file.parsed.table for file in files)])
    file_of = np.repeat(np.arange(len(files)), [len(file.parsed.table) for file in files])
    if parsed["occasion"].null_count < len(parsed):
        origins = pa.array([repr((file.entry.source, file.entry.aspect, file.parsed.kind)) for file in files])
        parsed = without_repeats(parsed, factorise(origins)[0][file_of])
    sizes = list_sizes(parsed["names"])
    offsets, parents = offsets_from_sizes(sizes), np.repeat(np.arange(len(parsed)), sizes)
    name, found = _find(pc.list_flatten(parsed["names"]), file_of[parents], [file.folder for file in files], names)

    # A record that names a missing image is rejected for that, whatever else is wrong with it.
    missing = np.flatnonzero(found.rows[name] < 0)
    lost, first_missing = np.unique(parents[missing], return_index=True)
    problem = replace_rows(parsed["problem"], lost, found.problems.take(name[missing[first_missing]]))
    matched, sound = np.bincount(lost, minlength=len(parsed)) == 0, is_null(problem)
    own = name[matched[parents]]
    id_ranks, ids = factorise_sorted(take_or_null(names.images["image_id"], found.rows))
    images = CodedLists(offsets_from_sizes(sizes * matched), id_ranks[own], ids)
    paths = pa.concat_arrays([as_array(found.paths), found.written]).take(name + len(found.rows) * ~matched[parents])

    caption = _shared_caption(images, take_or_null(names.images["prompt"], found.rows), own)
    prompt = pc.coalesce(parsed["prompt"], caption)
    lowest = images.reduce(np.minimum)
    has_group = as_numpy(parsed["has_group"]) & matched
    group = pc.coalesce(parsed["group"], prompt)
    group = _only(has_group, pc.coalesce(group, take_or_null(ids, np.where(is_null(group), lowest, -1))))
    by_file = pa.array([file.split for file in files], pa.string()).take(file_of)
    by_images = _image_splits(files, file_of, images, found.rows[own], names.stated_splits)
    split = pc.coalesce(parsed["split"], by_file, by_images)
    is_hashed = sound & is_null(split)
    hashed = np.flatnonzero(is_hashed)
    status = np.where(sound, 0, np.where(rows_equal(parsed["unlabelled"], True) & matched, 1, 2))
    columns = {
        "sample_id": pa.nulls(len(parsed), pa.string()),
        "kind": pa.array([file.parsed.kind for file in files], pa.string()).take(file_of),
        "aspect": pa.array([file.entry.aspect for file in files], pa.string()).take(file_of),
        "source": pa.array([file.entry.source for file in files], pa.string()).take(file_of),
        "row": as_numpy(parsed["row"]) + np.array([file.first_row for file in files], int)[file_of],
        "image_ids": images.to_arrow(),
        "prompt": prompt,
        "group": group,
        "split": replace_rows(_only(sound, split), hashed, hashed_splits(group.take(hashed), shares)),
        "status": pa.array([OK, UNLABELLED, REJECTED]).take(status),
        "reason": concat_texts(parsed["where"], ": ", problem),
        "label": parsed["label"],
        "target": list_array(offsets_from_sizes(list_sizes(parsed["target"])), pc.list_flatten(parsed["target"])),
        "rater": parsed["rater"],
        "weight": pc.fill_null(_only(matched, parsed["weight"]), 1.0),
        "decision": pa.nulls(len(parsed), pa.string()),
        "fields": parsed["fields"],
        "where": parsed["where"],
        **{
            name: pa.nulls(len(parsed), DETAILS_SCHEMA.field(name).type) for name in ("written_label", "written_target")
        },
        "paths": list_array(offsets, paths),
        "attachment": _only(matched, parsed["attachment"]),
        OTHER_ANSWERS: _of_length(_only(matched, parsed[OTHER_ANSWERS]), sizes),
        "split_is_hashed": is_hashed,
    }
    compares = np.array([file.parsed.compares for file in files], bool)[file_of]
    identical = np.flatnonzero(sound & compares & (lowest == images.reduce(np.maximum)))
    return set_aside(pa.table(columns, MATCHED_SCHEMA), identical, "it compares an image with an identical one"), images


def _find(
    keys: Column, file_of: np.ndarray, folders: Sequence[str], names: ImageFinder
) -> tuple[np.ndarray, FoundImages]:
    """Looks for each distinct name once for each folder. Returns each key's position among the results, and those."""
    (key, distinct_keys), (folder, distinct_folders) = factorise(keys), factorise(pa.array(folders, pa.string()))
    name = group_numbers(len(key), [key, folder[file_of]])
    example = np.zeros(name.max(initial=-1) + 1, int)
    example[name] = np.arange(len(name))
    own_folders = pa.DictionaryArray.from_arrays(folder[file_of[example]], distinct_folders)
    return name, names.find(distinct_keys.take(key[example]), own_folders)


def _shared_caption(images: CodedLists, prompts: Column, name: np.ndarray) -> Column:
    """Returns for each judgement the prompt of its images, if those that have one agree."""
    codes, texts = factorise(prompts)
    codes, absent = codes[name], is_null(texts)[codes[name]]
    highest = images._replace(codes=np.where(absent, -1, codes)).reduce(np.maximum)
    lowest = images._replace(codes=np.where(absent, len(texts), codes)).reduce(np.minimum)
    return take_or_null(texts, np.where(lowest == highest, lowest, -1))


def _image_splits(
    files: Sequence[ParsedFile], file_of: np.ndarray, images: CodedLists, image_rows: np.ndarray, stated: StatedSplits
) -> Column:
    """Returns for each judgement the latest split that the places of its images state, or null.

    `file_of` is [judgements]. `image_rows` has the row in `raw_images` of each entry of `images`.
    """
    ranks = np.full(len(image_rows), UNSTATED)
    starts = images.offsets[np.searchsorted(file_of, np.arange(len(files) + 1))]
    for file, start, end in zip(files, starts, starts[1:], strict=False):
        entry, rows = file.entry, image_rows[start:end]
        if entry.split_by_folder:
            ranks[start:end] = stated.by_any_place[rows]
        elif entry.split_by_folder is None and entry.format != "folders":  # that format tells splits from classes
            ranks[start:end] = stated.by_place[rows]
        if file.is_from_images and entry.split_by_name and entry.split_by_folder is not False:
            by_container = stated.by_container[rows]
            ranks[start:end] = np.where(by_container == UNSTATED, ranks[start:end], by_container)
    return take_or_null(pa.array(SPLITS), images._replace(codes=ranks).reduce(np.maximum))


def _only(wanted: np.ndarray, column: Column) -> Column:
    """Returns the column with nulls where `wanted` is false."""
    return column if wanted.all() else take_or_null(column, np.where(wanted, np.arange(len(wanted)), -1))


def _of_length(answers: Column, sizes: np.ndarray) -> Column:
    """Keeps those of each row's answers that have a value for each of its images."""
    parents, flat = np.repeat(np.arange(len(sizes)), list_sizes(answers)), pc.list_flatten(answers)
    fits = list_sizes(flat) == sizes[parents]
    return list_array(offsets_from_sizes(np.bincount(parents[fits], minlength=len(sizes))), flat.filter(fits))
