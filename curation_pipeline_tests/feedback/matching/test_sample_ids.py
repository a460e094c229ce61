"""Each judgement has an id of its own, which stays as it is."""

import hashlib
import itertools

import pytest

from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline_tests.feedback.folder import judgements_of, read_project
from curation_pipeline_tests.feedback.messy import MessyProject


def test_ids_outlast_sorting_and_corrections(labelled):
    def by_image():
        return {row["image_ids"][0]: (row["sample_id"], row["split"]) for row in judgements_of(labelled.root)}

    labelled.edit("rating.csv", lambda rows: [{"image": row["image"], "rating": row["rating"]} for row in rows])
    before = by_image()
    labelled.edit("rating.csv", lambda rows: [row | {"rating": 1} for row in rows[:5:-1]])
    assert by_image().items() < before.items()
    assert set(before) == {hashlib.sha256(path.read_bytes()).hexdigest() for path in labelled.photos.glob("*.png")}


def test_repeated_judgements_have_their_own_ids(labelled):
    labelled.edit("rating.csv", lambda rows: rows[:1] * 3)
    assert len({row["sample_id"] for row in judgements_of(labelled.root)}) == 3


@pytest.mark.parametrize("seed", range(4))
def test_sample_ids_are_the_released_digests(tmp_path, seed):
    MessyProject(tmp_path, seed)
    found = read_project(tmp_path)
    rows = zip(found.table.to_pylist(), map(sorted, found.details["paths"].to_pylist()), strict=True)
    repeats = {}
    for row, paths in sorted(rows, key=lambda pair: pair[1]):
        images = sorted(row["image_ids"]) or paths
        identity = json_digest(row["source"], row["kind"], row["aspect"], images, row["prompt"], row["rater"])
        assert row["sample_id"] == json_digest(identity, next(repeats.setdefault(identity, itertools.count())))
