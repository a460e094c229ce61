"""The app's selection follows the user's answers, and its exports are those of `curation export`."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from curation_pipeline.app.answers import parse_answer
from curation_pipeline.app.requests.selection import ExportRequest
from curation_pipeline.app.results import PipelineResults, latest_outputs
from curation_pipeline.app.selection.export import export_files, selection_digest
from curation_pipeline.app.selection.files import select_files
from curation_pipeline.app.snapshots import AspectSnapshot, RunSnapshot
from curation_pipeline.mining.curation.selection_rule import SelectionRule
from curation_pipeline_tests.support.projects import Sandbox, read_rows


@pytest.fixture
def results(tmp_path):
    """Two prompts with four images each, in the order of their names."""
    config = Sandbox(tmp_path, "timm:unused").with_images(2).run("raw_images").config
    return PipelineResults(config, latest_outputs(config))


def exported(results, scores, way, answers, *, in_stars, count=4):
    """The sorted names in an export of the best `count`."""
    given = {way: [parse_answer(way, answer) for answer in answers]}
    snapshot = AspectSnapshot(RunSnapshot(results), "reward", answers=given, score=SimpleNamespace(in_stars=in_stars))
    snapshot.__dict__["columns"] = {"score": lambda: pa.array(scores, pa.float64())}
    selection = select_files(snapshot, np.arange(len(scores)), SelectionRule(keep="best", count=count))
    wanted = ExportRequest(digest=selection_digest(selection), to="kept", format="csv")
    path, _ = export_files(snapshot, selection, wanted)
    return sorted(row["path"].removesuffix(".png") for row in read_rows(path))


@pytest.mark.parametrize(("way", "worst", "best"), [("stars", 1, 5), ("likes", 0, 1)])
def test_a_rating_decides_the_side(results, way, worst, best):
    ids = results.files["image_id"].to_pylist()
    answers = [{"image": ids[0], "rating": best}, {"image": ids[7], "rating": worst}]
    assert exported(results, np.linspace(1.5, 4.5, 8), way, answers, in_stars=True) == ["s0_0", "s1_0", "s1_1", "s1_2"]


def test_a_like_comes_before_every_dislike_whatever_the_scores(results):
    ids = results.files["image_id"].to_pylist()
    answers = [{"image": image, "rating": int(image == ids[2])} for image in ids]
    assert exported(results, np.linspace(-1, 1, 8), "likes", answers, in_stars=False, count=1) == ["s0_2"]


def test_votes_within_prompts_cut_within_each(results):
    ids = results.files["image_id"].to_pylist()
    answers = [{"image_a": ids[1], "image_b": ids[2], "winner": "a"}]
    assert exported(results, np.arange(8) * 10, "pairs", answers, in_stars=False) == ["s0_1", "s0_3", "s1_2", "s1_3"]
