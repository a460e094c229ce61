"""The order in which the report ranks what to do next."""

import pyarrow as pa
import pytest

from curation_pipeline.core.store.schemas import RATERS_SCHEMA, RATERS_TABLE
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.evaluation.report.next_steps import next_steps
from curation_pipeline.evaluation.verdict.stored import (
    Verdict,
)
from curation_pipeline_tests.evaluation.outputs import outputs_of


def exploit(change, aspect="quality"):
    """Returns the metadata of a checkpoint whose score this change clearly raises."""
    return {"audit": [{"aspect": aspect, "change": change, "in_deviations": 0.4, "low": 0.1, "high": 0.5}]}


@pytest.mark.parametrize(
    ("checkpoint", "verdict", "step"),
    [
        (exploit("noise") | {"promoted": False}, Verdict("good", ""), "Check what last changed"),
        (exploit("noise"), Verdict("chance", ""), "Label more images for quality, adding"),
        (exploit("noise"), Verdict("weak", "", "the folder"), "Label more images for quality, both good and bad"),
        (exploit("noise"), Verdict("fair", "", "the folder"), "Close an exploit"),
        (exploit("sharpening"), Verdict("weak", ""), "Label more images for quality, adding"),
        (exploit("sharpening"), Verdict("good", ""), "Close an exploit"),
        ({"audit": []}, Verdict("fair", "", "the folder"), "Label more images for quality, both good and bad"),
        ({"audit": []}, Verdict("good", ""), "Look at the unreliable raters"),
    ],
)
def test_one_unreliable_rater_comes_after_all_that_makes_the_scores_mislead(ran, tmp_path, checkpoint, verdict, step):
    outputs = outputs_of(ran, reward_checkpoint=checkpoint)
    rater = {"rater": "x", "unreliable": True, "excluded": False, "judged_against": "raters"}
    raters = {RATERS_TABLE: pa.Table.from_pylist([rater], RATERS_SCHEMA)}
    work = WorkFolder(tmp_path)
    outputs["review_queue"] = work.store(work.draft("review_queue", "key", raters, outputs["review_queue"].metadata))
    steps = next_steps(outputs, {"quality": verdict}, [], None)
    assert steps[0].startswith(step)
    assert any("unreliable raters" in later for later in steps)


def test_an_only_aspect_that_was_given_no_name_is_not_named(ran):
    outputs = outputs_of(ran, reward_checkpoint=exploit("noise", aspect="reward"))
    steps = next_steps(outputs, {"reward": Verdict("weak", "")}, [], None)
    assert "noise raises the score." in steps[0]
    assert steps[1].startswith("Label more images, ")
