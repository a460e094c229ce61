"""Keeping review decisions that were made when a judgement had another id, or its class a number.

The first release hashed a source's URL into its ids, with any password or signature, and did not name classes.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.workdir import Output
from curation_pipeline.core.urls import has_secrets, without_secrets
from curation_pipeline.feedback.arrays import CodedLists, Column, as_numpy
from curation_pipeline.feedback.decisions.saved import Decision
from curation_pipeline.feedback.matching.sample_ids import IDENTITY, sample_ids
from curation_pipeline.feedback.parsing.class_names import NamedFile

FORMER_IDS, FORMER_CLASSES = "former_ids", "former_classes"  # beside `judgements`, where there are any
IDS_SCHEMA = pa.schema({"former_id": pa.string(), "sample_id": pa.string()})
CLASSES_SCHEMA = pa.schema({"sample_id": pa.string(), "label": pa.string(), "classes": pa.list_(pa.string())})


class DecisionMigration(NamedTuple):
    """Each run hands `ids` on to the next, since they cannot be worked out once the old signature is gone."""

    ids: pa.Table = IDS_SCHEMA.empty_table()
    classes: pa.Table = CLASSES_SCHEMA.empty_table()

    @classmethod
    def of(cls, judgements: Output | None) -> Self:
        if judgements is None:
            return cls()
        return cls(*map(judgements.table_or_empty, (FORMER_IDS, FORMER_CLASSES), (IDS_SCHEMA, CLASSES_SCHEMA)))

    def tables(self) -> dict[str, pa.Table]:
        return {name: table for name, table in zip((FORMER_IDS, FORMER_CLASSES), self, strict=True) if len(table)}

    def migrate(self, decisions: Mapping[str, Decision], *, with_undone: bool = False) -> dict[str, Decision]:
        """Returns them in today's terms. Give the undone ones too, which may undo one under a former id."""
        own = self.ids.filter(pc.is_in(self.ids["former_id"], pa.array(list(decisions), pa.string())))
        renamed = dict(zip(own["former_id"].to_pylist(), own["sample_id"].to_pylist(), strict=True))
        last: dict[str, Decision] = {}
        for sample, decision in decisions.items():
            today = renamed.get(sample, sample)
            if today != sample or has_secrets(decision.source or ""):
                source = decision.source and without_secrets(decision.source)
                decision = decision.model_copy(update={"sample_id": today, "source": source})
            if today not in last or (decision.saved, today == sample) > (last[today].saved, False):
                last[today] = decision
        for own in (own for own in self.classes.to_pylist() if own["sample_id"] in last):
            last[own["sample_id"]] = _by_name(last[own["sample_id"]], own["label"], own["classes"])
        return {sample: decision for sample, decision in last.items() if with_undone or decision.action != "undo"}


def former_classes(table: pa.Table, files: Sequence[NamedFile], decisions: Mapping[str, Decision]) -> pa.Table:
    """The judgements whose decisions give a class by its number. `table` has the rows of `files`, end to end."""
    ends, found = np.cumsum([len(own.file.parsed.table) for own in files]), []
    if any(own.classes for own in files):
        rows = np.flatnonzero(as_numpy(pc.is_in(table["sample_id"], pa.array(list(decisions), pa.string()))))
        for row, own in zip(rows, table.select(["sample_id", "label"]).take(rows).to_pylist(), strict=True):
            classes, decision = files[int(np.searchsorted(ends, row, "right"))].classes, decisions[own["sample_id"]]
            if _by_name(decision, own["label"], classes) != decision:
                found.append(own | {"classes": classes})
    return pa.Table.from_pylist(found, CLASSES_SCHEMA)


def _by_name(decision: Decision, label: str, classes: Sequence[str]) -> Decision:
    """Names may be digits too, so what the reviewer saw tells whether a decision means numbers or names."""
    names = {str(number): name for number, name in enumerate(classes)}
    was, new = (names.get(text or "", text) for text in (decision.was, decision.label))
    by_number = decision.label not in classes if decision.was in (None, label) else was == label
    return decision.model_copy(update={"was": decision.was and label, "label": new}) if by_number else decision


def former_ids(
    table: pa.Table, images: CodedLists, urls: Iterable[str], decisions: Collection[Decision], earlier: Output | None
) -> pa.Table:
    """Pairs today's ids with the release's that are in use: in `decisions`, or in the `earlier` judgements.

    The URLs that those were made from are looked for in both, and among the project's own `urls`.
    """
    found, used = [DecisionMigration.of(earlier).ids], [pa.array([own.sample_id for own in decisions], pa.string())]
    sources = set(filter(has_secrets, {*urls, *(own.source or "" for own in decisions)}))
    if earlier and (signed := list(filter(has_secrets, _sources(earlier.table(columns=["source"]))))):
        stored = earlier.table(columns=["sample_id", "source"])
        used += stored["sample_id"].filter(pc.is_in(stored["source"], pa.array(signed, pa.string()))).chunks
        sources.update(signed)
    if sources and len(wanted := pa.concat_arrays(used)):
        found += [_ids_under(source, table, images, wanted) for source in sorted(sources)]
    pairs = pa.concat_tables(found).group_by(IDS_SCHEMA.names).aggregate([])
    return pairs.sort_by([(name, "ascending") for name in IDS_SCHEMA.names]).combine_chunks()


def _sources(table: pa.Table) -> list[str]:
    return table["source"].unique().to_pylist()


def _ids_under(source: str, table: pa.Table, images: CodedLists, wanted: Column) -> pa.Table:
    # A name after "#" may have been added since, to tell two URLs apart.
    plain = without_secrets(source).partition("#")[0]
    same = [own for own in _sources(table) if own.partition("#")[0] == plain]
    pairs = [IDS_SCHEMA.empty_table()]
    for name in same:
        rows = np.flatnonzero(as_numpy(pc.equal(table["source"], name)))
        then = table.select(IDENTITY).take(rows).drop_columns("source")
        ids = sample_ids(then.append_column("source", pa.repeat(source, len(rows))), images.take(rows))
        pairs.append(pa.table([ids, table["sample_id"].take(rows)], schema=IDS_SCHEMA).filter(pc.is_in(ids, wanted)))
    return pa.concat_tables(pairs)
