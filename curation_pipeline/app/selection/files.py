"""Applying a rule such as "the best 30" to the grid's files.

A *file* here is an index into `PipelineResults.files`, and a *snapshot* is all that the app knows of one aspect (what
is judged, such as quality). A *stack* holds the versions of one picture, and its *top* stands for them all.
"""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from curation_pipeline.app.answer_columns import flag_column
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.app.selection.scores import file_ranking
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.core.store.schemas import IMAGE_ISSUES_SCHEMA
from curation_pipeline.feedback.arrays import Column, as_numpy
from curation_pipeline.mining.curation.issues import IssueFindings
from curation_pipeline.mining.curation.selection import Candidates, Flags, Selection, select
from curation_pipeline.mining.curation.selection_rule import SelectionRule


def select_files(snapshot: AspectSnapshot, files: np.ndarray, rule: SelectionRule) -> Selection:
    """Stacks these files, and selects among them. The result's arrays cover all of the project's files."""
    on_offer = np.zeros(len(snapshot.results.files), bool)
    on_offer[files] = True
    return select(_candidates(snapshot), rule, on_offer)


def is_spare_version(snapshot: AspectSnapshot) -> np.ndarray:
    """Returns bool [files]: whether another version stands for each one. Without these, one of each is left."""
    return ~select(_candidates(snapshot), SelectionRule()).is_top


def column_or_nulls(snapshot: AspectSnapshot, name: str, type: pa.DataType) -> Column:
    """Returns one of the grid's columns, or if the project lacks it, a null of this type for each file."""
    if name in snapshot.columns:
        return snapshot.column(name).cast(type)
    return pa.nulls(len(snapshot.results.files), type)


def _candidates(snapshot: AspectSnapshot) -> Candidates:
    flags = Flags.from_column(flag_column(snapshot.results))
    stars = as_numpy(column_or_nulls(snapshot, "stars", pa.float64()))
    return Candidates(file_ranking(snapshot), _findings(snapshot.results), flags, stars)


@lru_cache(1)
def _findings(results: PipelineResults) -> IssueFindings:
    issues = results.table("image_issues")
    return IssueFindings(results.files, IMAGE_ISSUES_SCHEMA.empty_table() if issues is None else issues)
