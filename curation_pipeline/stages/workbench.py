"""Stored judgements and vectors as tasks and learners, built once for all the stages of a run."""

import json
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.config.learning import SelectSettings, TrainSettings
from curation_pipeline.encoders.views import Embeddings
from curation_pipeline.errors import ConfigError, InputError, Rejected, StoreError, suggest
from curation_pipeline.feedback.cells import Cells, normal_name
from curation_pipeline.feedback.exclusions import STANDINGS_SCHEMA
from curation_pipeline.feedback.judgements import OK, SET_ASIDE
from curation_pipeline.feedback.kinds.base import REGIONS, SCORE
from curation_pipeline.feedback.kinds.classes import CLASS
from curation_pipeline.feedback.splits import TRAIN
from curation_pipeline.mining.arms import Arms
from curation_pipeline.mining.selection import Pool
from curation_pipeline.mining.suspicion import Assessment, assess
from curation_pipeline.reward.checkpoint import Checkpoint
from curation_pipeline.reward.features import CachedViews
from curation_pipeline.reward.imported import ImportedHead
from curation_pipeline.reward.learner import Learner
from curation_pipeline.reward.metrics import by_source
from curation_pipeline.reward.tasks import Task, build_tasks, codes
from curation_pipeline.reward.weighting import Weighting
from curation_pipeline.stages.checkpoint_vectors import vectors_for
from curation_pipeline.stages.embeddings import has_mirrored, open_embeddings, stored_encoder
from curation_pipeline.stages.failures import failures_in, mark_judgements
from curation_pipeline.stages.judgements import DETAILS, STANDINGS
from curation_pipeline.store.schemas import JUDGEMENT_COLUMNS
from curation_pipeline.store.files import digest
from curation_pipeline.store.workdir import Output

if TYPE_CHECKING:
    from curation_pipeline.stages.learning import Learning


