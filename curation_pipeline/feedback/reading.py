"""Reads all of a project's feedback into the `judgements` table. `read_feedback` runs the steps in order.

A *judgement* is one answer, such as a rating or a vote, and its *sample id* is a hash that names it from run to run. An
*entry* is one item of `feedback` in the project file. The *memo* is a cache on disk. A *stamp* is a text, such as a
file's size and time, that changes when the file does.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings, SplitSettings
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.errors import InputError
from curation_pipeline.feedback.app_answers import with_app_answers_in_training
from curation_pipeline.feedback.arrays import CodedLists
from curation_pipeline.feedback.decisions.applying import apply_decisions
from curation_pipeline.feedback.decisions.migration import DecisionMigration, former_classes, former_ids
from curation_pipeline.feedback.decisions.saved import Decision, project_decision_files, read_decisions
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.feedback.judgements import DETAILS_SCHEMA, JUDGEMENTS_SCHEMA
from curation_pipeline.feedback.matching.final_splits import set_aside_overlaps, split_by_image_where_nothing_trains
from curation_pipeline.feedback.matching.sample_ids import IDENTITY_COLUMNS, sample_ids
from curation_pipeline.feedback.matching.table import match_to_images
from curation_pipeline.feedback.matching.unlabelled import unlabelled_samples
from curation_pipeline.feedback.memo import Memo, table_digest
from curation_pipeline.feedback.names.departed import find_departed
from curation_pipeline.feedback.parsing.class_names import FileWithClasses, parse_with_class_names
from curation_pipeline.feedback.parsing.files import FeedbackParser
from curation_pipeline.feedback.raters.exclusions import exclude_raters
from curation_pipeline.feedback.secrets import SecretUrlFinder, judgements_without_secrets
from curation_pipeline.feedback.summary import ReadingEvents, summarise
from curation_pipeline.feedback.versions import Versions, labelled_versions, with_versions_joined
from curation_pipeline.urls import record_without_secrets, without_secrets


class ReadingSettings(NamedTuple):
    """What the project file says about reading feedback.

    Attributes:
        entries: The entries of `feedback`.
        shares: The shares of the validation and test splits.
        decision_files: The files of a reviewer's decisions to keep, fix or drop labels.
        root: The project's folder.
        has_custom_loss: Whether the user's own function gives each sample's loss. Such a project needs no feedback.
    """

    entries: Sequence[FeedbackSettings]
    shares: SplitSettings
    decision_files: Sequence[Path]
    root: Path
    has_custom_loss: bool

    @classmethod
    def from_config(cls, config: ProjectConfig) -> Self:
        """Picks these settings out of a project's."""
        decision_files = project_decision_files(config)
        return cls(config.feedback, config.split, decision_files, config.root, config.losses.uses_score_function)


class Feedback(NamedTuple):
    """All that reading the feedback gives.

    Attributes:
        table: The `judgements` table, with a row for each judgement, usable or not.
        details: More columns for the same rows, which few readers need.
        standings: How each rater of each feedback file compares with the others, and who was excluded.
        metadata: Counts, and notes for the user.
        attachments: By location, the stamp of each file that was read as a label, such as a mask.
        migration: What keeps review decisions valid that name a judgement by an older id.
        versions: Which labelled images are versions of one picture, such as its copies and crops.
        departed: The former rows in `raw_images` of the images that answers name by id, and that are gone.
    """

    table: pa.Table
    details: pa.Table
    standings: pa.Table
    metadata: dict[str, Any]
    attachments: dict[str, str]
    migration: DecisionMigration
    versions: Versions
    departed: pa.Table


