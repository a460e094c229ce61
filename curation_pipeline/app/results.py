"""The pipeline's latest outputs, as they stood at one moment.

Here a *file* is the index of a row of `PipelineResults.files`, and an *image* is an index into
`PipelineResults.image_ids`. Identical files are one image. An *asset* is a step of the pipeline, such as `raw_images`,
and an *output* is its stored result. A *judgement* is one label as a run read it, and its `source` is the file that it
came from. An *aspect* is what is judged, such as quality.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.app.features import positions_in
from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.engine.versions import result_version
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.core.config.answers import AnswerFile
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.hashing.digests import bytes_digest
from curation_pipeline.core.store.schemas import CONSENSUS_SCHEMA, CONSENSUS_TABLE
from curation_pipeline.core.store.undecodable import read_undecodable
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.errors import Rejected
from curation_pipeline.evaluation.report.review_items import ReviewItems
from curation_pipeline.feedback.decisions.migration import DecisionMigration
from curation_pipeline.feedback.decisions.saved import Decision, project_decision_files, read_decisions
from curation_pipeline.feedback.entries import expected_head, find_entry
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.catalog import RAW_IMAGES_SCHEMA, FileChanged, read_images, usable_images
from curation_pipeline.images.raw_images_output import with_failures_rejected

AspectAndHead = tuple[str, str]  # what is judged, and what is predicted of it: a score, classes or regions


def latest_outputs(config: ProjectConfig) -> dict[str, Output]:
    """Returns the latest output of each of the project's assets that has one, by the asset's name."""
    work = Run(config).work
    outputs = {asset: work.latest(asset) for asset in ASSETS}
    return {asset: output for asset, output in outputs.items() if output}


def output_versions(outputs: dict[str, Output]) -> dict[str, str]:
    """Returns a hash of each output, which changes with its files and with what its metadata says of them."""
    return {asset: result_version(output) for asset, output in outputs.items()}


class PipelineResults:
    """One set of the pipeline's outputs, with the look-ups that the app makes in them.

    Attributes:
        config: The project's settings.
        outputs: By the asset's name. One that has not run yet is absent.
        folder_contents: The project's image files, in the columns of `raw_images`. It may be newer than the outputs.
        files: Its rows that hold a usable image.
        unreadable_count: How many other rows it has.
        image_ids: [images] the distinct ids, packed into 32 bytes each, and sorted.
        first_file_of_image: [images] the first file that has each image.
        image_of_file: [files] the image that each file holds.
        judgements: The feedback as the last run read it, or None if none has.
    """

    def __init__(
        self, config: ProjectConfig, outputs: dict[str, Output], folder_contents: pa.Table | None = None
    ) -> None:
        """`folder_contents` stands in for the stored table `raw_images`, which the folder may have outgrown."""
        self.config = config
        self.outputs = outputs
        run = Run(config)
        self._image_sources = run.inputs.sources
        undecodable = read_undecodable(run.work)
        if folder_contents is None:
            stored = outputs.get("raw_images")
            folder_contents = stored.table() if stored else RAW_IMAGES_SCHEMA.empty_table()
        self.folder_contents = folder_contents
        # A failure with no decoder is that of a file which the run did not find. It may well be back.
        all_files = with_failures_rejected(folder_contents, undecodable.filter(pc.field("decoder").is_valid()))
        self.files = usable_images(all_files).combine_chunks()
        self.unreadable_count = len(all_files) - len(self.files)
        self.image_ids, self.first_file_of_image, self.image_of_file = np.unique(
            pack_ids(self.files["image_id"]), return_index=True, return_inverse=True
        )
        self.judgements = Judgements(outputs["judgements"], undecodable) if "judgements" in outputs else None

    def table(self, asset: str) -> pa.Table | None:
        """Reads an asset's table, or returns None if the asset has not run."""
        return self.outputs[asset].table() if asset in self.outputs else None

    def images_with(self, image_ids: Sequence[str] | pa.ChunkedArray | pa.Array) -> np.ndarray:
        """Returns the index of the image with each id, or -1 for an id that the project does not have."""
        return positions_in(self.image_ids, pack_ids(image_ids))

    def present_images(self, image_ids: Sequence[str] | pa.ChunkedArray | pa.Array) -> np.ndarray:
        """Returns the indices of the images with these ids, in order. An id that the project lacks is left out."""
        images = self.images_with(image_ids)
        return images[images >= 0]

    def first_file_with(self, image_id: str) -> int:
        """Returns the index of the first file that holds this image, and raises Rejected if none does."""
        image = self.images_with([image_id])[0]
        if image < 0:
            raise Rejected("The project has no such image.")
        return int(self.first_file_of_image[image])

    def read_image(self, image_id: str) -> bytes:
        """Returns the bytes of an image's file, wherever it lies: in a folder, a tar or Parquet file, or at a URL.

        Raises:
            Rejected: The project has no such image.
            FileChanged: Every file that held it is gone or has changed. The message names the first.
        """
        first_file = self.first_file_with(image_id)
        files = np.flatnonzero(self.image_of_file == self.image_of_file[first_file])
        try:
            return next(read_images(self._image_sources, self.files.take(files), [image_id])).read()
        except FileChanged:
            raise FileChanged(f"'{self.files['path'][first_file]}' cannot be read, or has changed.") from None

    @cached_property
    def files_version(self) -> str:
        """A hash that changes when a usable file is added, renamed, edited or deleted."""
        paths = "\0".join(self.files["path"].to_pylist())
        return bytes_digest(self.image_ids[self.image_of_file].tobytes() + paths.encode())[:16]

    @cached_property
    def prompts(self) -> pa.ChunkedArray:
        """For each file, the prompt of its caption, or else one that it was judged under, or else null."""
        scores = self.table("image_scores")
        if scores is None:
            return self.files["prompt"]
        scores = scores.filter(scores["prompt"].is_valid())
        judged_prompts = scores["prompt"].take(pc.index_in(self.files["image_id"], scores["image_id"]))
        return pc.coalesce(self.files["prompt"], judged_prompts)

    @cached_property
    def prompt_of_image(self) -> np.ndarray:
        """[images]: a number that the images of one prompt share, or -1 for none."""
        prompts = self.prompts.take(self.first_file_of_image)
        return pc.index_in(prompts, prompts.unique().drop_null()).fill_null(-1).to_numpy()

    def shared_prompt(self, files: Sequence[int] | np.ndarray) -> str | None:
        """Returns the prompt that all these files have, or None if they differ or have none."""
        prompts = set(self.prompts.take(files).to_pylist())
        return prompts.pop() if len(prompts) == 1 else None

    def consensus(self) -> pa.Table:
        """Reads the raters' consensus on each judged image, prompt and aspect. It is empty until review has run."""
        review = self.outputs.get("review_queue")
        return review.table_or_empty(CONSENSUS_TABLE, CONSENSUS_SCHEMA) if review else CONSENSUS_SCHEMA.empty_table()

    @cached_property
    def review_items(self) -> ReviewItems | None:
        """Turns judgements into the cards that a reviewer sees. It is None until the feedback has been read."""
        if self.judgements is None:
            return None
        return ReviewItems(self.judgements, self.config.feedback, self.config.root)

    def decisions(self, *, with_undone: bool = False) -> dict[str, Decision]:
        """Reads the last review decision on each judgement from disk, by the judgement's id in these results.

        One that was taken back is left out, unless `with_undone` is set.
        """
        saved = read_decisions(project_decision_files(self.config), with_undone=True)
        return self._decision_migration.migrate(saved, with_undone=with_undone)

    @cached_property
    def _decision_migration(self) -> DecisionMigration:
        """Gives decisions that were saved under a judgement's former id the id that it has in these results."""
        return DecisionMigration.of(self.outputs.get("judgements"))

    def source_of(self, answer_file: AnswerFile) -> str:
        """Returns the name that one of the app's files of answers has as the `source` of judgements and decisions."""
        return answer_file.entry(self.config.answers).source

    @cached_property
    def app_sources(self) -> pa.Array:
        """The names of the app's own files of answers, as they appear in the `source` of the judgements.

        Every other source is called a *label file*. The app reads its own files afresh, since they may be newer than
        the run.
        """
        sources = self.judgements["source"].unique().to_pylist() if self.judgements else []
        written_here = [source for source in sources if self.config.resolve(source).parent == self.config.answers_path]
        return pa.array(written_here, pa.string())

    @cached_property
    def heads(self) -> list[AspectAndHead]:
        """Each aspect with each thing that its feedback teaches, in the project file's order. A pair may repeat.

        For each entry under `feedback` in the project file, they are those that the last run read from it, or failing
        that the one that its settings suggest. The two can differ: one export of Label Studio may hold an aspect for
        each control.
        """
        heads = []
        for entry in self.config.feedback:
            heads_read = self._heads_by_source.get(entry.source, [])
            if "aspect" in entry.model_fields_set:
                heads_read = [(aspect, head) for aspect, head in heads_read if aspect == entry.aspect]
            heads += heads_read or [(entry.aspect, expected_head(entry))]
        return heads

    def has_label_files_for(self, aspect: str, head: str = SCORE) -> bool:
        """Whether feedback from outside the app teaches this head of the aspect: its score, classes or regions."""
        return (aspect, head) in self._heads_in_label_files

    @cached_property
    def classes_in_label_files(self) -> dict[str, set[str]]:
        """By aspect, the classes that the feedback from outside the app uses."""
        if not self.judgements:
            return {}
        is_usable_class = (pc.field("kind") == "class") & (pc.field("status") == OK)
        is_from_label_file = ~pc.field("source").isin(self.app_sources)
        table = self.judgements.table(["aspect", "source", "kind", "status", "label"])
        distinct = table.filter(is_usable_class & is_from_label_file).group_by(["aspect", "label"]).aggregate([])
        classes: dict[str, set[str]] = {}
        for row in distinct.to_pylist():
            classes.setdefault(row["aspect"], set()).add(row["label"])
        return classes

    @cached_property
    def _heads_by_source(self) -> dict[str, list[AspectAndHead]]:
        """The aspects and heads that were read from each source, in the order of its rows."""
        if not self.judgements:
            return {}
        keys = ["aspect", "source", "kind"]
        numbered = self.judgements.table(keys).append_column("position", pa.array(np.arange(len(self.judgements))))
        origins = numbered.group_by(keys).aggregate([("position", "min")]).sort_by("position_min").select(keys)
        heads: dict[str, list[AspectAndHead]] = {}
        for origin in origins.to_pylist():
            if origin["kind"] in KINDS:
                entry = find_entry(self.config.feedback, **origin)
                kind = KINDS[origin["kind"]].for_source(entry)
                heads.setdefault(origin["source"], []).append((origin["aspect"], kind.head))
        return heads

    @cached_property
    def _heads_in_label_files(self) -> set[AspectAndHead]:
        app_sources = set(self.app_sources.to_pylist())
        heads: set[AspectAndHead] = set()
        for source, heads_of_source in self._heads_by_source.items():
            if source not in app_sources:
                heads.update(heads_of_source)
        return heads