class Workbench:
    def __init__(self, inputs: "Learning") -> None:
        self._inputs, self._config = inputs, inputs.run.config
        self.table = mark_judgements(inputs.judgements.table(), failures_in(inputs.image_embeddings))
        self.embeddings = open_embeddings(inputs.run.cache, inputs.image_embeddings, inputs.prompt_embeddings)
        self.prompts = stored_encoder(inputs.prompt_embeddings) is not None
        self._arms: dict[str, list[Arms]] = {}

    @cached_property
    def train_rows(self) -> np.ndarray:
        """Positions in the judgements table."""
        training = pc.and_(pc.equal(self.table["status"], OK), pc.equal(self.table["split"], TRAIN))
        return np.flatnonzero(training.fill_null(False).to_numpy())

    @cached_property
    def tasks(self) -> list[Task]:
        if self.embeddings is None:
            return []
        return build_tasks(self.table, lambda: self.detail("attachment"), self._config.feedback, self.embeddings.info)

    @cached_property
    def learners(self) -> list[Learner]:
        return [self.learner(task) for task in self.tasks if len(task.train)]

    def learner(self, task: Task) -> Learner:
        assert self.embeddings is not None
        flip = has_mirrored(self._inputs.image_embeddings)
        imported = self._imported_head(task) if self._config.start_from and task.head == SCORE else None
        return Learner(
            task, self.embeddings, self.prompts, flip, self._config.losses.folds, self._config.seed, imported
        )

    def _imported_head(self, task: Task) -> ImportedHead | None:
        """It starts the aspect of its own name, or the project's only one."""
        assert self.embeddings is not None
        checkpoint = Checkpoint.load(self._config.resolve(self._config.start_from or ""))
        checkpoint.require_encoder(self.embeddings.info)
        head, aspects = checkpoint.heads[0], {other.aspect for other in self.tasks if other.head == SCORE}
        if "imported" not in checkpoint.lineage:
            raise ConfigError(
                "start_from takes a folder made by 'curation import-head'. To mine with another, use losses.checkpoint."
            )
        if len(aspects) > 1 and head.spec.aspect not in aspects:
            raise ConfigError(
                f"start_from is for the aspect '{head.spec.aspect}'. Import it with --aspect. "
                f"{suggest(head.spec.aspect, aspects)}"
            )
        return head.features.imported if aspects == {task.aspect} or task.aspect == head.spec.aspect else None

    def detail(self, column: str) -> pa.ChunkedArray:
        return self._inputs.judgements.table(DETAILS, [column])[column]

    def records(self, table_rows: np.ndarray) -> Iterator[dict[str, Any]]:
        """The user's own rows, by normalised column name."""
        fields = self.detail("fields").take(table_rows).to_pylist()
        return ({normal_name(column): value for column, value in json.loads(text).items()} for text in fields)

    def raters(self, task: Task) -> tuple[np.ndarray, list[str]]:
        return codes(self.table["rater"].take(task.table_rows))

    @cached_property
    def standings(self) -> pa.Table:
        """How each rater stands with the others."""
        return self._inputs.judgements.table_or_empty(STANDINGS, STANDINGS_SCHEMA)

    def standings_of(self, task: Task, source: int) -> dict[str, dict[str, Any]]:
        """By rater."""
        origin, field = task.sources[source], pc.field
        own = (field("aspect") == task.aspect) & (field("source") == origin.name) & (field("kind") == origin.kind.name)
        return {row["rater"]: row for row in self.standings.filter(own).to_pylist()}

    def blind(self, task: Task) -> np.ndarray:
        """For each row, the probability that its rater does not look. NaN where other raters cannot tell."""
        blind, (rater, names) = np.full(len(task.source), np.nan), self.raters(task)
        for source, rows in by_source(task, np.flatnonzero(rater >= 0)):
            known = self.standings_of(task, source)
            blind[rows] = np.array([known.get(name, {}).get("blind") for name in names], float)[rater[rows]]
        return blind

    def review(self, learner: Learner) -> Assessment:
        task = learner.task
        found = assess(learner, self.raters(task)[0], self._config.review.threshold, self.blind(task))
        # A person has looked at these, and is not asked again.
        decided = self.table["decision"].is_valid().to_numpy()[task.table_rows]
        found.suspicion[decided], found.flagged[decided] = 0, False
        return found

    @cached_property
    def named_classes(self) -> dict[str, Task]:
        """By aspect: classes that have scores, once more as plain classes, for a head that names them."""
        plain = [entry.model_copy(update={"scores": None, "loss": None}) for entry in self._config.feedback]
        if self.embeddings is None or not any(entry.scores for entry in self._config.feedback):
            return {}
        classes = self.table.set_column(
            self.table.column_names.index("status"),
            "status",
            pc.if_else(pc.equal(self.table["kind"], CLASS.name), self.table["status"], SET_ASIDE),
        )
        tasks = build_tasks(classes, lambda: self.detail("attachment"), plain, self.embeddings.info)
        return {task.aspect: task for task in tasks if task.name not in {own.name for own in self.tasks}}

    def describe(self, table_rows: np.ndarray, schema: pa.Schema, **columns: Any) -> pa.Table:
        """A table of these judgements, with more columns."""
        own = self.table.select(list(JUDGEMENT_COLUMNS)).take(pa.array(table_rows, pa.int64()))
        return pa.table(dict(zip(own.column_names, own.columns, strict=True)) | columns, schema)

    def positions_of(self, table: pa.Table, asset: str) -> np.ndarray:
        """Where a stored table's judgements are in the judgements table."""
        found = pc.index_in(table["sample_id"], self.table["sample_id"]).fill_null(-1).to_numpy().astype(np.int64)
        if not np.isin(found, self.train_rows).all():
            raise _stale(asset)
        return found

    def pool(self, sample_losses: Output, review_queue: Output, settings: SelectSettings) -> Pool:
        losses = sample_losses.table(columns=["sample_id", "loss"])
        table_rows = self.positions_of(losses, "sample_losses")
        suspicion, flagged = np.zeros(len(self.table)), np.zeros(len(self.table), bool)
        if self.learners:
            review = review_queue.table(columns=["sample_id", "suspicion", "flagged"])
            for asset, table in (("sample_losses", losses), ("review_queue", review)):
                if len(table) != len(self.train_rows):
                    raise _stale(asset)
            reviewed = self.positions_of(review, "review_queue")
            suspicion[reviewed], flagged[reviewed] = review["suspicion"].to_numpy(), review["flagged"].to_numpy()
        prompt = codes(self.table["prompt"].take(table_rows))[0]
        part, names = self._quota_parts(table_rows, settings.quota_by) if settings.quota_by else (None, [])
        loss = losses["loss"].to_numpy()
        return Pool(
            table_rows,
            loss,
            suspicion[table_rows],
            flagged[table_rows],
            prompt,
            self.learners,
            part,
            names,
            self._references,
        )

    def arms(
        self, sample_losses: Output, review_queue: Output, hard_subset: Output, train: TrainSettings
    ) -> list[Arms]:
        """One for each learner. Kept, since training and evaluation fit the same heads."""
        train = TrainSettings(**train.model_dump())  # so that a default of 10 and a stored 10.0 give one key
        key = digest(sample_losses.version, review_queue.version, hard_subset.version, train.model_dump())
        if key not in self._arms:
            select = SelectSettings.model_validate(hard_subset.metadata["settings"])
            pool = self.pool(sample_losses, review_queue, select)
            subset = self.positions_of(hard_subset.table(columns=["sample_id"]), "hard_subset")
            self._arms[key] = [
                Arms(
                    learner,
                    pool,
                    subset,
                    select,
                    self._config.evaluation,
                    self.weighting(learner.task, train),
                    self.review,
                )
                for learner in self.learners
            ]
        return self._arms[key]

    def weighting(self, task: Task, settings: TrainSettings) -> Weighting:
        if not (settings.weights or "").startswith("sqrt:"):
            return Weighting(settings)
        column, values = normal_name((settings.weights or "").removeprefix("sqrt:")), np.ones(len(task.source))
        for row, record in zip(task.train, self.records(task.table_rows[task.train]), strict=True):
            where = f"{task.sources[task.source[row]].name}, row {self.table['row'][task.table_rows[row]]}"
            if column not in record:
                raise ConfigError(f"train.weights: {where} has no column '{column}'. {suggest(column, record)}")
            try:
                values[row] = Cells(record).number(column)
                if values[row] < 0:
                    raise Rejected(f"'{column}' is negative")
            except Rejected as problem:
                raise InputError(f"train.weights: {where}: {problem}.") from None
        return Weighting(settings, values)

    @cached_property
    def pinned(self) -> Checkpoint | None:
        """The earlier checkpoint that scores in place of out-of-fold heads."""
        if not (self._config.losses.checkpoint and self.embeddings):
            return None
        checkpoint = Checkpoint.load(self._config.resolve(self._config.losses.checkpoint))
        checkpoint.require_base(self.embeddings.info)
        for task in (learner.task for learner in self.learners):
            if checkpoint.head(task.aspect, task.head) is None:
                raise ConfigError(
                    f"losses.checkpoint has no head for '{task.name}'. Pin a checkpoint that has, or none."
                )
        return checkpoint

    @cached_property
    def pinned_vectors(self) -> Embeddings:
        assert self.pinned is not None
        folder = self._config.resolve(self._config.losses.checkpoint or "")
        return vectors_for(
            self._inputs, self.pinned, folder, "scorer", [(t.items, t.head == REGIONS) for t in self.tasks]
        )

    @cached_property
    def _references(self) -> dict[str, np.ndarray]:
        references = {}
        for learner in self.learners:
            task = learner.task
            head = self.pinned and self.pinned.head(task.aspect, task.head)
            if head and list(head.spec.classes) == list(task.classes) and task.head != REGIONS:
                views = CachedViews(self.pinned_vectors, task.items, head.features.layout)
                references[task.name] = head.on_cached(views, np.arange(len(task.items))).numpy()
        return references

    def _quota_parts(self, table_rows: np.ndarray, by: str) -> tuple[np.ndarray, list[str]]:
        if by == "source":
            return codes(self.table["source"].take(table_rows))
        names = np.full(len(self.table), None, object)
        for task in (learner.task for learner in self.learners):
            for source, rows in by_source(task, task.tame(task.train)):
                kind, targets = task.sources[source].kind, task.target[task.offsets[rows], 0]
                if by == "class" and kind.name == CLASS.name:
                    names[task.table_rows[rows]] = self.table["label"].take(task.table_rows[rows]).to_pylist()
                elif (bins := kind.strata(targets)) is not None and kind.has_scale == (by == "rating_bin"):
                    for number in np.unique(bins):
                        low, high = targets[bins == number].min(), targets[bins == number].max()
                        span = f"{low:g}" if low == high else f"{low:g} to {high:g}"
                        name = task.classes[number] if task.classes else span
                        names[task.table_rows[rows[bins == number]]] = name
        part, found = codes(pa.array(names[table_rows], pa.string()))
        if len(table_rows) and not found:
            raise ConfigError(f"select.quota_by is '{by}', but no training judgement has one. Remove it.")
        return part, found


def _stale(asset: str) -> StoreError:
    return StoreError(f"'{asset}' was made from other judgements than the stored ones. Materialize it again first.")
