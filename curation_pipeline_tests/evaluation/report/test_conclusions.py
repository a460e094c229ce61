"""The sentences of the report."""

import pyarrow as pa
import pytest

from curation_pipeline.core.store.schemas import RATERS_SCHEMA, RATERS_TABLE
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.evaluation.report.conclusions import _review_sentences


@pytest.mark.parametrize(
    ("judged_against", "judges"),
    [(["raters"], "the others"), (["model"], "the model"), (["raters", "model"], "the model or the others")],
)
def test_an_unreliable_rater_is_said_to_disagree_with_whoever_judged_them(tmp_path, judged_against, judges):
    raters = [
        {"rater": judge, "unreliable": True, "excluded": False, "judged_against": judge} for judge in judged_against
    ]
    work = WorkFolder(tmp_path)
    files = {RATERS_TABLE: pa.Table.from_pylist(raters, RATERS_SCHEMA)}
    outputs = {"review_queue": work.store(work.draft("review_queue", "key", files, {"rows": 0}))}
    (sentence,) = _review_sentences(outputs)
    assert f"for not agreeing with {judges}:" in sentence
