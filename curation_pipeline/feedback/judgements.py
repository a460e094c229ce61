"""From feedback records to the `judgements` table: ids, splits, and a reason for each record that is not used."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from curation_pipeline.config.inputs import FeedbackSettings, SplitSettings
from curation_pipeline.errors import ConfigError, Rejected, suggest
from curation_pipeline.feedback.cells import Cells, Unlabelled, decimal_mark
from curation_pipeline.feedback.formats.base import OTHER_ANSWERS, Format
from curation_pipeline.feedback.kinds.base import Kind, ReadContext
from curation_pipeline.feedback.names import ImageNames, KnownImage, written_name
from curation_pipeline.feedback.splits import TEST, TRAIN, hashed_split, named_split, overlaps
from curation_pipeline.feedback.tables import Table
from curation_pipeline.images.records import ATTACHMENT
from curation_pipeline.store.files import digest

OK, REJECTED, UNLABELLED, SET_ASIDE = "ok", "rejected", "unlabelled", "set_aside"
JUDGEMENTS_SCHEMA = pa.schema(
    {
        "sample_id": pa.string(),
        "kind": pa.string(),
        "aspect": pa.string(),
        "source": pa.string(),
        "row": pa.int64(),
        "image_ids": pa.list_(pa.string()),
        "prompt": pa.string(),
        "group": pa.string(),
        "split": pa.string(),
        "status": pa.string(),
        "reason": pa.string(),
        "label": pa.string(),
        "target": pa.list_(pa.float64()),
        "rater": pa.string(),
        "weight": pa.float64(),
        "decision": pa.string(),
    }
)
# Row for row beside it: what few readers need. `fields` is the user's own record, as JSON.
DETAILS_SCHEMA = pa.schema(
    {
        "fields": pa.large_string(),
        "paths": pa.list_(pa.string()),
        "attachment": pa.large_binary(),
        OTHER_ANSWERS: pa.list_(pa.list_(pa.float64())),
    }
)


@dataclass(slots=True)
class Judgement:
    kind: str
    aspect: str
    source: str
    row: int
    fields: str
    sample_id: str = ""
    image_ids: Sequence[str] = ()
    paths: Sequence[str] = ()
    prompt: str | None = None
    group: str | None = None
    split: str | None = None
    status: str = OK
    reason: str | None = None
    label: str | None = None
    target: Sequence[float] = ()
    rater: str | None = None
    weight: float = 1.0
    decision: str | None = None
    attachment: bytes | None = None
    other_answers: Sequence[Sequence[float]] = field(default=())
    split_is_hashed: bool = False


@dataclass(frozen=True)
class TableReader:
    """Reads the tables of one feedback entry."""

    format: Format
    names: ImageNames
    shares: SplitSettings

    def read(
        self, table: Table, context: ReadContext, first_row: int, kept: Sequence[int] | None = None
    ) -> Iterator[Judgement]:
        """`kept` holds the positions of the rows to read, where those are not all."""
        if not table.rows and not table.columns:
            return
        settings = self.format.settings
        table = self.format.prepare(table)
        kind, columns = self.format.bind(table)
        kept = range(len(table.rows)) if kept is None else kept
        rows = [table.rows[position] for position in kept]
        loss_of(kind, settings)
        numeric = [columns[role] for role in (*kind.number_roles, "weight") if role in columns]
        mark = decimal_mark((row.values.get(column) for row in rows for column in numeric), table.delimiter)
        by_role = [{} if row.problem else {r: row.values.get(c) for r, c in columns.items()} for row in rows]
        for index, values in kind.assemble(by_role):
            row, position = rows[index], kept[index]
            judgement = Judgement(kind.name, settings.aspect, settings.source, first_row + position, _json(row.values))
            try:
                if row.problem:
                    raise Rejected(row.problem)
                self._fill(judgement, kind, Cells(self.format.convert(Cells(values, mark)), mark), context)
            except Rejected as problem:
                judgement.status = UNLABELLED if isinstance(problem, Unlabelled) else REJECTED
                judgement.reason = f"{table.name}, {row.where}: {problem}"
            yield judgement

    def _fill(self, judgement: Judgement, kind: Kind, cells: Cells, context: ReadContext) -> None:
        judgement.prompt, judgement.rater = cells.optional_text("prompt"), cells.optional_text("rater")
        given = kind.images(cells)
        judgement.paths = [written_name(value) for value in given]
        try:
            label = kind.label(cells, context)
            judgement.label, judgement.target = label.text, label.target
        finally:
            # Also for a bad label, so that correcting it keeps the id.
            images = [self.names.find(value, context.folder) for value in given]
            judgement.image_ids = [image.image_id for image in images]
            judgement.paths = [image.path for image in images]
            judgement.prompt = judgement.prompt or _shared_caption(images)
        label = kind.fit_to_images(label, images)
        judgement.label, judgement.attachment = label.text, label.attachment
        judgement.other_answers = [a for a in cells.values.get(OTHER_ANSWERS, ()) if len(a) == len(images)]
        if cells.has("weight"):
            judgement.weight = cells.number("weight")
            if judgement.weight < 0:
                raise Rejected("'weight' is negative")
        judgement.group = cells.optional_text("group") or judgement.prompt or min(judgement.image_ids)
        named = self._named_split(cells)
        judgement.split, judgement.split_is_hashed = named or hashed_split(judgement.group, self.shares), not named
        if kind.compares and len(set(judgement.image_ids)) == 1:
            judgement.status, judgement.reason = SET_ASIDE, "it compares an image with an identical one"

    def _named_split(self, cells: Cells) -> str | None:
        named = named_split(cells.text("split")) if cells.has("split") else None
        if self.format.settings.ratio == 0:
            return TEST if named in (None, TRAIN) else named
        return named


def loss_of(kind: Kind, settings: FeedbackSettings) -> str:
    if settings.loss is not None and settings.loss not in kind.losses:
        raise ConfigError(
            f"feedback '{settings.source}': unknown loss '{settings.loss}'. {suggest(settings.loss, kind.losses)}"
        )
    return settings.loss or kind.losses[0]


def entry_of(feedback: Sequence[FeedbackSettings], aspect: str, source: str, kind: str) -> FeedbackSettings:
    """The entry that a judgement came from. One file may be listed once for each aspect and kind."""
    own = [entry for entry in feedback if (entry.aspect, entry.source) == (aspect, source)]
    named = [entry for entry in own if entry.kind == kind] or [entry for entry in own if entry.kind is None]
    return named[0] if named else FeedbackSettings(kind=kind)


def split_by_image_where_nothing_trains(judgements: Sequence[Judgement], shares: SplitSettings) -> list[str]:
    """Returns the aspects that were split anew. With one prompt for everything, a hash may hold all of it out."""
    used = [judgement for judgement in judgements if judgement.status == OK]
    trained = {judgement.aspect for judgement in used if judgement.split == TRAIN}
    moved = set()
    for j in (j for j in used if j.split_is_hashed and j.aspect not in trained and j.group != min(j.image_ids)):
        j.split = hashed_split(min(j.image_ids), shares)
        moved.add(j.aspect)
    return sorted(moved)


def finish(judgements: Sequence[Judgement]) -> tuple[pa.Table, pa.Table, bool]:
    """Resolves overlapping splits. Returns the table, its details, and whether splits share images."""
    used = [judgement for judgement in judgements if judgement.status == OK]
    losers, shared = overlaps([j.split or TRAIN for j in used], [j.image_ids for j in used])
    for index, winner in losers.items():
        used[index].status, used[index].reason = SET_ASIDE, f"one of its images is also in the {winner} split"
    table, details = (
        pa.table({name: [getattr(judgement, name) for judgement in judgements] for name in schema.names}, schema)
        for schema in (JUDGEMENTS_SCHEMA, DETAILS_SCHEMA)
    )
    return table, details, shared


def assign_ids(judgements: Sequence[Judgement]) -> None:
    """Image ids are sorted, because in some formats their order is the label.

    Repeats are counted in the order of their files' names, so identical files keep their ids when rows are sorted.
    """
    repeats: Counter[str] = Counter()
    for j in sorted(judgements, key=lambda judgement: sorted(judgement.paths)):
        identity = digest(j.source, j.kind, j.aspect, sorted(j.image_ids or j.paths), j.prompt, j.rater)
        j.sample_id = digest(identity, repeats[identity])
        repeats[identity] += 1


def _shared_caption(images: Sequence[KnownImage]) -> str | None:
    prompts = {image.prompt for image in images} - {None}
    return prompts.pop() if len(prompts) == 1 else None


def _json(values: Mapping[str, Any]) -> str:
    kept = {k: v for k, v in values.items() if k != "record" and not (isinstance(v, dict) and ATTACHMENT in v)}
    return json.dumps(kept, default=str)