def read_feedback(
    inputs: Inputs,
    raw_images: pa.Table,
    container_rows: pa.Table,
    settings: ReadingSettings,
    memo: Memo,
    *,
    earlier: Output | None = None,
    earlier_listings: Iterable[pa.Table] = (),
    find_clusters: Callable[[pa.Table], tuple[np.ndarray, np.ndarray]] | None = None,
) -> Feedback:
    """Parses every feedback file, matches its records to images, and gives each judgement an id and a split.

    Args:
        inputs: The project's image sources and feedback files.
        raw_images: The table of the project's images.
        container_rows: The rows of the Parquet files and other containers that those images came from.
        settings: What the project file says.
        memo: Where work is kept, so that the next call parses only the files that have changed.
        earlier: The `judgements` that the last run stored, if any.
        earlier_listings: Earlier tables of the project's images, the newest first, for images that are gone.
        find_clusters: Finds the versions of one picture, among the project's images and the departed ones that it is
            given. Without it, only identical files are versions.

    Raises:
        InputError: A file cannot be read or has lost all its records, or `raw_images` is out of date.
    """
    _refuse_unknown_sources(raw_images, inputs)
    finder = SecretUrlFinder(raw_images, inputs.sources)
    parser = FeedbackParser(inputs, raw_images, container_rows, finder, memo)
    files = list(parse_with_class_names(parser, inputs, settings.root, memo))
    parsed_files = [named.file for named in files]
    names = (file.parsed.table["names"] for file in parsed_files)
    departed = find_departed(names, raw_images, earlier_listings, [source.label for source in inputs.image_sources])
    if len(departed):
        finder = SecretUrlFinder(raw_images, inputs.sources, departed)
    if settings.has_custom_loss and not settings.entries:
        table = unlabelled_samples(raw_images, container_rows)
        images = CodedLists.of(table["image_ids"])
    else:
        table, images = match_to_images(parsed_files, finder, settings.shares)
    saved_decisions = read_decisions(settings.decision_files, with_undone=True)
    _refuse_emptied_files(parser.records, record_without_secrets(dict(records_by_file(earlier))))

    # Every step from here on keeps the rows and their order, so `images` stays valid.
    table = _with_sample_ids(table, images, memo)
    migration = _find_migration(table, images, files, saved_decisions, inputs, earlier)
    decisions = migration.migrate(saved_decisions)
    versions = Versions()
    is_mostly_one_picture = False
    if find_clusters and settings.entries:
        versions, is_mostly_one_picture = labelled_versions(table, images, partial(find_clusters, departed))
    table = with_versions_joined(table, images, versions, settings.shares)
    table = apply_decisions(table, decisions, settings.entries, settings.root)
    table = with_app_answers_in_training(table, images, versions, settings.entries)
    table, aspects_split_by_image = split_by_image_where_nothing_trains(table, images, versions, settings.shares)
    table, standings = exclude_raters(table, images, settings.entries, memo)
    table, splits_share_images = set_aside_overlaps(table, images)
    table = judgements_without_secrets(table)
    memo.forget_unused()

    events = ReadingEvents(
        decision_count=len(decisions),
        excluded_rater_count=len(pc.unique(standings.filter(standings["excluded"])["rater"])),
        aspects_split_by_image=aspects_split_by_image,
        splits_share_images=splits_share_images,
        is_mostly_one_picture=is_mostly_one_picture,
    )
    return Feedback(
        table=table.select(JUDGEMENTS_SCHEMA.names),
        details=table.select(DETAILS_SCHEMA.names),
        standings=standings,
        metadata=summarise(table, settings.entries, parser, parsed_files, events),
        attachments=_watchable_attachments(parser.attachments, inputs),
        migration=migration,
        versions=versions,
        departed=departed,
    )


def records_by_file(judgements: Output | None) -> Mapping[str, int]:
    """Returns how many records each feedback file had when these `judgements` were stored.

    The first release did not store that count, so for its tables the rows of each source stand in.
    """
    if judgements is None:
        return {}
    if stored_counts := judgements.metadata.get("records_by_file"):
        return stored_counts
    return Counter(judgements.table(columns=["source"])["source"].to_pylist())


def _refuse_unknown_sources(raw_images: pa.Table, inputs: Inputs) -> None:
    """Raises InputError if the stored images come from a source that the project file does not list."""
    if unknown := set(pc.unique(raw_images["source"]).to_pylist()) - set(inputs.sources):
        raise InputError(f"'{min(unknown)}' is no longer in the project file. Use 'curation run' first.")


def _refuse_emptied_files(record_counts: Mapping[str, int], earlier_counts: Mapping[str, int]) -> None:
    """Raises InputError if a file had records in the last run and has none today.

    A file may start with only its header. One that is back to that has most likely been overwritten.
    """
    for name, count in record_counts.items():
        if not count and earlier_counts.get(name):
            raise InputError(
                f"{name} had {earlier_counts[name]:,} records and now has none. Nothing was retrained. Restore the "
                "file, or take it out of 'feedback' in the project file."
            )


def _with_sample_ids(table: pa.Table, images: CodedLists, memo: Memo) -> pa.Table:
    """Fills the column `sample_id`. The ids come from the memo while the columns that they hash are unchanged."""
    version = table_digest(table.select(IDENTITY_COLUMNS))
    ids = memo.get_or_compute("sample ids", version, lambda: pa.table({"sample_id": sample_ids(table, images)}))
    return table.set_column(table.schema.get_field_index("sample_id"), "sample_id", ids["sample_id"])


def _find_migration(
    table: pa.Table,
    images: CodedLists,
    files: Sequence[FileWithClasses],
    decisions: Mapping[str, Decision],
    inputs: Inputs,
    earlier: Output | None,
) -> DecisionMigration:
    """Works out how to translate review decisions that use older sample ids, or numbers for classes that have names."""
    ids = former_ids(table, images, inputs.paths, decisions.values(), earlier)
    under_current_ids = DecisionMigration(ids).migrate(decisions)
    return DecisionMigration(ids, former_classes(table, files, under_current_ids))


def _watchable_attachments(attachments: Mapping[str, str], inputs: Inputs) -> dict[str, str]:
    """Returns the stamps of the attachments that a later run can check for changes, by location without secrets.

    An attachment is a file that was read as a label, such as a mask. One whose URL has a signature of its own cannot be
    reached again from such a location. It is left out, and is read again when its row changes.
    """
    full_locations = {without_secrets(location): location for location in attachments}
    return {
        stored_location: attachments[location]
        for stored_location, location in full_locations.items()
        if inputs.with_login(stored_location) == location
    }
