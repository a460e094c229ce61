"""Keeps review decisions valid that were saved when a judgement had another id, or its class a number.

A decision names its judgement by a *sample id*, a hash of its source (the feedback file's path or URL), images, rater
and so on. The first release hashed a URL with any password or signature, which gave the *former ids*. It also read a
data set's classes as numbers, where they are read by name today.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.workdir import Output
from curation_pipeline.feedback.arrays import CodedLists, Column, as_numpy
from curation_pipeline.feedback.decisions.saved import Decision, without_undone
from curation_pipeline.feedback.matching.sample_ids import IDENTITY_COLUMNS, sample_ids
from curation_pipeline.feedback.parsing.class_names import FileWithClasses
from curation_pipeline.urls import has_secrets, without_secrets

# Two tables that are stored beside `judgements`, if they have rows.
FORMER_IDS_TABLE = "former_ids"
FORMER_CLASSES_TABLE = "former_classes"
IDS_SCHEMA = pa.schema({"former_id": pa.string(), "sample_id": pa.string()})
CLASSES_SCHEMA = pa.schema({"sample_id": pa.string(), "label": pa.string(), "classes": pa.list_(pa.string())})


class DecisionMigration(NamedTuple):
    """Translates old decisions into today's ids and class names.

    Attributes:
        ids: Each former id that is in use, with today's. Every run hands these on to the next, since they cannot be
            worked out again once the old signature is gone from the project file.
        classes: Each judgement whose decision gives a class by number, with its label and its file's class names.
    """

    # Not `empty_table()`, which would import pandas with this module.
    ids: pa.Table = pa.Table.from_batches([], IDS_SCHEMA)
    classes: pa.Table = pa.Table.from_batches([], CLASSES_SCHEMA)

    @classmethod
    def of(cls, judgements: Output | None) -> Self:
        """Reads the migration that is stored beside these judgements. With none, it changes nothing."""
        if judgements is None:
            return cls()
        ids = judgements.table_or_empty(FORMER_IDS_TABLE, IDS_SCHEMA)
        return cls(ids, judgements.table_or_empty(FORMER_CLASSES_TABLE, CLASSES_SCHEMA))

    def tables(self) -> dict[str, pa.Table]:
        """Returns the tables to store, by name."""
        tables = {FORMER_IDS_TABLE: self.ids, FORMER_CLASSES_TABLE: self.classes}
        return {name: table for name, table in tables.items() if len(table)}

    def migrate(self, decisions: Mapping[str, Decision], *, with_undone: bool = False) -> dict[str, Decision]:
        """Returns the latest decision about each judgement, by today's sample id and with classes by name.

        Give it the "undo" decisions too, since one may undo a decision under a former id. They are left out of the
        result unless `with_undone` is set.
        """
        renamed = self.ids.filter(pc.is_in(self.ids["former_id"], pa.array(list(decisions), pa.string())))
        current_ids = dict(zip(renamed["former_id"].to_pylist(), renamed["sample_id"].to_pylist(), strict=True))
        latest: dict[str, Decision] = {}
        for saved_id, decision in decisions.items():
            sample_id = current_ids.get(saved_id, saved_id)
            has_current_id = sample_id == saved_id
            if not has_current_id or has_secrets(decision.source or ""):
                source = decision.source and without_secrets(decision.source)
                decision = decision.model_copy(update={"sample_id": sample_id, "source": source})
            rival = latest.get(sample_id)
            if rival is None or decision.saved > rival.saved or (decision.saved == rival.saved and has_current_id):
                latest[sample_id] = decision
        for row in self.classes.to_pylist():
            if row["sample_id"] in latest:
                latest[row["sample_id"]] = _with_class_names(latest[row["sample_id"]], row["label"], row["classes"])
        return latest if with_undone else without_undone(latest)


def former_classes(table: pa.Table, files: Sequence[FileWithClasses], decisions: Mapping[str, Decision]) -> pa.Table:
    """Returns the `sample_id`, `label` and `classes` of each judgement whose decision gives a class by its number.

    `table` has the judgements of `files`, end to end, and `decisions` are by today's sample ids.
    """
    if not any(file.classes for file in files):
        return pa.Table.from_pylist([], CLASSES_SCHEMA)
    file_ends = np.cumsum([len(file.file.parsed.table) for file in files])
    rows = np.flatnonzero(as_numpy(pc.is_in(table["sample_id"], pa.array(list(decisions), pa.string()))))
    numbered = []
    for row, judgement in zip(rows, table.select(["sample_id", "label"]).take(rows).to_pylist(), strict=True):
        classes = files[int(np.searchsorted(file_ends, row, "right"))].classes
        decision = decisions[judgement["sample_id"]]
        if _with_class_names(decision, judgement["label"], classes) != decision:
            numbered.append(judgement | {"classes": classes})
    return pa.Table.from_pylist(numbered, CLASSES_SCHEMA)


def _with_class_names(decision: Decision, label: str, classes: Sequence[str]) -> Decision:
    """Returns the decision with names in place of class numbers, if it uses numbers.

    `label` is the judgement's class by name, and `classes` are its file's names by number. Names may be digits too, so
    `decision.was`, the label that the reviewer saw, tells which of the two a decision means.
    """
    names = {str(number): name for number, name in enumerate(classes)}
    if decision.was in (None, label):  # what the reviewer saw does not tell
        uses_numbers = decision.label not in classes
    else:
        uses_numbers = names.get(decision.was or "", decision.was) == label
    if not uses_numbers:
        return decision
    new_label = names.get(decision.label or "", decision.label)
    return decision.model_copy(update={"was": decision.was and label, "label": new_label})


def former_ids(
    table: pa.Table, images: CodedLists, urls: Iterable[str], decisions: Collection[Decision], earlier: Output | None
) -> pa.Table:
    """Pairs each former id that is still in use with today's, as `DecisionMigration.ids`.

    A former id is worked out by hashing a judgement again, under a URL with its secret.

    Args:
        table: Today's judgements.
        images: The image ids of each.
        urls: The paths in the project file, with their secrets.
        decisions: The saved decisions, whose ids are in use, and whose sources may be such URLs.
        earlier: The last run's judgements. Their stored pairs are kept, and the ids of those whose source has a secret
            count as in use.
    """
    ids_in_use = [pa.array([decision.sample_id for decision in decisions], pa.string())]
    secret_urls = set(filter(has_secrets, {*urls, *(decision.source or "" for decision in decisions)}))
    stored_urls = list(filter(has_secrets, _sources(earlier.table(columns=["source"])))) if earlier else []
    if earlier and stored_urls:
        stored = earlier.table(columns=["sample_id", "source"])
        ids_in_use += stored["sample_id"].filter(pc.is_in(stored["source"], pa.array(stored_urls, pa.string()))).chunks
        secret_urls.update(stored_urls)

    pairs = [DecisionMigration.of(earlier).ids]
    wanted_ids = pa.concat_arrays(ids_in_use)
    if len(wanted_ids):
        pairs += [_ids_under_url(url, table, images, wanted_ids) for url in sorted(secret_urls)]
    distinct_pairs = pa.concat_tables(pairs).group_by(IDS_SCHEMA.names).aggregate([])
    return distinct_pairs.sort_by([(name, "ascending") for name in IDS_SCHEMA.names]).combine_chunks()


def _ids_under_url(url: str, table: pa.Table, images: CodedLists, wanted_ids: Column) -> pa.Table:
    """Returns those of `wanted_ids` that this URL's judgements would have with its secret, each beside today's id."""
    # A name after "#" may have been added since, to tell two URLs apart.
    bare_url = without_secrets(url).partition("#")[0]
    pairs = [IDS_SCHEMA.empty_table()]
    for source in _sources(table):
        if source.partition("#")[0] != bare_url:
            continue
        rows = np.flatnonzero(as_numpy(pc.equal(table["source"], source)))
        identities = table.select(IDENTITY_COLUMNS).take(rows).drop_columns("source")
        ids = sample_ids(identities.append_column("source", pa.repeat(url, len(rows))), images.take(rows))
        pairs.append(
            pa.table([ids, table["sample_id"].take(rows)], schema=IDS_SCHEMA).filter(pc.is_in(ids, wanted_ids))
        )
    return pa.concat_tables(pairs)


def _sources(table: pa.Table) -> list[str]:
    return table["source"].unique().to_pylist()
