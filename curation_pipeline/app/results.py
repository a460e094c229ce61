"""The pipeline's latest outputs, as they stood at one moment.

A *file* here is a row of `Results.files`, and an *image* a position in `Results.ids`: identical files are one image.
"""

import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.app.taste.features import positions_in
from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import Rejected
from curation_pipeline.core.store.schemas import CONSENSUS_SCHEMA, CONSENSUS_TABLE
from curation_pipeline.core.store.undecodable import read_undecodable
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.evaluation.report.review_items import ReviewItems
from curation_pipeline.evaluation.verdict.stored import current_verdicts
from curation_pipeline.feedback.decisions.migration import DecisionMigration
from curation_pipeline.feedback.decisions.saved import Decision, project_decision_files, read_decisions
from curation_pipeline.feedback.entries import expected_head, find_entry
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.catalog import RAW_IMAGES_SCHEMA, image_addresses, read_at_addresses, usable_images
from curation_pipeline.images.inventory import take_inventory
from curation_pipeline.images.raw_images_output import RawImages

_FIRST_LOOK = 120


def latest_outputs(config: ProjectConfig) -> dict[str, Output]:
    work = Run(config).work
    return {name: output for name in ASSETS if (output := work.latest(name))}


class PipelineResults:
    def __init__(self, config: ProjectConfig, outputs: dict[str, Output], files: pa.Table | None = None) -> None:
        """`files` stands in until `raw_images` is materialized."""
        run = Run(config)
        self.config, self.outputs, self.sources = config, outputs, run.inputs.sources
        undecodable = read_undecodable(run.work)
        scanned = RawImages(outputs["raw_images"], undecodable).table() if "raw_images" in outputs else files
        scanned = RAW_IMAGES_SCHEMA.empty_table() if scanned is None else scanned
        self.files = usable_images(scanned).combine_chunks()
        self.rejected = len(scanned) - len(self.files)
        self.ids, self.first_file, self.image_of_file = np.unique(
            pack_ids(self.files["image_id"]), return_index=True, return_inverse=True
        )
        self.judgements = Judgements(outputs["judgements"], undecodable) if "judgements" in outputs else None

    def decisions(self, *, with_undone: bool = False) -> dict[str, Decision]:
        """The review decisions as they are on disk now, by the ids of these judgements."""
        saved = read_decisions(project_decision_files(self.config), with_undone=True)
        return self._former.migrate(saved, with_undone=with_undone)

    @cached_property
    def _former(self) -> DecisionMigration:
        return DecisionMigration.of(self.outputs.get("judgements"))

    def table(self, asset: str) -> pa.Table | None:
        return self.outputs[asset].table() if asset in self.outputs else None

    def images(self, ids: Sequence[str] | pa.ChunkedArray | pa.Array) -> np.ndarray:
        """-1 for an id that the project does not have."""
        return positions_in(self.ids, pack_ids(ids))

    def file(self, image_id: str) -> int:
        if (image := self.images([image_id])[0]) < 0:
            raise Rejected("The project has no such image.")
        return int(self.first_file[image])

    def read(self, image_id: str) -> bytes:
        return next(read_at_addresses(self.sources, image_addresses(self.files.slice(self.file(image_id), 1)))).read()

    def shared_prompt(self, files: Sequence[int] | np.ndarray) -> str | None:
        prompts = set(self.prompts.take(files).to_pylist())
        return prompts.pop() if len(prompts) == 1 else None

    @cached_property
    def verdicts(self) -> dict[str, str]:
        """By aspect, what the report says of the checkpoint in use."""
        checkpoint = self.outputs.get("reward_checkpoint")
        if checkpoint is None or checkpoint.is_empty:
            return {}
        verdicts = current_verdicts(checkpoint.folder, self.outputs.get("evaluation"))
        return {aspect: verdict.text for aspect, verdict in verdicts.items()}

    def consensus(self) -> pa.Table:
        review = self.outputs.get("review_queue")
        return review.table_or_empty(CONSENSUS_TABLE, CONSENSUS_SCHEMA) if review else CONSENSUS_SCHEMA.empty_table()

    @cached_property
    def heads(self) -> list[tuple[str, str]]:
        """Each aspect with each head that its feedback teaches, in the project file's order.

        An entry for Label Studio may stand for an aspect of each control, and not for the one that it defaults to.
        """
        heads = []
        for entry in self.config.feedback:
            read = self._heads_by_source.get(entry.source, [])
            if "aspect" in entry.model_fields_set:
                read = [(aspect, head) for aspect, head in read if aspect == entry.aspect]
            heads += read or [(entry.aspect, expected_head(entry))]
        return heads

    @cached_property
    def _heads_by_source(self) -> dict[str, list[tuple[str, str]]]:
        """The aspects and heads that were read from each source, in the order of its rows."""
        if not self.judgements:
            return {}
        keys = ["aspect", "source", "kind"]
        numbered = self.judgements.table(keys).append_column("position", pa.array(np.arange(len(self.judgements))))
        origins = numbered.group_by(keys).aggregate([("position", "min")]).sort_by("position_min").select(keys)
        heads: dict[str, list[tuple[str, str]]] = {}
        for origin in origins.to_pylist():
            if origin["kind"] in KINDS:
                kind = KINDS[origin["kind"]].for_source(find_entry(self.config.feedback, **origin))
                heads.setdefault(origin["source"], []).append((origin["aspect"], kind.head))
        return heads

    def has_other_feedback(self, aspect: str, head: str = SCORE) -> bool:
        """Whether the user's own label files teach this head of the aspect."""
        return (aspect, head) in self._taught_elsewhere

    @cached_property
    def _taught_elsewhere(self) -> set[tuple[str, str]]:
        of_the_app = set(self.app_sources.to_pylist())
        return {head for source, heads in self._heads_by_source.items() if source not in of_the_app for head in heads}

    @cached_property
    def review_items(self) -> ReviewItems | None:
        return None if self.judgements is None else ReviewItems(self.judgements, self.config.feedback, self.config.root)

    @cached_property
    def classes(self) -> dict[str, set[str]]:
        """By aspect, those that the user's own files use."""
        found = dict[str, set[str]]()
        if self.judgements:
            wanted = (
                (pc.field("kind") == "class") & (pc.field("status") == OK) & ~pc.field("source").isin(self.app_sources)
            )
            table = self.judgements.table(["aspect", "source", "kind", "status", "label"]).filter(wanted)
            for row in table.group_by(["aspect", "label"]).aggregate([]).to_pylist():
                found.setdefault(row["aspect"], set()).add(row["label"])
        return found

    @cached_property
    def app_sources(self) -> pa.Array:
        """The sources of judgements that the app wrote. It reads those files itself, since they may be newer."""
        sources = self.judgements["source"].unique().to_pylist() if self.judgements else []
        return pa.array(
            [own for own in sources if self.config.resolve(own).parent == self.config.answers_path], pa.string()
        )

    @cached_property
    def prompts(self) -> pa.ChunkedArray:
        """For each file: its caption's, or else one that it was judged under."""
        if (scores := self.table("image_scores")) is None:
            return self.files["prompt"]
        scores = scores.filter(scores["prompt"].is_valid())
        return pc.coalesce(
            self.files["prompt"], scores["prompt"].take(pc.index_in(self.files["image_id"], scores["image_id"]))
        )

    @cached_property
    def prompt_of_image(self) -> np.ndarray:
        """A number for each prompt, and -1 for none."""
        prompts = self.prompts.take(self.first_file)
        return pc.index_in(prompts, prompts.unique().drop_null()).fill_null(-1).to_numpy()


def first_look(config: ProjectConfig) -> pa.Table:
    """The first few images of the first source, to show while the run hashes all of them."""
    first = config.images[0]
    few = first.model_copy(update={"limit": min(first.limit or _FIRST_LOOK, _FIRST_LOOK)})
    source = Inputs(config.model_copy(update={"images": [few]})).image_sources[0]
    with tempfile.TemporaryDirectory() as scratch:
        scan_file = Path(scratch, "scan.parquet")
        return take_inventory([(source, source.files())], [], attachments=(), workers=4, scan_file=scan_file).table
