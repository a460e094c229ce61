"""What the app knows of the pipeline's last run and of the project's images, at one moment.

A snapshot is replaced whole and never changed, so a request sees one consistent state while other threads move on.
Three kinds of index meet here:

    file          a row of `PipelineResults.files`
    image         a distinct image, of which identical files are copies
    feature row   an image that is embedded, as a position in `ImageFeatures`. It may have left the project
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.app.columns import LazyColumns, stored_columns
from curation_pipeline.app.features import ImageFeatures, positions_in
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.feedback.answers_read import ANSWERS_SCHEMA, ANSWERS_TABLE
from curation_pipeline.feedback.app_answers import held_out_by_name
from curation_pipeline.feedback.arrays import Column, component_numbers
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.feedback.splits.stated import UNSTATED, StatedSplits
from curation_pipeline.feedback.versions import picture_numbers


@dataclass(frozen=True)
class RunSnapshot:
    """What changes only with a run or with the folder: the results, and the features of the images embedded so far."""

    results: PipelineResults
    features: ImageFeatures | None = None
    _columns_by_aspect: dict[str, LazyColumns] = field(default_factory=dict)

    @cached_property
    def feature_row_of_image(self) -> np.ndarray:
        """[images]: each one's row in the features, or -1 if it is not embedded."""
        return positions_in(self._embedded_ids, self.results.image_ids)

    @cached_property
    def is_embedded(self) -> np.ndarray:
        """[images]: whether each one has features."""
        return self.feature_row_of_image >= 0

    @cached_property
    def image_of_feature_row(self) -> np.ndarray:
        """[feature rows]: the image that each is of, or -1 if that has left the project."""
        return positions_in(self.results.image_ids, self._embedded_ids)

    def feature_rows_of(self, image_ids: Column | list[str]) -> np.ndarray:
        """Returns the feature row of the image with each id, or -1 if it has none."""
        return positions_in(self._embedded_ids, pack_ids(image_ids))

    @cached_property
    def picture_of_feature_row(self) -> np.ndarray:
        """[feature rows]: a number that the copies and crops of one picture share, once a run has found them."""
        ids = self._embedded_ids
        pictures = picture_numbers(ids, self.results.table("image_issues"))
        if not self.results.judgements:
            return pictures
        # Only the judgements remember the versions of an image that has left the project.
        versions = self.results.judgements.versions
        rows = np.stack([positions_in(ids, versions.image_ids), positions_in(ids, versions.pictures)])
        first, second = pictures[rows[:, rows.min(0) >= 0]]
        return component_numbers(len(ids), first, second)[pictures]

    @cached_property
    def picture_of_image(self) -> np.ndarray:
        """[images]: as `picture_of_feature_row`. An image that is not embedded is a picture of its own."""
        pictures = len(self.picture_of_feature_row) + np.arange(len(self.is_embedded))
        pictures[self.is_embedded] = self.picture_of_feature_row[self.feature_row_of_image[self.is_embedded]]
        return pictures

    @cached_property
    def split_of_feature_row(self) -> np.ndarray:
        """[feature rows]: the split that a folder such as `test/` states, as a position in `SPLITS`, or `UNSTATED`."""
        split_of_file = StatedSplits(self.results.files, Inputs(self.results.config).sources).by_place
        rows = self.feature_row_of_image[self.results.image_of_file]
        splits = np.full(len(self._embedded_ids), UNSTATED)
        np.maximum.at(splits, rows[rows >= 0], split_of_file[rows >= 0])
        return splits

    @cached_property
    def held_out_pictures(self) -> np.ndarray:
        """The pictures, by `picture_of_feature_row`, of the test and validation rows that the user has named."""
        if not self.results.judgements:
            return np.zeros(0, int)
        rows = self.feature_rows_of(held_out_by_name(self.results.judgements, self.results.app_sources))
        return np.unique(self.picture_of_feature_row[rows[rows >= 0]])

    @cached_property
    def answers_read(self) -> pa.Table:
        """The app's answers as they were when the stored scores were made."""
        scores = self.results.outputs.get("image_scores")
        return scores.table_or_empty(ANSWERS_TABLE, ANSWERS_SCHEMA) if scores else ANSWERS_SCHEMA.empty_table()

    @cached_property
    def training_rows_in_label_files(self) -> dict[str, int]:
        """By aspect, how many training rows come from outside the app. An aspect with none is left out."""
        judgements = self.results.judgements
        if not judgements:
            return {}
        training_rows = judgements.table(["aspect", "source"]).take(judgements.train_rows)
        from_label_files = training_rows.filter(~pc.field("source").isin(self.results.app_sources))
        return {count["values"]: count["counts"] for count in pc.value_counts(from_label_files["aspect"]).to_pylist()}

    def by_file(self, values: np.ndarray | pa.Array) -> pa.Array:
        """Turns a value for each feature row into one for each file, with null for a file that is not embedded."""
        rows = self.feature_row_of_image[self.results.image_of_file]
        return pa.array(values).take(pa.array(rows, mask=rows < 0))

    def by_feature_row(self, values: Column) -> Column:
        """Turns a value for each file into one for each feature row, with null for an image that has left."""
        images = self.image_of_feature_row
        files = np.append(self.results.first_file_of_image, 0)[images]  # the index -1 finds the appended zero
        return values.take(pa.array(files, mask=images < 0))

    def stored_columns(self, aspect: str) -> LazyColumns:
        """Returns the grid's columns that come from the run's outputs, as they are named under this aspect."""
        if aspect not in self._columns_by_aspect:
            self._columns_by_aspect[aspect] = stored_columns(self.results, aspect)
        return self._columns_by_aspect[aspect]

    @property
    def _embedded_ids(self) -> np.ndarray:
        return self.features.ids if self.features else self.results.image_ids[:0]
